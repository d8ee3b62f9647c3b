"""The backward sweep of the θ-scheme: one regression for each time step, from the horizon to time 0.

The equations of a step are given in `bsde.method.Theta`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bsde.equation import CheckedEquation
from bsde.errors import CallbackError, UnstableSchemeError
from bsde.features.learner import FeatureLearner
from bsde.forward.paths import PathState, compute_path_likelihood, compute_rms
from bsde.method import IMPLICIT, SchemeSettings, Theta
from bsde.regression.feature_transformer import FeatureTransformer, RegressionInputs
from bsde.regression.step_regression import RegressionTargets, fit_step_regressions
from bsde.scheme.step import (
    FittedStep,
    PathValues,
    StepEvaluation,
    compute_left_limit,
    compute_terminal_values,
)
from bsde.typing import Array

MAX_GROWTH_FACTOR = 1e15  # of Y over a sweep: more is treated as a blow-up
# Before this fraction of the horizon, the accumulated residual of the later steps is not used. The paths are
# too close together there to separate its dependence on X from its noise.
EARLY_TIME_FRACTION = 1 / 8
# The size of `SweepFit.sample_states`: the number of coordinates at each time, and limits on the paths.
SAMPLE_VALUE_COUNT = 4096
MIN_SAMPLE_PATH_COUNT = 2
MAX_SAMPLE_PATH_COUNT = 24

# Moves paths from a state to a later time, by new increments with the distribution of W.
type StepResampler = Callable[[PathState, float], PathState]


@dataclass(frozen=True, eq=False)
class FittedFunctions:
    """Y and Z at the times of a grid, as functions of X.

    Attributes:
        equation: The equation that they solve.
        times: (N + 1,) the grid.
        steps: The fits of the N steps, in time order.
        origin: The state at time 0, which all paths share.
    """

    equation: CheckedEquation
    times: Array
    steps: tuple[FittedStep, ...]
    origin: PathState

    def evaluate(self, state: PathState) -> PathValues:
        """Return the solution on paths at the grid time with index `state.step`."""
        if state.step < len(self.steps):
            return self.steps[state.step].evaluate(self.equation, state).values
        last_step_z = self.steps[-1].evaluate(self.equation, state).values.z
        return compute_terminal_values(self.equation, state, last_step_z)


@dataclass(frozen=True, eq=False)
class SweepFit(FittedFunctions):
    """The fitted functions, with statistics of the solution on the training paths.

    Attributes:
        initial_values: The solution at `origin`.
        sample_states: A few training paths at the first, middle and last times, for a `Fingerprint`.
        terminal_mean: (m,) the mean of the terminal value.
        y_scale: (m,) the largest standard deviation of Y at any time, or a tenth of the largest change in its
            mean if that is more.
        is_z_dependent: Whether the driver changed with Z at any time.
        driver_integral: (m,) the mean of ∫ |f| dt.
        shift_energy: The mean of ∫ ‖b‖² dt, where b is `PathValues.compute_drift_shift`.
    """

    initial_values: PathValues
    sample_states: tuple[PathState, ...]
    terminal_mean: Array
    y_scale: Array
    is_z_dependent: bool
    driver_integral: Array
    shift_energy: float


def sweep_backward(
    equation: CheckedEquation,
    states: Sequence[PathState],
    scheme: SchemeSettings,
    resample_step: StepResampler | None = None,
) -> SweepFit:
    """Fit every step to the training paths `states`, from the last step to the first.

    Importance-sampled paths need `resample_step`, because their own increments do not have the distribution
    of W. Each step is then fitted to targets at the end of new increments.
    """
    final_state = states[-1]
    zero_z = np.zeros((len(final_state), equation.component_count, final_state.dw.shape[1]))
    later = compute_terminal_values(equation, final_state, zero_z)  # at the end of the step being fitted
    learner = FeatureLearner(equation, final_state, scheme.method)
    monitor = _SweepMonitor(equation, later)
    steps: list[FittedStep] = []  # in reverse time order
    accumulated_residual = np.zeros_like(later.y)  # of the later steps' fits, summed along each path

    for state in reversed(states[:-1]):
        h = later.state.t - state.t
        path_dw = later.state.dw
        theta = scheme.sweep_theta
        if steps:
            later = compute_left_limit(equation, later, later.z)
        elif monitor.is_z_dependent and equation.problem.terminal_gradient is None:
            theta = IMPLICIT  # needs no Z at the horizon, and one first-order step keeps the global order
        if state.t < EARLY_TIME_FRACTION * final_state.t:
            accumulated_residual = np.zeros_like(accumulated_residual)

        pathwise_target = later.y + accumulated_residual + (1 - theta.f_in_y) * h * later.f
        feature_map = learner.select_features(
            state, later.state, later.continuation_value, later.z, pathwise_target
        )
        transformer, inputs = FeatureTransformer.fit(
            feature_map, equation, state, use_basis=scheme.method.base_margin
        )

        if resample_step is not None:
            resampled_state = resample_step(state, later.state.t)
            if steps:
                later = steps[-1].evaluate(equation, resampled_state).values
                later = compute_left_limit(equation, later, later.z)
            else:
                later = compute_terminal_values(equation, resampled_state, zero_z)
        targets = _build_targets(later, h, theta, accumulated_residual)
        regressions = fit_step_regressions(inputs, later.state.dw / np.sqrt(h), targets, scheme)
        step = FittedStep(h, theta.f_in_y * h, transformer, regressions)
        steps.append(_add_bounds(step, equation, scheme, inputs, targets))

        evaluation = StepEvaluation(steps[-1], equation, state, inputs)
        current = evaluation.values
        monitor.record_step(current, h)
        martingale, _ = evaluation.compute_martingale(path_dw)
        accumulated_residual = (
            pathwise_target + theta.f_in_y * h * current.f - current.continuation_value - martingale
        )
        discount_factors = np.exp(h * np.diagonal(current.f_y, axis1=1, axis2=2))
        accumulated_residual *= discount_factors * ~current.is_stopped[:, None]
        later = current

    origin = states[0][np.arange(2)]
    return SweepFit(
        equation=equation,
        times=np.array([state.t for state in states]),
        steps=tuple(reversed(steps)),
        origin=origin,
        initial_values=steps[-1].evaluate(equation, origin).values,
        sample_states=_select_sample_states(states),
        terminal_mean=np.average(
            equation.evaluate_terminal(final_state), axis=0, weights=compute_path_likelihood(states)
        ),
        y_scale=monitor.y_scale,
        is_z_dependent=monitor.is_z_dependent,
        driver_integral=monitor.driver_integral,
        shift_energy=monitor.shift_energy,
    )


def _build_targets(
    later: PathValues, h: float, theta: Theta, accumulated_residual: Array
) -> list[RegressionTargets]:
    """Return the right-hand sides of the θ-scheme for each component, from the values at the step's end."""
    y_target = later.y + (1 - theta.f_in_y) * h * later.f
    z_target = (later.y + (1 - theta.f_in_z) * h * later.f) / theta.z
    later_z_weight = (1 - theta.z) / theta.z * np.sqrt(h)
    return [
        RegressionTargets(
            y=y_target[:, component],
            z=z_target[:, component],
            carried_z=later_z_weight * later.z[:, component] if later_z_weight else None,
            accumulated_residual=accumulated_residual[:, component],
        )
        for component in range(y_target.shape[1])
    ]


