"""The correction of Y₀ and Z₀ on out-of-sample paths: one Newton step on the whole θ-scheme.

The residuals of the fit, weighted by the adjoint process and summed along a path, are a sample of the error
in the fitted Y₀. The regression error that remains is of second order, and `bsde.scheme.remainder` estimates
it. The paths are independent, so their sample variance gives a standard error.

The same sums on the grids of every second and every fourth time give the time discretisation error and its
order. Y(h), Y(2h) and Y(4h) denote the results on these three grids. No step of any of them spans a
breakpoint or an exercise time.
"""

from typing import NamedTuple

import numpy as np

from bsde.forward.paths import PathState
from bsde.method import Theta
from bsde.scheme.adjoint import Adjoint
from bsde.scheme.control_variates import AdjointControls, subtract_controls
from bsde.scheme.path_steps import (
    PathStep,
    PathStepper,
    iterate_path_steps,
    multiply_likelihoods,
    sum_increments,
)
from bsde.scheme.remainder import estimate_curvatures
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

# Z₀ is corrected from the increment of W over this fraction of the horizon. A shorter window has a larger
# variance, and a longer one is biased towards Z at later times.
Z_WINDOW_FRACTION = 1 / 8
COARSEST_STEP_MULTIPLE = 4


class CorrectionSamples(NamedTuple):
    """Independent samples, with one row for each of M paths.

    Attributes:
        y0: (M, m) the correction to the fitted Y₀.
        z0: (M, m, k) the correction to the fitted Z₀.
        pair_differences: (M, m, J) the contribution of each of J pairs of steps to Y(h) − Y(2h).
        level_differences: (M, m, 2) Y(h) − Y(2h) and Y(2h) − Y(4h), over complete groups of four steps.
        terminal: (M, m, 3) the terminal value minus its fitted mean, followed by two control variates for it.
        remainder: (M, m) the second-order remainder, from the curvature along the last change in Z.
        random_remainder: (M, m) the same, from the curvature along a random direction.
    """

    y0: Array
    z0: Array
    pair_differences: Array
    level_differences: Array
    terminal: Array
    remainder: Array
    random_remainder: Array


def sample_correction(
    fit: SweepFit,
    theta: Theta,
    start: PathState,
    advance: PathStepper,
    *,
    extrapolation_weight: float,
    is_rare: bool,
) -> CorrectionSamples:
    """Follow paths from `start` at time 0 to the horizon, and sample the corrections to `fit`.

    Args:
        fit: The fit to correct.
        theta: The weights of the scheme whose solution is estimated. They may differ from the sweep's.
        start: The paths at time 0.
        advance: Moves the paths by one step.
        extrapolation_weight: The weight of Y(h) − Y(2h) in the Richardson extrapolation of Z₀. Y₀ is
            extrapolated later, when the order has been estimated.
        is_rare: Whether the paths are importance-sampled for a rare payoff.
    """
    y_shape = (len(start), fit.equation.component_count)
    fine_adjoint = Adjoint(fit, theta, start)
    coarse_adjoint = Adjoint(fit, theta, start)
    controls = AdjointControls(y_shape, theta, is_rare=is_rare)
    levels = _LevelDifferences(Adjoint(fit, theta, start), y_shape)
    z0_correction = _InitialZCorrection(fine_adjoint.weight, Z_WINDOW_FRACTION * fit.times[-1])
    y0_correction = np.zeros(y_shape)
    martingale_sum = np.zeros(y_shape)
    likelihood = np.ones((len(start), 1))
    pair_differences = []

    steps = iterate_path_steps(fit, start, advance)
    latest_step = None
    for first_step in steps:
        pair = [first_step] if first_step.ends_at_event else [first_step, next(steps)]
        curvature = None
        if fit.is_z_dependent:
            probed_step = latest_step or first_step
            curvature = estimate_curvatures(fit.equation, probed_step.end, probed_step.start)
        latest_step = pair[-1]

        step_residuals = []
        for step in pair:
            step_residuals.append(fine_adjoint.advance_over([step], curvature))
            controls.add_step(step, fine_adjoint.residual_weight)
        fine_residual = np.sum(step_residuals, axis=0)
        difference = fine_residual - coarse_adjoint.advance_over(pair, curvature)

        y0_correction += fine_residual
        # Z₀ uses the difference without control variates, which are correlated with the early noise.
        z0_correction.add_pair(pair, fine_adjoint.weight, fine_residual + extrapolation_weight * difference)
        levels.add_pair(pair, fine_residual, difference, controls.recent_martingales)
        pair_controls = _build_pair_controls(pair, step_residuals[0], controls.recent_martingales)
        pair_differences.append(subtract_controls(difference, pair_controls))
        martingale_sum += sum(step.martingale for step in pair)
        likelihood *= multiply_likelihoods(pair)[:, None]

    assert latest_step is not None
    terminal_deviation = fit.equation.evaluate_terminal(latest_step.end.state) - fit.terminal_mean
    terminal_columns = (likelihood * terminal_deviation, likelihood * martingale_sum, likelihood - 1)
    # Richardson extrapolation removes the remainder's own error of order h².
    remainders = (4 * fine_adjoint.remainder.total - coarse_adjoint.remainder.total) / 3
    remainder, random_remainder = np.unstack(remainders, axis=-1)
    return CorrectionSamples(
        y0=subtract_controls(y0_correction, controls.fit_sums),
        z0=z0_correction.compute_samples(),
        pair_differences=np.stack(pair_differences, axis=-1),
        level_differences=levels.total,
        terminal=np.stack(np.broadcast_arrays(*terminal_columns), axis=-1),
        remainder=remainder,
        random_remainder=random_remainder,
    )


