"""The payoff of a recursive expectation, and its robust expectations on grids of κ."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from hjb.expectations.bounds import detect_truncation
from hjb.expectations.gaussian_moments import compute_gaussian_expectations
from hjb.expectations.objective import Aversion
from hjb.expectations.payoffs import Phi
from hjb.solvers.moving_grid.family import build_polynomial, maximize_over_grids
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array
from hjb.validation import validate_callable

_MIN_PROBABILITY = 1e-12  # importance sampling covers every event that is more probable
_MIN_PAYOFF_MAGNITUDE = 1e-100  # a smaller value becomes 0, as its square could underflow
_PROBE_OFFSETS = np.linspace(-1, 1, 257)
_MAX_DOUBLING_COUNT = 64


class Side(IntEnum):
    """The upper or the lower expectation. The value is its column in the results of `evaluate`."""

    UPPER = 0
    LOWER = 1

    @property
    def sign(self) -> float:
        """The factor that turns this side's optimisation into a maximisation."""
        return 1.0 if self is Side.UPPER else -1.0


CLASSICAL_COLUMN = len(Side)  # the classical expectation follows the two sides


@dataclass(frozen=True)
class RecursivePayoff:
    """A payoff, and when it is paid.

    Attributes:
        phi: A vectorised function of the signal.
        observed: Whether `phi` has a second argument: the change in the observed path since the start.
        stopping: Whether it can be taken at any of the BSDE's times, and not only at the horizon.
    """

    phi: Callable[..., ArrayLike]
    observed: bool
    stopping: bool

    def __post_init__(self) -> None:
        validate_callable("phi", self.phi)

    def evaluate(
        self, grids: ValueGrids, observed_change: Array, aversion: Aversion, is_final: bool
    ) -> tuple[Array, Array]:
        """Compute the expectations of the payoff on each grid. They are zero where it cannot be taken.

        Args:
            grids: κ, in the order of the flattened `observed_change`.
            observed_change: The change in the observed path since the start, by path and time.
            aversion: The aversion penalty.
            is_final: Whether the last of the times is the horizon.

        Returns:
            The upper, lower and classical expectation on each grid, (grid, 3), and whether the cutoff
            truncates the upper and the lower one, (grid, 2).
        """
        is_payable = np.full(observed_change.shape, self.stopping)
        is_payable[:, -1] |= is_final
        values = np.zeros((observed_change.size, CLASSICAL_COLUMN + 1))
        is_truncated = np.zeros((observed_change.size, len(Side)), dtype=bool)
        for rows in self._group_rows(np.flatnonzero(is_payable)):
            selected = grids.select_times(rows)
            pieces = build_polynomial(self._bind_observation(observed_change.flat[rows[0]]), selected)
            for side in Side:
                answers = maximize_over_grids(selected, pieces, aversion, np.arange(len(rows)), side.sign)
                values[rows, side] = side.sign * answers["value"]
                is_truncated[rows, side] = detect_truncation(answers, selected.cutoff, aversion)
            values[rows, CLASSICAL_COLUMN] = compute_gaussian_expectations(
                pieces, selected.mean, selected.variance
            )
        values[np.abs(values) < _MIN_PAYOFF_MAGNITUDE] = 0.0
        return values, is_truncated

    def estimate_resolution(self, mean: float, deviation: float, path_deviation: float) -> float:
        """Bound the contribution to a price of events that are too rare to be sampled.

        It is `_MIN_PROBABILITY` times the range of φ on the first interval where φ varies, or 0 if there is
        none. The intervals double from `mean ± deviation` in the signal, and from `± path_deviation` in the
        observed change.
        """
        for doubling_count in range(_MAX_DOUBLING_COUNT):
            radius = 2.0**doubling_count
            x = mean + radius * deviation * _PROBE_OFFSETS
            # A deterministic sequence that covers the interval and is nearly uncorrelated with x.
            y = radius * path_deviation * np.cos(np.arange(len(x)))
            with np.errstate(all="ignore"):
                values = np.ravel(np.asarray(self.phi(x, y) if self.observed else self.phi(x), float))
            values = values[np.isfinite(values)]
            if len(values) and np.ptp(values) > 0:
                return _MIN_PROBABILITY * float(np.ptp(values))
        return 0.0

    def _group_rows(self, rows: Array) -> list[Array]:
        """Split `rows` into non-empty groups in which the payoff is the same function of the signal."""
        if self.observed:
            return list(rows[:, None])
        return [rows] if len(rows) else []

    def _bind_observation(self, observed_change: float) -> Phi:
        if not self.observed:
            return self.phi
        return lambda x: self.phi(x, np.full_like(x, observed_change))
