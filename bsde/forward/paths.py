"""Simulated paths, stored as one `PathState` for each time, and statistics over paths.

Array shapes use M paths, d coordinates of the forward process X, and k components of the Brownian motion W.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsde.typing import Array

# A column is constant if its standard deviation is below this fraction of its magnitude.
_CONSTANT_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class PathState:
    """M paths at one time. Indexing selects paths.

    Attributes:
        step: The index of `t` in the time grid.
        t: The time.
        x: The value of X, (M, d).
        data: The extra data of a `Simulated` process, (M, ...).
        increment: The increment of W over the step that ends at `t`, (M, k). None at time 0.
        likelihood: The ratio of the Brownian density of `increment` to the density that it was drawn from,
            (M,). None without importance sampling.
        residual_weights: The square roots of the least-squares weights for the regressions of the step that
            starts at `t`, (M,). None for equal weights.
        is_left_limit: Whether to evaluate the driver just before `t`, and not just after it. This matters
            only if `t` is a breakpoint or an exercise time.
    """

    step: int
    t: float
    x: Array
    data: NDArray[Any] | None = None
    increment: Array | None = None
    likelihood: Array | None = None
    residual_weights: Array | None = None
    is_left_limit: bool = False

    @property
    def dw(self) -> Array:
        """The `increment`, for code that requires one. A state at time 0 has none."""
        assert self.increment is not None, "the initial state has no increment"
        return self.increment

    @property
    def callback_data(self) -> tuple[Any, ...]:
        """The trailing arguments of the problem's functions: `data`, if there is any."""
        return () if self.data is None else (self.data,)

    @property
    def location(self) -> str:
        """The step and the time, as a phrase for error messages."""
        return f"at time step {self.step} (t = {self.t:.6g})"

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | NDArray[Any]) -> PathState:
        return PathState(
            step=self.step,
            t=self.t,
            x=self.x[rows],
            data=_select_rows(self.data, rows),
            increment=_select_rows(self.increment, rows),
            likelihood=_select_rows(self.likelihood, rows),
            residual_weights=_select_rows(self.residual_weights, rows),
            is_left_limit=self.is_left_limit,
        )

    def with_x(self, x: Array) -> PathState:
        """Return a copy with another value of X."""
        return replace(self, x=x)


def _select_rows(array: NDArray[Any] | None, rows: slice | NDArray[Any]) -> NDArray[Any] | None:
    return None if array is None else array[rows]


def compute_path_likelihood(states: Sequence[PathState]) -> Array:
    """Return the importance weight (M,) of each path: the product of the likelihood ratios of `states`."""
    factors = [state.likelihood for state in states if state.likelihood is not None]
    return np.prod([np.ones(len(states[0])), *factors], axis=0)


def compute_column_scales(values: Array) -> Array:
    """Return a positive scale for each column: its standard deviation, unless it is constant.

    A constant column gets its absolute value. A zero column gets the largest standard deviation of any
    column, or 1 if that is 0.
    """
    deviations = values.std(axis=0)
    magnitudes = np.abs(values[0])
    fallbacks = np.where(magnitudes > 0, magnitudes, deviations.max() or 1.0)
    return np.where(deviations > _CONSTANT_TOLERANCE * magnitudes, deviations, fallbacks)


def compute_rms(values: Array) -> float:
    """Return the root mean square of all entries."""
    return float(np.sqrt(np.vdot(values, values) / values.size))