def _build_pair_controls(
    pair: list[PathStep], first_residual: Array, recent_martingales: list[Array]
) -> list[Array]:
    """Return control variates for the difference between a pair of steps and one double step.

    The two grids weight the driver's random changes differently, and the martingale increments predict those.
    The coarse grid also multiplies the first step's residual by the second step's likelihood ratio.
    """
    second_likelihood = pair[1].end.state.likelihood if len(pair) == 2 else None
    if second_likelihood is None:
        return recent_martingales
    return [first_residual * (second_likelihood[:, None] - 1), *recent_martingales]


class _InitialZCorrection:
    """Samples the correction to Z₀: the covariance of the correction to Y₀ with W over an initial window.

    Only residuals after the window count, because a step's residual is correlated with the step's own noise
    even where the fit is exact.
    """

    def __init__(self, initial_weight: Array, min_window_length: float) -> None:
        self._min_window_length = min_window_length
        self._window_length = 0.0
        self._window_increment = np.zeros(1)  # of W; (M, k) after the first pair
        self._window_weight = initial_weight  # the adjoint at the end of the window
        self._later_residuals = np.zeros(initial_weight.shape[:2])

    def add_pair(self, pair: list[PathStep], adjoint_weight: Array, residual: Array) -> None:
        """Add a pair of steps, with the adjoint at its end and its weighted `residual` (M, m)."""
        if self._window_length < self._min_window_length:
            self._window_length = pair[-1].end.state.t
            self._window_increment = self._window_increment + sum_increments(pair)
            self._window_weight = adjoint_weight
        else:
            self._later_residuals += residual

    def compute_samples(self) -> Array:
        """Return the samples (M, m, k)."""
        centered = self._later_residuals - self._window_weight @ self._later_residuals.mean(axis=0)
        return centered[..., None] * (self._window_increment / self._window_length)[:, None]


class _LevelDifferences:
    """Sums Y(h) − Y(2h) and Y(2h) − Y(4h) into `total` (M, m, 2), over the complete groups of four steps."""

    def __init__(self, coarsest_adjoint: Adjoint, y_shape: tuple[int, int]) -> None:
        self._coarsest_adjoint = coarsest_adjoint
        self._y_shape = y_shape
        self.total = np.zeros((*y_shape, 2))
        self._start_group()

    def add_pair(
        self, pair: list[PathStep], fine_residual: Array, difference: Array, controls: list[Array]
    ) -> None:
        """Add a pair of steps that contributes `fine_residual` to Y(h) and `difference` to Y(h) − Y(2h)."""
        self._steps += pair
        self._fine_difference += difference
        self._coarse_residual += fine_residual - difference
        is_complete = len(self._steps) == COARSEST_STEP_MULTIPLE
        if not (is_complete or pair[-1].ends_at_event):
            return
        coarse_difference = self._coarse_residual - self._coarsest_adjoint.advance_over(self._steps)
        if is_complete:
            differences = (self._fine_difference, coarse_difference)
            self.total += np.stack([subtract_controls(values, controls) for values in differences], axis=-1)
        self._start_group()

    def _start_group(self) -> None:
        self._steps: list[PathStep] = []
        self._fine_difference = np.zeros(self._y_shape)
        self._coarse_residual = np.zeros(self._y_shape)
