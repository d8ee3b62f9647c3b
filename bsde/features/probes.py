"""Pathwise gradients of the terminal function and the driver, propagated backward along a few paths.

If the solution depends on x only through a few linear projections, these gradients span the same subspace,
with no sampling noise outside it.
"""

from collections.abc import Callable

import numpy as np

from bsde.equation import FINITE_DIFFERENCE_STEP, CheckedEquation
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_rms
from bsde.typing import Array, IndexArray

MAX_AXIS_COUNT = 4
MIN_PROBE_COUNT = 2 * MAX_AXIS_COUNT
MAX_PROBE_COUNT = 96

# An axis is kept if its eigenvalue exceeds both of these multiples.
_MIN_EIGENVALUE_GAP = 4  # of the first eigenvalue beyond MAX_AXIS_COUNT
_MIN_EIGENVALUE_FRACTION = 1e-6  # of the largest eigenvalue
_SPAN_TOLERANCE = 1e-3  # on the part of the gradients outside the axes, relative to the whole


class GradientProbes:
    """The pathwise gradients on the first n paths, at the current time of a backward sweep.

    Attributes:
        scale: The scale of each coordinate, (d,).
        rows: The slice of the paths that are probed.
        gradients: The gradients with respect to x / `scale`, (n, m, d).
    """

    def __init__(
        self,
        equation: CheckedEquation,
        forward: MarkovProcess,
        end: PathState,
        scale: Array,
        probe_count: int,
    ) -> None:
        self.equation = equation
        self.forward = forward
        self.scale = scale
        self.rows = slice(probe_count)
        self.gradients = self._estimate_gradient(lambda points, _: equation.evaluate_terminal(points), end)

    def propagate_backward(self, state: PathState, next_state: PathState, y: Array, z: Array) -> None:
        """Move the gradients back to `state` from `next_state`, where the solution is (`y`, `z`)."""
        h = next_state.t - state.t
        rng = np.random.default_rng(state.step)

        def evaluate_driver(points: PathState, paths: IndexArray) -> Array:
            return self.equation.evaluate_driver(points, y[paths], z[paths])

        driver_gradients = self._estimate_gradient(evaluate_driver, next_state)
        next_gradients = (self.gradients + h * driver_gradients) / self.scale

        def draw_shared_normals() -> Array:
            """Return one row for all points, so that the noise cancels in their differences."""
            return rng.standard_normal(next_state.dw[:1].shape)

        def evaluate_linearization(points: PathState, paths: IndexArray) -> Array:
            """Return `next_gradients` · X after the step, whose gradient is the chain rule's result."""
            next_x = self.forward.advance(points, h, next_state.dw[paths], draw_shared_normals)
            return np.vecdot(next_gradients[paths], next_x[:, None])

        self.gradients = self._estimate_gradient(evaluate_linearization, state)

    def compute_principal_axes(self) -> Array:
        """Return the dominant principal axes (r, d) of the gradients, with r at most `MAX_AXIS_COUNT`."""
        dimension = len(self.scale)
        component_norms = np.sqrt((self.gradients**2).sum(axis=(0, 2), keepdims=True))
        rows = (self.gradients / np.where(component_norms > 0, component_norms, 1)).reshape(-1, dimension)
        _, singular_values, all_axes = np.linalg.svd(rows, full_matrices=False)
        eigenvalues = np.append(singular_values**2, np.zeros(MAX_AXIS_COUNT + 1))
        threshold = max(
            _MIN_EIGENVALUE_GAP * eigenvalues[MAX_AXIS_COUNT], _MIN_EIGENVALUE_FRACTION * eigenvalues[0]
        )
        axes = all_axes[: np.count_nonzero(eigenvalues > threshold)]
        # The signs of singular vectors depend on rounding, so orient them by a fixed generic vector.
        return axes * np.sign(axes @ np.cos(np.arange(dimension)))[:, None]

    def is_spanned_by(self, axes: Array) -> bool:
        """Return whether the gradients are nonzero and lie in the span of the orthonormal `axes`."""
        residual = self.gradients - self.gradients @ axes.T @ axes
        return compute_rms(residual) < _SPAN_TOLERANCE * compute_rms(self.gradients)

    def _estimate_gradient(
        self, function: Callable[[PathState, IndexArray], Array], state: PathState
    ) -> Array:
        """Return the forward differences (n, m, d) of `function` on the probed paths.

        `function` is called once, with all the perturbed points and the index of each point's path.
        """
        x = state.x[self.rows]
        probe_count, dimension = x.shape
        offsets = np.vstack([np.zeros(dimension), np.diag(FINITE_DIFFERENCE_STEP * self.scale)])
        points = PathState(state.step, state.t, (x[:, None] + offsets).reshape(-1, dimension))
        paths = np.repeat(np.arange(probe_count), dimension + 1)
        values = function(points, paths).reshape(probe_count, dimension + 1, -1)
        return (values[:, 1:] - values[:, :1]).swapaxes(1, 2) / FINITE_DIFFERENCE_STEP
