"""The choice of each time step's feature map.

The features are the terminal function, projections on the principal axes of the pathwise gradients, and any
further indices that forward selection accepts on validation paths.
"""

from dataclasses import replace

import numpy as np

from bsde.equation import CheckedEquation
from bsde.features.feature_maps import CoordinateFeatures, FeatureMap, IndexFeatures
from bsde.features.forward_selection import ForwardSelector
from bsde.features.indices import (
    Cumulant,
    Dispersion,
    Index,
    Projection,
    UnwarpedIndex,
    WarpedIndex,
    fit_linear_trend,
    generate_symmetric_indices,
)
from bsde.features.probes import MAX_AXIS_COUNT, MAX_PROBE_COUNT, MIN_PROBE_COUNT, GradientProbes
from bsde.forward.paths import PathState, compute_column_scales, compute_rms
from bsde.method import Method
from bsde.typing import Array

MAX_VALIDATION_PATH_COUNT = 1500
MIN_VARIANCE_REDUCTION = 3e-3  # as a fraction of the variance that one step adds
MIN_WARP_PATHS_PER_COORDINATE = 40
# Fitting a `WarpedIndex` is expensive, so until one is selected it is tried only once in this many steps.
_WARP_PERIOD = 4

# A missing terminal gradient is differenced in every coordinate up to this dimension.
ALWAYS_DIFFERENCED_DIMENSION = 16
# Up to this dimension it is also differenced in every coordinate, unless a few indices' gradients span it.
MAX_DIFFERENCED_DIMENSION = 200
_SPAN_TOLERANCE = 0.1  # on the part of the terminal gradient outside that span, relative to the whole
_SPAN_RANK_TOLERANCE = 1e-6
_EXTREMUM_TILT = 1e3  # in reciprocal scales of x: at this tilt a `Cumulant` is the largest coordinate


