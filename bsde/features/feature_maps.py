"""Feature maps: the inputs of one time step's regressions, as functions of the state.

A map gives scalar features, on which the regressions depend, and directions in the space of the noise, of
which the fitted Z is a linear combination.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsde.equation import FINITE_DIFFERENCE_STEP, CheckedEquation
from bsde.features.indices import Index, Projection
from bsde.forward.paths import PathState
from bsde.typing import Array


class Direction(NamedTuple):
    """A vector in the space of the noise for each path.

    Attributes:
        vectors: The vectors, (M, k), or (1, k) if all paths have the same one.
        lengths: Their Euclidean norms.
    """

    vectors: Array
    lengths: Array

    @classmethod
    def from_vectors(cls, vectors: Array) -> Direction:
        """Return the direction with these vectors."""
        return cls(vectors, np.sqrt(np.vecdot(vectors, vectors)))

    def divide_by_length(self, values: Array) -> Array:
        """Return `values` (M,) divided by the lengths, or 0 where the vector is zero."""
        return values / np.where(self.lengths > 0, self.lengths, np.inf)

    def project(self, noise: Array) -> Array:
        """Return the component (M,) of `noise` (M, k) along the vectors, or 0 where the vector is zero."""
        return self.divide_by_length(np.vecdot(self.vectors, noise))


class FeatureValues(NamedTuple):
    """The result of a feature map on M paths.

    Attributes:
        features: The features, (F, M).
        directions: The directions for Z. If they include σᵀ∇ of the terminal function, it is the last.
        terminal: The last component of the terminal function, (M,), or ones if the map does not use it.
    """

    features: Array
    directions: list[Direction]
    terminal: Array


@dataclass(frozen=True, eq=False)
class CoordinateFeatures:
    """The coordinates of x, with one direction for each noise.

    If there are `trends`, they and the terminal function precede the coordinates.
    """

    noise_count: int
    trends: tuple[Projection, ...] = ()

    def __call__(self, equation: CheckedEquation, state: PathState) -> FeatureValues:
        directions = [Direction.from_vectors(unit_vector[None]) for unit_vector in np.eye(self.noise_count)]
        if not self.trends:
            return FeatureValues(state.x.T, directions, np.ones(len(state)))
        terminal = equation.evaluate_terminal(state).T
        trend_values = [trend(state.x)[0] for trend in self.trends]
        return FeatureValues(np.vstack([*trend_values, terminal, state.x.T]), directions, terminal[-1])


@dataclass(frozen=True, eq=False)
class IndexFeatures:
    """Some indices, followed by the components of the terminal function.

    If the solution u depends on x only through these features, then Z = σᵀ∇u is a linear combination of the
    features' own σᵀ∇, which are the directions.

    Attributes:
        indices: The index functions.
        axes: The axes (n, d), in units of `scale`, along which the terminal function is differenced if the
            problem has no terminal gradient.
        scale: The scale of each coordinate, (d,).
    """

    indices: tuple[Index, ...]
    axes: Array
    scale: Array

    def __call__(self, equation: CheckedEquation, state: PathState) -> FeatureValues:
        assert equation.markov_process is not None
        sigma = equation.markov_process.evaluate_volatility(state)
        terminal = equation.evaluate_terminal(state)
        terminal_gradient = equation.evaluate_terminal_gradient(state)
        if terminal_gradient is None:
            terminal_gradient = self._estimate_terminal_gradient(equation, state, terminal)
        values_and_gradients = [
            *(index(state.x) for index in self.indices),
            *zip(terminal.T, terminal_gradient.swapaxes(0, 1), strict=True),
        ]
        directions = [
            Direction.from_vectors(sigma.multiply_transposed(gradient))
            for _, gradient in values_and_gradients
        ]
        features = np.array([value for value, _ in values_and_gradients])
        return FeatureValues(features, directions, terminal[:, -1])

    def _estimate_terminal_gradient(
        self, equation: CheckedEquation, state: PathState, terminal: Array
    ) -> Array:
        """Return the part (M, m, d) of the terminal gradient along `axes`, by forward differences."""
        if len(self.axes) == 0:
            return np.zeros((1, terminal.shape[1], len(self.scale)))
        step_sizes = FINITE_DIFFERENCE_STEP * self.scale
        differences = [
            equation.evaluate_terminal(state.with_x(state.x + step_sizes * axis)) - terminal
            for axis in self.axes
        ]
        return np.tensordot(differences, self.axes / step_sizes, axes=(0, 0))


type FeatureMap = CoordinateFeatures | IndexFeatures
