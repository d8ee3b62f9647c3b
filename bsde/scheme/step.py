"""The solution at one grid time: its fit as a function of X, and its values on a set of paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bsde.equation import CheckedEquation
from bsde.features.feature_maps import Direction
from bsde.forward.paths import PathState
from bsde.regression.feature_transformer import FeatureTransformer, RegressionInputs
from bsde.regression.step_regression import StepRegression
from bsde.scheme.implicit import solve_implicit
from bsde.typing import Array, Mask

# The bound on ‖Z‖ ignores the largest M / PATHS_PER_OUTLIER norms, and at least MIN_OUTLIER_COUNT of them.
PATHS_PER_OUTLIER = 1000
MIN_OUTLIER_COUNT = 4


class PathValues(NamedTuple):
    """The solution on M paths at one time.

    Attributes:
        state: The paths.
        y: (M, m) Y, which is the larger of the continuation value and any obstacle.
        continuation_value: (M, m) Y if the path does not stop at this time.
        z: (M, m, k) Z.
        f: (M, m) the driver at (`continuation_value`, `z`).
        f_y: (M, m, m) the Jacobian ∂f/∂y at the same point.
        is_stopped: (M,) whether the path stops at this time.
    """

    state: PathState
    y: Array
    continuation_value: Array
    z: Array
    f: Array
    f_y: Array
    is_stopped: Mask

    def differentiate_in_z(self, equation: CheckedEquation, direction: Array) -> Array:
        """Return the directional derivative ∂f/∂z · `direction`, (M, m)."""
        return equation.differentiate_driver_in_z(
            self.state, self.continuation_value, self.z, self.f, direction
        )

    def compute_drift_shift(self, equation: CheckedEquation, h: float) -> Array:
        """Return the drift of W (M, k) for importance sampling over a step of length h, for a scalar Y.

        It is the component of ∂f/∂z along Z. By Girsanov's theorem, this drift cancels the driver's
        first-order dependence on Z.
        """
        direction = Direction.from_vectors(self.z[:, 0])
        shift = direction.divide_by_length(self.differentiate_in_z(equation, self.z)[:, 0])
        max_shift = 1 / np.sqrt(h)  # moves W by one standard deviation in the step
        return direction.divide_by_length(np.clip(shift, -max_shift, max_shift))[:, None] * direction.vectors


@dataclass(frozen=True, eq=False)
class FittedStep:
    """The regressions of one time step, which give Y and Z at its start as functions of X.

    Attributes:
        h: The length of the step.
        implicit_weight: θ₁ h, the weight of the driver at the start of the step.
        transformer: Maps X to the inputs of the regressions.
        regressions: One for each component of Y.
        min_mean: A lower bound on the fitted conditional mean.
        max_z_norm: (m,) the norm at which the fitted Z is truncated.
        max_mean: An upper bound on the fitted conditional mean.
    """

    h: float
    implicit_weight: float
    transformer: FeatureTransformer
    regressions: tuple[StepRegression, ...]
    min_mean: float = -np.inf
    max_z_norm: Array | float = np.inf
    max_mean: float = np.inf

    def with_truncation(self, training_inputs: RegressionInputs) -> FittedStep:
        """Return a copy whose `max_z_norm` is estimated from the fitted Z on the training paths."""
        max_norms = []
        for regression in self.regressions:
            scaled_z = training_inputs.combine_directions(regression.predict(training_inputs).z_weights)
            max_norms.append(_estimate_max_norm(scaled_z))
        return replace(self, max_z_norm=np.array(max_norms) / np.sqrt(self.h))  # the regressions fit √h Z

    def evaluate(self, equation: CheckedEquation, state: PathState) -> StepEvaluation:
        """Evaluate the fit on paths that are at the start of the step."""
        return StepEvaluation(self, equation, state, self.transformer(equation, state))


def _estimate_max_norm(vectors: Array) -> float:
    """Return a bound on the norms of `vectors` (M, k), extrapolated from two of their upper quantiles.

    The largest norms are ignored. A regression is unreliable on isolated paths, and a driver that is
    superlinear in Z would amplify its errors there from step to step.
    """
    descending_norms = np.sort(Direction.from_vectors(vectors).lengths)[::-1]
    outlier_count = max(len(vectors) // PATHS_PER_OUTLIER, MIN_OUTLIER_COUNT)
    # Extrapolate linearly in the logarithm of the rank, from 10 times the outlier count to a tenth of it.
    return 2 * descending_norms[outlier_count] - descending_norms[min(10 * outlier_count, len(vectors) - 1)]


class StepEvaluation:
    """A `FittedStep` evaluated on M paths: their `values`, and a control variate for the step."""

    def __init__(
        self, step: FittedStep, equation: CheckedEquation, state: PathState, inputs: RegressionInputs
    ) -> None:
        self._step = step
        self._inputs = inputs
        predictions = [regression.predict(inputs) for regression in step.regressions]
        self._slope_weights = [prediction.slope_weights for prediction in predictions]

        z = self._combine_directions([prediction.z_weights for prediction in predictions])
        z_norms = np.sqrt(np.vecdot(z, z))
        self._truncation_factors = np.minimum(1, step.max_z_norm / np.where(z_norms > 0, z_norms, 1))
        is_truncated = self._truncation_factors < 1
        z[is_truncated] *= self._truncation_factors[is_truncated][:, None]

        mean = np.stack([prediction.mean for prediction in predictions], axis=1)
        mean = np.clip(mean, step.min_mean, step.max_mean)
        continuation_value, f, f_y = solve_implicit(equation, state, mean, z, step.implicit_weight)
        y = _apply_obstacle(equation, state, continuation_value)
        is_stopped = (y > continuation_value)[:, 0]
        self.values = PathValues(state, y, continuation_value, z, f, f_y, is_stopped)

    def compute_martingale(self, dw: Array) -> tuple[Array, Array]:
        """Return the fitted martingale increment (M, m) for the Brownian increments `dw`, and its slope.

        The increment has conditional mean 0, so it is a control variate for the step. The slope (M, m, k) is
        its conditional covariance with ΔW / h.
        """
        weights_and_factors = zip(self._slope_weights, self._truncation_factors.T, strict=True)
        slope = self._combine_directions([weights * factors for weights, factors in weights_and_factors])
        martingale = np.vecdot(slope, dw[:, None])
        noise = dw / np.sqrt(self._step.h)
        for component, regression in enumerate(self._step.regressions):
            martingale[:, component] += regression.margin.curvature(self._inputs, slope[:, component], noise)
        return martingale, slope

    def _combine_directions(self, component_weights: Sequence[Array]) -> Array:
        """Return vectors (M, m, k) in the units of Z, from each component's weights for √h Z."""
        vectors = [
            self._inputs.combine_directions(weights / np.sqrt(self._step.h)) for weights in component_weights
        ]
        return vectors[0][:, None] if len(vectors) == 1 else np.stack(vectors, axis=1)  # avoids a copy


