"""The accuracy that a run must reach, and the numbers of steps and paths that would reach it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsde.errors import ConvergenceError, InaccurateFitError, UnstableSchemeError
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

STDERR_COUNT = 3  # a tolerance bounds this many standard errors
# Without a tolerance, two fractions of `RunResult.y_scale` replace it.
DEFAULT_RELATIVE_TOLERANCE = 1e-3  # a target, which the work budget may override
MAX_RELATIVE_BIAS = 0.03  # a limit: a larger bias is refined regardless of the work
# The largest fractions of the tolerance that single sources of error may take.
FIT_FRACTION = 0.8
TIME_FRACTION = 0.5
SUBSTEP_FRACTION = 0.25
PATH_SAFETY_FACTOR = 1.1  # multiplies the estimated number of paths when more are needed


class RunResult(NamedTuple):
    """A fit, and the estimate from its correction."""

    fit: SweepFit
    estimate: InitialValueEstimate

    @property
    def step_count(self) -> int:
        """The number of time steps."""
        return len(self.fit.steps)

    @property
    def y_scale(self) -> Array:
        """The scale of Y (m,). It is independent of the origin of Y, as far as rounding allows."""
        return np.maximum(self.fit.y_scale, 1e-6 * np.abs(self.estimate.y0) + np.finfo(float).tiny)

    def require_valid_linearization(self) -> None:
        """Raise `UnstableSchemeError` if the correction is so large that linearising is meaningless."""
        estimate = self.estimate
        fit_error = (
            np.abs(estimate.correction)
            + np.hypot(estimate.sampling_error, estimate.fit_uncertainty)
            - estimate.unsampled_error
        )
        max_fit_error = np.maximum(self.y_scale, np.abs(estimate.y0 - estimate.without_driver))
        if not np.all(fit_error <= max_fit_error):  # also true for NaN
            raise UnstableSchemeError(
                f"the fit on {self.step_count} steps is unreliable: its out-of-sample error is "
                f"{fit_error.max():.3g}, which exceeds the standard deviation of Y. "
                "Use more steps and paths, or a shorter horizon"
            )


@dataclass(frozen=True)
class AccuracyTarget:
    """Compares the errors of a run with the caller's `tolerance`, or with defaults if that is None.

    `is_extrapolated` is whether the estimated biases are subtracted from Y₀.
    """

    tolerance: float | None
    is_extrapolated: bool

    def compute_error_target(self, result: RunResult) -> Array | float:
        """Return the error for which steps and paths are chosen."""
        return self.tolerance or DEFAULT_RELATIVE_TOLERANCE * result.y_scale

    def measure_time_error(self, result: RunResult) -> Array:
        """Return the error (m,) of the time grid, scaled for comparison with the whole tolerance."""
        bias = np.abs(result.estimate.bias)
        if not self.is_extrapolated:  # the bias stays in Y₀, and must leave room for the sampling error
            bias = bias / TIME_FRACTION
        return np.maximum(bias, STDERR_COUNT * result.estimate.time_error / TIME_FRACTION)

    def has_coarse_grid(self, result: RunResult) -> bool:
        """Return whether the error of the time grid is too large."""
        return bool(np.any(self.measure_time_error(result) > self._compute_max_bias(result)))

    def has_coarse_substeps(self, result: RunResult) -> bool:
        """Return whether the bias from the substeps of the forward process is too large."""
        return bool(np.any(result.estimate.forward_bias > SUBSTEP_FRACTION * self._compute_max_bias(result)))

    def require_accurate_fit(self, result: RunResult) -> None:
        """Raise `InaccurateFitError` if the second-order error of the fit is too uncertain."""
        if self.has_coarse_grid(result):
            return  # the grid must be refined first, because its error distorts the remainder
        estimate = result.estimate
        max_error = FIT_FRACTION * self.tolerance if self.tolerance else MAX_RELATIVE_BIAS * result.y_scale
        error = STDERR_COUNT * estimate.fit_uncertainty
        if not np.any(error > max_error):
            return
        if result.fit.equation.problem.obstacle is None:
            cause = "Z is too hard to fit for a driver that is this nonlinear in z"
            advice = "Give terminal_gradient if it is missing, use a shorter horizon"
        else:
            cause = "the stopping rule is too hard to fit"
            advice = "Use a shorter horizon"
        raise InaccurateFitError(
            f"{cause}: fit_bias is about {np.abs(estimate.fit_bias).max():.2g}, and the error after "
            f"correcting it is up to {error.max():.2g}. {advice}, or accept it with a larger tolerance"
        )

    def require_small_stderr(self, result: RunResult) -> None:
        """Raise `ConvergenceError` if there is a tolerance, and the standard error does not meet it."""
        if self.tolerance is None:
            return
        # A coarse grid is refined or reported by the caller, so its uncertainty does not count here.
        stderr = result.estimate.sampling_error if self.has_coarse_grid(result) else result.estimate.stderr
        if np.any(STDERR_COUNT * stderr > self._compute_stderr_target(result)):
            raise self.build_error(
                "the bound of three standard errors", STDERR_COUNT * stderr, "Use more paths"
            )

    def estimate_step_count(self, result: RunResult, time_error: Array) -> int:
        """Return the number of steps, a multiple of 4, that would reduce `time_error` to the target."""
        factor = np.max(time_error / self.compute_error_target(result)) ** (1 / result.estimate.order.min())
        return 4 * int(np.ceil(result.step_count * factor / 4))

    def estimate_path_count(self, result: RunResult, step_count: int) -> float:
        """Return the number of paths that would meet the target on `step_count` steps.

        The variance of the correction is assumed to be proportional to the length of a step.
        """
        estimate = result.estimate
        target = self._compute_stderr_target(result)
        # The fraction of the squared target that the other errors leave for the sampling error.
        sampling_fraction = (
            1 - np.minimum(STDERR_COUNT * estimate.fit_uncertainty / target, FIT_FRACTION) ** 2
        )
        sampling_fraction -= np.minimum(STDERR_COUNT * estimate.time_error / target, TIME_FRACTION) ** 2
        variance_ratio = np.max((STDERR_COUNT * estimate.sampling_error / target) ** 2 / sampling_fraction)
        growth = variance_ratio * result.step_count / step_count
        return estimate.path_count * growth * (PATH_SAFETY_FACTOR if growth > 1 else 1)

    def build_error(self, error_name: str, error: Array | float, advice: str) -> ConvergenceError:
        """Return the exception for an `error` that exceeds its limit."""
        limit = "the default limit" if self.tolerance is None else f"the tolerance {self.tolerance:g}"
        return ConvergenceError(f"{error_name} is {np.abs(error).max():.3g}, which exceeds {limit}. {advice}")

    def _compute_max_bias(self, result: RunResult) -> Array | float:
        return self.tolerance or MAX_RELATIVE_BIAS * result.y_scale

    def _compute_stderr_target(self, result: RunResult) -> Array | float:
        """Return the bound on `STDERR_COUNT` standard errors, which leaves room for any bias in Y₀."""
        target = self.compute_error_target(result)
        if self.is_extrapolated or self.tolerance is None:
            return target
        return target - np.fmin(np.abs(result.estimate.bias), TIME_FRACTION * target)
