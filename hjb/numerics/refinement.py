"""Error control by refinement: solve at increasing resolutions until two consecutive ones agree.

If the error at resolution `n` is `C n^−p`, the error of the finer of two solutions is their difference times
`1 / ((n_fine / n_coarse)^p − 1)` (Richardson's estimate). `refine_until_converged` is the loop. A controller
supplies that factor and chooses the next resolution.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hjb.errors import SolverError
from hjb.typing import Array

_STANDARD_RESOLUTIONS = (32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 1536, 2048)
_MAX_CHEAP_RATIO = 4  # a grid up to this multiple of the initial resolution takes little time
_MIN_RATE_LEVELS = 3  # levels needed to observe a convergence rate
_RATE_OPTIMISM = 0.3  # added to the convergence rate when predicting the required resolution
# A grid that just misses the tolerance costs more than one that is slightly too fine.
_SAFETY_FACTOR = 1.15
_MAX_PREFERRED_RATIO = 1.4  # a preferred resolution may exceed the target by this factor


class Difference(NamedTuple):
    """The difference between two solutions, in the units of the tolerance."""

    value: float
    time: float = math.nan  # where it is largest; only for error messages


class ErrorEstimate(NamedTuple):
    """The error of the finer of two solutions, as a multiple of their difference."""

    difference: float
    error_factor: float

    @property
    def error(self) -> float:
        return self.error_factor * self.difference

    def is_within(self, tolerance: float) -> bool:
        """Return whether the finer solution is accepted. A NaN error is not."""
        return self.error <= tolerance


class Convergence[Solution](NamedTuple):
    """The last two solutions of a refinement, and the estimated error of `fine`."""

    coarse: Solution
    fine: Solution
    coarse_resolution: int
    fine_resolution: int
    estimate: ErrorEstimate


class RefinementController(Protocol):
    """Chooses the resolutions of `refine_until_converged`."""

    @property
    def tolerance(self) -> float: ...

    @property
    def resolution(self) -> int:
        """The resolution of the current level."""

    def estimate_error(self, coarse_resolution: int, difference: Difference) -> ErrorEstimate:
        """Estimate the current level's error from its difference from the previous solution."""

    def advance_level(self) -> None:
        """Leave a level that was solved but not accepted. Raise `SolverError` if no finer one will do."""

    def skip_level(self) -> bool:
        """Leave a level that could not be solved, and return whether there is a finer one."""


def refine_until_converged[Solution](
    solve_at: Callable[[int], Solution],
    estimate_difference: Callable[[Solution, Solution], Difference],
    controller: RefinementController,
    *,
    skip_on: type[Exception] | tuple[type[Exception], ...] = (),
) -> Convergence[Solution]:
    """Solve at the controller's resolutions until the estimated error meets its tolerance.

    Args:
        solve_at: Returns the solution at a resolution.
        estimate_difference: Compares a coarse solution (first argument) with a fine one.
        controller: Chooses the resolutions. It is advanced in place.
        skip_on: Exceptions of `solve_at` that mean the resolution is too coarse. They skip the level, and
            propagate if there is no finer one.

    Raises:
        SolverError: If the controller has no resolution that would meet the tolerance.
    """
    previous: tuple[Solution, int] | None = None
    while True:
        resolution = controller.resolution
        try:
            fine = solve_at(resolution)
        except skip_on:
            if not controller.skip_level():
                raise
            continue
        if previous is not None:
            coarse, coarse_resolution = previous
            estimate = controller.estimate_error(coarse_resolution, estimate_difference(coarse, fine))
            if estimate.is_within(controller.tolerance):
                return Convergence(coarse, fine, coarse_resolution, resolution, estimate)
        controller.advance_level()
        previous = fine, resolution


def compute_error_factor(resolution_ratio: float, convergence_rate: float) -> float:
    """Return the error of the finer of two solutions divided by their difference."""
    return 1 / (resolution_ratio**convergence_rate - 1)


class SequenceController:
    """A `RefinementController` over a fixed sequence of resolutions.

    With no `convergence_rate`, the difference between two levels is taken as the error. `failure_message`
    is the text of the `SolverError` that is raised if the last level is not accepted.
    """

    def __init__(
        self,
        resolutions: Sequence[int],
        tolerance: float,
        failure_message: str,
        convergence_rate: float | None = None,
    ) -> None:
        self.tolerance = tolerance
        self._resolutions = resolutions
        self._failure_message = failure_message
        self._convergence_rate = convergence_rate
        self._index = 0

    @property
    def resolution(self) -> int:
        return self._resolutions[self._index]

    def estimate_error(self, coarse_resolution: int, difference: Difference) -> ErrorEstimate:
        if self._convergence_rate is None:
            return ErrorEstimate(difference.value, 1.0)
        factor = compute_error_factor(self.resolution / coarse_resolution, self._convergence_rate)
        return ErrorEstimate(difference.value, factor)

    def advance_level(self) -> None:
        if not self.skip_level():
            raise SolverError(self._failure_message)

    def skip_level(self) -> bool:
        self._index += 1
        return self._index < len(self._resolutions)


