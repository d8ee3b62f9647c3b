"""The built-in functions φ. They are piecewise linear, so their Gaussian expectations have closed forms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.typing import Array
from hjb.validation import validate_number_field

type Phi = Callable[[Array], ArrayLike]

_TAIL_SIGMAS = 40.0  # beyond which the Gaussian density underflows


@dataclass(frozen=True)
class Payoff:
    """The function `value + slope · (x − strike)`, with one line up to the strike and another above it.

    Args:
        strike: The point at which the two lines meet or jump.
        below: The `(value, slope)` for `x ≤ strike`.
        above: The `(value, slope)` for `x > strike`.

    Raises:
        ValueError: If `strike` is not a finite number.
    """

    strike: float
    below: tuple[float, float]
    above: tuple[float, float]

    def __post_init__(self) -> None:
        validate_number_field(self, "strike")

    def __call__(self, x: ArrayLike) -> Array:
        excess = np.asarray(x, dtype=float) - self.strike
        value_below, slope_below = self.below
        value_above, slope_above = self.above
        return np.where(excess > 0, value_above + slope_above * excess, value_below + slope_below * excess)

    def to_piecewise_polynomial(self, scale: float) -> PiecewisePolynomial:
        """Return the same function, for Gaussians whose standard deviation is at most about `scale`.

        :meta private:
        """
        if self.below == self.above:
            lines = [self.below]
            breakpoints = [-np.inf, np.inf]
        else:
            lines = [self.below, self.above]
            breakpoints = [-np.inf, self.strike, np.inf]
        return PiecewisePolynomial(
            breakpoints=np.array(breakpoints),
            centers=np.full(len(lines), float(self.strike)),
            scales=np.full(len(lines), scale),
            coefficients=np.array(lines, dtype=float) * (1, scale),
            is_linear=np.ones(len(lines), dtype=bool),
            tail_sigmas=_TAIL_SIGMAS,
        )


identity = Payoff(0.0, below=(0.0, 1.0), above=(0.0, 1.0))
"""The function `φ(x) = x`, whose expectation is the signal's mean. It is the default φ."""


def call(strike: float) -> Payoff:
    """Return the payoff `max(x − strike, 0)`.

    Args:
        strike: The value of the signal above which the payoff is positive.

    Returns:
        A vectorised function to pass as `phi`. Its expectations are computed in closed form.

    Raises:
        ValueError: If `strike` is not a finite number.
    """
    return Payoff(strike, below=(0.0, 0.0), above=(0.0, 1.0))


def put(strike: float) -> Payoff:
    """Return the payoff `max(strike − x, 0)`.

    Args:
        strike: The value of the signal below which the payoff is positive.

    Returns:
        A vectorised function to pass as `phi`. Its expectations are computed in closed form.

    Raises:
        ValueError: If `strike` is not a finite number.
    """
    return Payoff(strike, below=(0.0, -1.0), above=(0.0, 0.0))


def exceeds(strike: float) -> Payoff:
    """Return the indicator function of `x > strike`, whose expectation is a probability.

    Args:
        strike: The threshold. The function is 0 at the threshold itself.

    Returns:
        A vectorised function to pass as `phi`. Its expectations are computed in closed form.

    Raises:
        ValueError: If `strike` is not a finite number.
    """
    return Payoff(strike, below=(0.0, 0.0), above=(1.0, 0.0))