def _add_bounds(
    step: FittedStep,
    equation: CheckedEquation,
    scheme: SchemeSettings,
    inputs: RegressionInputs,
    targets: list[RegressionTargets],
) -> FittedStep:
    """Return `step` with the bounds on its fitted mean and on its fitted Z that apply."""
    if equation.problem.obstacle is not None:
        # A mean outside the range of its target would give a wrong stopping decision.
        (scalar_targets,) = targets
        step = replace(step, min_mean=scalar_targets.y.min(), max_mean=scalar_targets.y.max())
    return step.with_truncation(inputs) if scheme.method.truncation else step


def _select_sample_states(states: Sequence[PathState]) -> tuple[PathState, ...]:
    """Copy the first few paths at the first, middle and last times, without their increments."""
    dimension = states[-1].x.shape[1]
    rows = np.arange(np.clip(SAMPLE_VALUE_COUNT // dimension, MIN_SAMPLE_PATH_COUNT, MAX_SAMPLE_PATH_COUNT))
    selected = (states[index][rows] for index in sorted({0, len(states) // 2, len(states) - 1}))
    return tuple(PathState(state.step, state.t, state.x, state.data) for state in selected)


class _SweepMonitor:
    """Checks each step of a sweep for a blow-up, and accumulates the statistics of `SweepFit`."""

    def __init__(self, equation: CheckedEquation, terminal_values: PathValues) -> None:
        self._equation = equation
        self._terminal_mean = terminal_values.y.mean(axis=0)
        self._reference_size = 0.0  # of Y, against which growth is measured
        self.y_scale = terminal_values.y.std(axis=0)
        self.shift_energy = 0.0
        self.driver_integral = np.zeros(equation.component_count)
        self.is_z_dependent = self._is_z_dependent_at(terminal_values)

    def record_step(self, values: PathValues, h: float) -> None:
        """Check and record the `values` at the start of a step of length h."""
        self._require_bounded_growth(values, h)
        mean_change = np.abs(values.y.mean(axis=0) - self._terminal_mean)
        self.y_scale = np.maximum.reduce([self.y_scale, values.y.std(axis=0), mean_change / 10])
        self.driver_integral += h * np.abs(values.f).mean(axis=0)
        self.is_z_dependent = self.is_z_dependent or self._is_z_dependent_at(values)
        if self.is_z_dependent and self._equation.is_scalar:
            drift_shift = values.compute_drift_shift(self._equation, h)
            self.shift_energy += h * np.sum(drift_shift**2) / len(values.y)

    def _require_bounded_growth(self, values: PathValues, h: float) -> None:
        size = compute_rms(values.y)
        self._reference_size = self._reference_size or size
        if size <= MAX_GROWTH_FACTOR * self._reference_size:
            return
        with suppress(CallbackError):  # the growth may come from the source term f(t, x, 0, 0)
            source = self._equation.evaluate_driver(
                values.state, np.zeros_like(values.y), np.zeros_like(values.z)
            )
            self._reference_size = max(self._reference_size, h * compute_rms(source))
        if not size <= MAX_GROWTH_FACTOR * self._reference_size:  # also true for NaN
            raise UnstableSchemeError(
                f"the solution blows up {values.state.location}. "
                "Use more steps and paths, or a shorter horizon"
            )

    def _is_z_dependent_at(self, values: PathValues) -> bool:
        """Return whether the driver changes when Z is perturbed by a fixed vector of its own size."""
        equation = self._equation
        z_scale = compute_rms(values.z) or compute_rms(values.y) / np.sqrt(equation.problem.horizon) or 1.0
        perturbation = z_scale * np.cos(np.arange(values.z[0].size)).reshape(values.z[0].shape)
        perturbed_drivers = (
            equation.evaluate_driver(values.state, values.continuation_value, values.z + offset)
            for offset in (perturbation, -perturbation)
        )
        return not all(np.array_equal(f, values.f) for f in perturbed_drivers)
