"""One run on one time grid: a fit, and its correction on a number of paths that can be increased.

This module holds what all forward processes share. `markov_run` and `simulated_run` supply the paths.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from bsde.events.rare_events import TailSampling
from bsde.forward.paths import PathState
from bsde.method import TRAPEZOID, SchemeSettings
from bsde.problem import Problem
from bsde.scheme.correction import CorrectionSamples, sample_correction
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.path_steps import PathStepper
from bsde.scheme.running_sums import RunningSums
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

# The correction of a rare payoff is uncertain by the average contribution of this many paths.
RARE_CORRECTION_PATH_COUNT = 25


@dataclass(frozen=True, eq=False)
class RunSettings:
    """The inputs of a run.

    Attributes:
        problem: The problem, with its detected breakpoints and any substep length.
        scheme: The method, the regressor and θ.
        times: The time grid.
        training_path_count: The number of paths for the fit.
        rng: The source of all the run's random numbers.
        tails: How the tails of W are sampled.
        driver_error: The relative error in the driver's integral from changes that the grid does not resolve.
    """

    problem: Problem
    scheme: SchemeSettings
    times: Array
    training_path_count: int
    rng: np.random.Generator
    tails: TailSampling
    driver_error: float

    @property
    def max_order(self) -> int:
        """The order in time if the problem's functions are smooth."""
        is_trapezoidal = self.scheme.correction_theta == TRAPEZOID
        return 2 if is_trapezoidal and not self.problem.has_continuous_exercise else 1

    def sample_correction(self, fit: SweepFit, start: PathState, advance: PathStepper) -> CorrectionSamples:
        """Sample the correction to `fit` on the paths that `advance` moves on from `start`."""
        extrapolation_weight = 1 / (2**self.max_order - 1) if self.scheme.is_extrapolated else 0.0
        return sample_correction(
            fit,
            self.scheme.correction_theta,
            start,
            advance,
            extrapolation_weight=extrapolation_weight,
            is_rare=self.tails.is_rare,
        )


class GridRun(ABC):
    """A fit, and the running sums of its correction."""

    def __init__(self, settings: RunSettings, fit: SweepFit) -> None:
        self.settings = settings
        self.fit = fit
        self._sums: RunningSums | None = None

    def extend_paths(self, path_count: int) -> InitialValueEstimate:
        """Return the estimate from at least `path_count` paths, including those that were sampled before."""
        settings = self.settings
        self._sample_paths(path_count - (self._sums.path_count if self._sums else 0))
        assert self._sums is not None
        estimate = InitialValueEstimate.from_sums(
            self.fit, self._sums, settings.max_order, is_extrapolated=settings.scheme.is_extrapolated
        )
        sampling_error = estimate.sampling_error * np.sqrt(self._compute_variance_factor(estimate.path_count))
        unsampled_error = self._compute_unsampled_error(estimate, self._sums.kurtosis)
        estimate = replace(
            estimate,
            sampling_error=np.hypot(sampling_error, unsampled_error),
            unsampled_error=unsampled_error,
            time_error=np.hypot(estimate.time_error, settings.driver_error * self.fit.driver_integral),
        )
        return self._apply_initial_obstacle(self._add_process_errors(estimate))

    @abstractmethod
    def _sample_paths(self, path_count: int) -> None:
        """Sample the correction on `path_count` new paths, if that is positive, and call `_add_sums`."""

    @abstractmethod
    def _add_process_errors(self, estimate: InitialValueEstimate) -> InitialValueEstimate:
        """Include the errors whose estimators depend on the type of the forward process."""

    def _compute_variance_factor(self, path_count: int) -> Array | float:
        """Return the factor by which dependence between the paths raises the variance of their mean."""
        return 1.0

    @property
    def _has_caller_sampler(self) -> bool:
        """Whether the caller's own importance sampler is responsible for reaching a rare payoff."""
        return False

    def _add_sums(self, sums: RunningSums) -> None:
        self._sums = sums if self._sums is None else self._sums + sums

    def _compute_unsampled_error(self, estimate: InitialValueEstimate, kurtosis: Array) -> Array:
        """Return the error (m,) from a payoff that the paths reach rarely or never."""
        tails = self.settings.tails
        path_count = estimate.path_count
        error = tails.compute_unsampled_error(path_count, effective_path_count=path_count / kurtosis)
        if tails.is_rare:  # the fit's error can far exceed Y₀, and a few paths dominate its correction
            error = np.hypot(error, RARE_CORRECTION_PATH_COUNT * estimate.correction / path_count)
        if self._has_caller_sampler:
            return error
        # A payoff that is 0 on every path and probe has an unknown size, which is assumed to be 1.
        is_size_unknown = (
            (estimate.y0 == 0) & (estimate.sampling_error == 0) & (self.fit.y_scale == 0) & (error == 0)
        )
        return np.where(is_size_unknown, 1 / path_count, error)

    def _apply_initial_obstacle(self, estimate: InitialValueEstimate) -> InitialValueEstimate:
        """Decide whether to stop at time 0, given the estimate of the continuation value."""
        obstacle = self.fit.equation.evaluate_active_obstacle(self.fit.initial_values.state)
        if obstacle is None:
            return estimate
        exercise_value = obstacle[0]  # all paths are equal at time 0
        # Extrapolation must not reverse this grid's decision to stop.
        grid_value = estimate.y0 + self.settings.scheme.is_extrapolated * np.nan_to_num(estimate.bias)
        y0 = np.where(grid_value < exercise_value, exercise_value, np.maximum(estimate.y0, exercise_value))
        return replace(estimate, y0=y0)


def split_into_batches(path_count: int, max_batch_size: int, count_multiple: int = 1) -> list[int]:
    """Return nearly equal batch sizes that sum to `path_count`, except that none is below 2.

    The number of batches is a multiple of `count_multiple`, which keeps that many threads busy.
    """
    batch_count = count_multiple * math.ceil(path_count / (count_multiple * max_batch_size))
    return [max((path_count + index) // batch_count, 2) for index in range(batch_count)]
