"""The directions from the cheapest model along which a search starts.

A direction is a vector in the space of controls. `ControlProblem.scale_to_cost` turns it into a start, the
initial controls of one local optimisation. The package docstring defines *budget* and *terminal point*.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hjb.solvers.trajectory.mesh_refinement import MeshHierarchy
from hjb.typing import Array

ANGLE_COUNT = 8  # the default number of angular directions
SCREENING_TOLERANCE = 0.05  # the fraction by which a start may cost less than its target


class SearchOptions(NamedTuple):
    """The starts that a search adds to the previous optima and the linearised optimum."""

    is_global: bool  # whether to add the angular directions and `ControlProblem.build_extra_directions`
    random_count: int = 0  # the number of random directions
    seed: int = 0


def normalize_vector(vector: Array) -> Array:
    """Return `vector` scaled to unit length, unless it is zero."""
    return vector / (math.sqrt(vector @ vector) or 1.0)


@cache
def _build_circle(count: int) -> Array:
    """Return `count` evenly spaced points on the unit circle, rotated by a quarter of their spacing."""
    angles = 2 * np.pi * (np.arange(count) + 0.25) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def build_angular_directions(hierarchy: MeshHierarchy, count: int = ANGLE_COUNT) -> Array:
    """Return `count` directions, evenly spaced in angle in the plane that the Jacobian's two rows span.

    The linearised filter maps the controls within the budget to an ellipse in (mean, log variance). The unit
    circle in this plane maps to its boundary.
    """
    mean_gradient, variance_gradient = hierarchy.jacobian
    first = normalize_vector(mean_gradient)
    second = normalize_vector(variance_gradient - (variance_gradient @ first) * first)
    return hierarchy.problem.adjust_directions(_build_circle(count) @ np.array([first, second]))


def build_global_directions(hierarchy: MeshHierarchy, cost: float, options: SearchOptions) -> list[Array]:
    """Return arrays with a direction in each row: angular, problem-specific for `cost`, and any random."""
    problem = hierarchy.problem
    blocks = [build_angular_directions(hierarchy), problem.build_extra_directions(cost)]
    if options.random_count:
        blocks.append(
            problem.draw_random_directions(np.random.default_rng(options.seed), options.random_count)
        )
    return blocks


def trace_boundary(hierarchy: MeshHierarchy, cost: float, count: int) -> Array:
    """Return the terminal points at `cost` on `count` angular directions."""
    directions = build_angular_directions(hierarchy, count)
    return hierarchy.problem.scale_to_cost(directions, cost, tolerance=1e-6).points