class ResolutionLimits(NamedTuple):
    """The range of cell counts along a side, and the usual convergence rate within it."""

    initial: int
    maximum: int
    convergence_rate: float
    max_growth: float = 2.6  # the largest ratio of a target resolution to the current one


class _Comparison(NamedTuple):
    coarse_resolution: int
    fine_resolution: int
    difference: Difference


class ResolutionController:
    """A `RefinementController` for grids, which predicts the resolution that will meet the tolerance.

    Args:
        tolerance: The largest error to accept.
        limits: The range of resolutions, and the usual convergence rate.
        advice: What to change, other than the tolerance, if no grid within the limits will do.
        preferred: Resolutions that are cheaper to start, and are chosen if they are near the target.

    Attributes:
        resolution: The cell count along a side of the current grid.
        required_resolution: The smallest cell count that could meet the tolerance, as far as is known.
    """

    def __init__(
        self, tolerance: float, limits: ResolutionLimits, advice: str, preferred: Iterable[int] = ()
    ) -> None:
        self.tolerance = tolerance
        self.resolution = limits.initial
        self.required_resolution = limits.initial * 3 // 2
        self._limits = limits
        self._advice = advice
        self._preferred = sorted(preferred)
        self._comparisons: list[_Comparison] = []
        self._convergence_rate = limits.convergence_rate
        self._error = math.inf
        self._cheap_error = 0.0  # of the finest grid that takes little time

    def estimate_error(self, coarse_resolution: int, difference: Difference) -> ErrorEstimate:
        self._comparisons.append(_Comparison(coarse_resolution, self.resolution, difference))
        if self._has_observed_rate:
            self._convergence_rate = self._estimate_convergence_rate()
        factor = compute_error_factor(self.resolution / coarse_resolution, self._convergence_rate)
        estimate = ErrorEstimate(difference.value, factor)
        self._error = estimate.error
        if self.resolution <= _MAX_CHEAP_RATIO * self._limits.initial or not self._cheap_error:
            self._cheap_error = estimate.error
        return estimate

    def advance_level(self) -> None:
        current = self.resolution
        if not self._comparisons:
            self.resolution = current * 3 // 2
            return
        maximum = self._limits.maximum
        required = current * (self._error / self.tolerance) ** (1 / (self._convergence_rate + _RATE_OPTIMISM))
        self.required_resolution = int(required)
        # A prediction beyond the maximum is a failure only once the convergence rate has been observed.
        if current >= maximum or (required > maximum and self._has_observed_rate):
            raise SolverError(self._describe_failure())
        safety_factor = 1 if self._has_observed_rate else _SAFETY_FACTOR
        target = min(required * safety_factor, self._limits.max_growth * current, maximum)
        nearby = [resolution for resolution in self._preferred if resolution <= _MAX_PREFERRED_RATIO * target]
        self.resolution = next(
            resolution
            for resolution in (*nearby, *_STANDARD_RESOLUTIONS)
            if resolution > current and resolution >= target
        )

    def skip_level(self) -> bool:
        self.resolution *= 2
        return self.resolution <= self._limits.maximum

    @property
    def _has_observed_rate(self) -> bool:
        return len(self._comparisons) + 1 >= _MIN_RATE_LEVELS

    def _estimate_convergence_rate(self) -> float:
        """Move the usual rate a third of the way to the noisy one that the last two differences show."""
        usual_rate = self._limits.convergence_rate
        earlier, later = self._comparisons[-2:]
        rates = usual_rate * np.linspace(0.1, 1.5, 29)
        coarse_errors = earlier.coarse_resolution**-rates
        middle_errors = later.coarse_resolution**-rates
        fine_errors = later.fine_resolution**-rates
        difference_ratios = (middle_errors - fine_errors) / (coarse_errors - middle_errors)
        residuals = np.abs(difference_ratios * earlier.difference.value - later.difference.value)
        return float(2 * usual_rate + rates[residuals.argmin()]) / 3

    def _describe_failure(self) -> str:
        time = self._comparisons[-1].difference.time
        attainable_tolerance = 2 * max(self._error, self._cheap_error)
        return (
            f"the error is about {self._error:.2g} by t = {time:g} on {self.resolution} cells a side, and no "
            f"grid up to the limit of {self._limits.maximum} would bring it to the tolerance, "
            f"{self.tolerance:g}: κ has near-discontinuities or kinks that are too sharp. "
            f"Set tolerance to {attainable_tolerance:.1g}, {self._advice}"
        )


def estimate_band_error(coarse: Array, fine: Array, width_floor: Array | float) -> Array:
    """Return the largest difference between two sets of bands at each time, as `tolerance` measures it.

    A difference is relative to the fine band's width. So that a band which nearly closes does not dominate,
    the width is at least its mean over time, and at least `width_floor`.

    Args:
        coarse: Bands with shape (side, band, time). The lower side is first.
        fine: The same bands from the finer solution.
        width_floor: The smallest width to divide by. It broadcasts to (band, time).
    """
    lower, upper = fine
    widths = upper - lower
    scales = np.maximum(widths, np.maximum(widths.mean(axis=-1, keepdims=True), width_floor))
    return (np.abs(fine - coarse).max(axis=0) / scales).max(axis=0)