class FeatureLearner:
    """Chooses the feature map of each step. It must be called for every step, from the last to the first.

    Attributes:
        scale: The scale of each coordinate at the horizon, (d,).
        selected_indices: The result of forward selection at the following time step.
        probes: The pathwise gradients, or None if they are unavailable or too expensive.
        needs_every_axis: Whether a missing terminal gradient is differenced in every coordinate.
    """

    def __init__(self, equation: CheckedEquation, end: PathState, method: Method) -> None:
        self.equation = equation
        self.method = method
        self.scale = compute_column_scales(end.x)
        self.selected_indices: list[Index] = []
        dimension = len(self.scale)
        self.probes: GradientProbes | None = None
        self.needs_every_axis = dimension <= ALWAYS_DIFFERENCED_DIMENSION
        # A probe costs d evaluations, so this count costs as much as one more pass over the paths.
        probe_count = min(len(end) // dimension, MAX_PROBE_COUNT)
        if dimension <= MAX_DIFFERENCED_DIMENSION:
            probe_count = max(probe_count, MIN_PROBE_COUNT)
        if method.features and equation.markov_process is not None and probe_count >= MIN_PROBE_COUNT:
            self.probes = GradientProbes(equation, equation.markov_process, end, self.scale, probe_count)
            if ALWAYS_DIFFERENCED_DIMENSION < dimension <= MAX_DIFFERENCED_DIMENSION:
                self.needs_every_axis = not self._is_gradient_spanned_by_indices(self.probes, end)

    def select_features(
        self, state: PathState, next_state: PathState, y: Array, z: Array, target: Array
    ) -> FeatureMap:
        """Return the feature map for the step from `state` to `next_state`.

        The solution (`y`, `z`) and the `target` (M, m) that the features must explain are at `next_state`.
        """
        noise_count = next_state.dw.shape[1]
        dimension = len(self.scale)
        if not self.method.features:
            return CoordinateFeatures(noise_count)
        if self.equation.markov_process is None:
            trends = tuple(fit_linear_trend(next_state.x, component) for component in target.T)
            return CoordinateFeatures(noise_count, trends)
        axes = np.empty((0, dimension))
        if self.probes is not None:
            self.probes.propagate_backward(state, next_state, y, z)
            axes = self.probes.compute_principal_axes()
        if dimension <= MAX_AXIS_COUNT and len(axes) == 0:  # a piecewise constant function has no gradient
            axes = np.eye(dimension)
        projections = tuple(Projection(axis / self.scale) for axis in axes)
        difference_axes = np.eye(dimension) if self.needs_every_axis else axes
        base_map = IndexFeatures(projections, difference_axes, self.scale)
        if len(projections) >= dimension:
            return base_map
        self.selected_indices = self._select_indices(base_map, axes, state, next_state, target)
        return replace(base_map, indices=(*projections, *self.selected_indices))

    def _select_indices(
        self, base_map: IndexFeatures, axes: Array, state: PathState, next_state: PathState, target: Array
    ) -> list[Index]:
        """Return indices to add to `base_map`. They are fitted on some paths and validated on the others."""
        validation_count = min(len(state) // 2, MAX_VALIDATION_PATH_COUNT)
        validation_rows = slice(validation_count)
        training_rows = slice(validation_count, None)

        def create_selector(rows: slice) -> ForwardSelector:
            assert self.equation.markov_process is not None
            subset = state[rows]
            noise = next_state.dw[rows] / np.sqrt(next_state.t - state.t)
            sigma = self.equation.markov_process.evaluate_volatility(subset)
            return ForwardSelector(subset.x, sigma, noise, target[rows], base_map(self.equation, subset))

        trends = [fit_linear_trend(next_state.x[training_rows], y) for y in target[training_rows].T]
        trend_axes = np.array([trend.weights * self.scale for trend in trends])
        new_axes = trend_axes - trend_axes @ axes.T @ axes
        selector = create_selector(validation_rows)
        selector.add_candidates(
            [*self.selected_indices, *(Projection(axis / self.scale) for axis in new_axes)]
        )
        if self.probes is None or not self.probes.is_spanned_by(axes):
            selector.add_candidates(generate_symmetric_indices(next_state.x[validation_rows]))
            if self._is_warp_due(state.step, training_count=len(state) - validation_count):
                warped = create_selector(training_rows).fit_warp(selector.find_best_candidate())
                selector.add_candidates([warped])
        return selector.select_indices(MIN_VARIANCE_REDUCTION * (1 - state.t / next_state.t))

    def _is_warp_due(self, step: int, training_count: int) -> bool:
        if step == 0 or training_count < MIN_WARP_PATHS_PER_COORDINATE * len(self.scale):
            return False
        is_warp_selected = any(isinstance(index, WarpedIndex) for index in self.selected_indices)
        return is_warp_selected or step % _WARP_PERIOD == _WARP_PERIOD // 2

    def _is_gradient_spanned_by_indices(self, probes: GradientProbes, end: PathState) -> bool:
        """Return whether index gradients can replace the terminal gradient, which costs d evaluations."""
        x = end.x[probes.rows]
        tilt = _EXTREMUM_TILT / compute_rms(self.scale)
        indices: list[UnwarpedIndex] = [
            Dispersion(),
            Cumulant(tilt),
            Cumulant(-tilt),
            Projection(np.ones(x.shape[1])),
        ]
        vectors = [*probes.compute_principal_axes(), *(index(x)[1] * self.scale for index in indices)]
        # On each path, a matrix whose columns are the normalised vectors.
        span = np.stack([np.broadcast_to(vector, x.shape) for vector in vectors], axis=-1)
        span = span / (np.linalg.norm(span, axis=1, keepdims=True) + np.finfo(float).tiny)
        gradients = probes.gradients.mT
        residual = gradients - span @ (np.linalg.pinv(span, _SPAN_RANK_TOLERANCE) @ gradients)
        return compute_rms(residual) <= _SPAN_TOLERANCE * compute_rms(gradients)
