"""The payoff whose expectation is the probability of one regime."""

from dataclasses import dataclass
from typing import NoReturn

from numpy.typing import ArrayLike

from hjb.validation import validate_count

_MAX_REGIME_NUMBER = 2


@dataclass(frozen=True)
class Regime:
    """The function that is 1 in one regime of a chain and 0 in the others, even if their levels are equal.

    Attributes:
        number: The index of the regime, from 0.
    """

    number: int

    @property
    def label(self) -> str:
        """A description of its expectation, for figures."""
        return f"probability of regime {self.number}"

    def __call__(self, x: ArrayLike) -> NoReturn:
        raise ValueError(f"regime({self.number}) is a function of a Chain's regime, and not of a number")


def regime(number: int) -> Regime:
    """Return the φ whose expectation is the probability of one regime of a `Chain`.

    Args:
        number: The index of the regime: 0, 1 or 2.

    Returns:
        An indicator function, to pass as `phi`.

    Raises:
        ValueError: If `number` is not 0, 1 or 2.
    """
    return Regime(validate_count("the regime's number", number, 0, _MAX_REGIME_NUMBER))