def compute_terminal_values(equation: CheckedEquation, state: PathState, default_z: Array) -> PathValues:
    """Return the values at the horizon. Z is σᵀ∇g if the problem gives ∇g, and otherwise `default_z`."""
    y = _apply_obstacle(equation, state, equation.evaluate_terminal(state))
    z = default_z
    forward = equation.markov_process
    if forward is not None and (gradient := equation.evaluate_terminal_gradient(state)) is not None:
        volatility = forward.evaluate_volatility(state)
        z = np.stack([volatility.multiply_transposed(row) for row in gradient.swapaxes(0, 1)], axis=1)
    return _build_values(equation, state, y, z, is_stopped=np.ones(len(state), bool))


def compute_left_limit(equation: CheckedEquation, values: PathValues, stopped_z: Array) -> PathValues:
    """Return the limit of `values` from earlier times, which differs from them only at an event time.

    On a path that stops, the limit of Z is the obstacle's own Z. It is approximated by `stopped_z`.
    """
    if not equation.is_event_time(values.state.t):
        return values
    state = replace(values.state, is_left_limit=True)
    z = np.where(values.is_stopped[:, None, None], stopped_z, values.z)
    return _build_values(equation, state, values.y, z, values.is_stopped)


def _apply_obstacle(equation: CheckedEquation, state: PathState, continuation_value: Array) -> Array:
    obstacle = equation.evaluate_active_obstacle(state)
    return continuation_value if obstacle is None else np.maximum(continuation_value, obstacle)


def _build_values(
    equation: CheckedEquation, state: PathState, y: Array, z: Array, is_stopped: Mask
) -> PathValues:
    """Return values whose continuation value is `y` itself, with the driver evaluated there."""
    f = equation.evaluate_driver(state, y, z)
    f_y = equation.compute_driver_jacobian(state, y, z, f)
    return PathValues(state, y, continuation_value=y, z=z, f=f, f_y=f_y, is_stopped=is_stopped)
