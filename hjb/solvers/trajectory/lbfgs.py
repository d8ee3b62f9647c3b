"""The vector arithmetic of a projected, diagonally preconditioned L-BFGS method.

`augmented_lagrangian` holds the iteration. The variables are the controls of a `ControlProblem`, scaled so
that their normalised cost is about their squared distance from `ControlDomain.center`. A *pair* is a step and
the change of the gradient over it. `pair_count` counts the pairs since the last reset, of which the latest
`_PAIR_CAPACITY` are used.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import borrowed, inlined, kernel, reassociated
from hjb.numerics.optimization import clip
from hjb.typing import Array

_PAIR_CAPACITY = 8
_MAX_INITIAL_SCALE = 1e3  # the initial inverse Hessian is at most this multiple of the preconditioner
_MIN_PAIR_COSINE = 1e-8  # between a step and its change of gradient


class ControlDomain(NamedTuple):
    """The controls of least cost (`center`), and the lower and upper bound on each control."""

    center: Array
    lower: Array
    upper: Array


class LbfgsWorkspace(NamedTuple):
    """The optimiser's vectors. `steps` and `gradient_changes` are ring buffers of L-BFGS pairs."""

    gradient: Array
    curvature: Array  # estimated diagonal of the Hessian, in excess of the cost's
    preconditioner: Array
    direction: Array
    trial: Array  # the controls that the line search tests; scratch space for `compute_direction`
    steps: Array
    gradient_changes: Array
    inverse_products: Array  # by pair: 1 / (step · gradient change)
    coefficients: Array  # by pair: from the first loop of the two-loop recursion


def allocate_workspace(size: int) -> LbfgsWorkspace:
    """Return an uninitialised workspace for `size` controls."""
    slot_count = _PAIR_CAPACITY + 1  # the extra slot holds the pair that `accept_trial` has begun
    return LbfgsWorkspace(
        gradient=np.empty(size),
        curvature=np.empty(size),
        preconditioner=np.empty(size),
        direction=np.empty(size),
        trial=np.empty(size),
        steps=np.empty((slot_count, size)),
        gradient_changes=np.empty((slot_count, size)),
        inverse_products=np.empty(slot_count),
        coefficients=np.empty(slot_count),
    )


@reassociated
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@reassociated
def _sum_weighted_squares(weights: Array, vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += weights[i] * vector[i] * vector[i]
    return total


@reassociated
def _compute_squared_distance(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += (first[i] - second[i]) ** 2
    return total


@inlined
def _add_multiple(target: Array, factor: float, vector: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * vector[i]


@kernel
def compute_direction(
    workspace: LbfgsWorkspace,
    domain: ControlDomain,
    controls: Array,
    pair_count: int,
    unit_step: float,
    cost_weight: float,
) -> tuple[float, float, float]:
    """Set `workspace.direction`. Return its predicted decrease, a conservative prediction, and its norm.

    The conservative prediction assumes that the only curvature is that of the cost, whose weight in the
    objective is `cost_weight`. For the gradient `g` of the free controls it is `|g|²/(4 cost_weight)`, and at
    most `2|g|`, the first-order change across the unit ball of controls within the budget.

    `unit_step` is the inverse curvature that is assumed in the absence of pairs. A control that the gradient
    step takes to a bound is moved there, and is excluded from the quasi-Newton step.
    """
    workspace, domain, controls = borrowed((workspace, domain, controls))
    gradient = workspace.gradient
    preconditioner = workspace.preconditioner
    direction = workspace.direction
    bound_step = workspace.trial
    for i in range(len(controls)):
        weight = unit_step / (1 + unit_step * workspace.curvature[i])
        moved = controls[i] - weight * gradient[i]
        is_free = domain.lower[i] < moved < domain.upper[i]
        preconditioner[i] = weight if is_free else 0.0
        direction[i] = -gradient[i] if is_free else 0.0
        bound_step[i] = 0.0 if is_free else clip(moved, domain.lower[i], domain.upper[i]) - controls[i]
    squared_gradient = _dot(direction, direction)
    conservative_decrease = min(
        squared_gradient / (4 * cost_weight + 1e-300), 2 * math.sqrt(squared_gradient)
    )
    conservative_decrease -= _dot(gradient, bound_step)

    # The two-loop recursion.
    slot_count = len(workspace.steps)
    oldest = max(pair_count - _PAIR_CAPACITY, 0)
    for pair in range(pair_count - 1, oldest - 1, -1):
        slot = pair % slot_count
        workspace.coefficients[slot] = workspace.inverse_products[slot] * _dot(
            workspace.steps[slot], direction
        )
        _add_multiple(direction, -workspace.coefficients[slot], workspace.gradient_changes[slot])
    scale = 1.0
    if pair_count:
        slot = (pair_count - 1) % slot_count
        squares = _sum_weighted_squares(preconditioner, workspace.gradient_changes[slot])
        scale = min(1 / (workspace.inverse_products[slot] * squares), _MAX_INITIAL_SCALE)
    for i in range(len(controls)):
        direction[i] *= scale * preconditioner[i]
    for pair in range(oldest, pair_count):
        slot = pair % slot_count
        product = workspace.inverse_products[slot] * _dot(workspace.gradient_changes[slot], direction)
        _add_multiple(direction, workspace.coefficients[slot] - product, workspace.steps[slot])
    for i in range(len(controls)):
        direction[i] = direction[i] if preconditioner[i] > 0 else bound_step[i]

    return -_dot(gradient, direction) / 2, conservative_decrease, math.sqrt(_dot(direction, direction))


@kernel
def move_within_bounds(
    domain: ControlDomain, origin: Array, direction: Array, length: float, out: Array
) -> None:
    """Set `out` to the projection of `origin + length · direction` onto the bounds."""
    for i in range(len(out)):
        out[i] = clip(origin[i] + length * direction[i], domain.lower[i], domain.upper[i])


@kernel
def predict_change(workspace: LbfgsWorkspace, controls: Array) -> float:
    """Return the first-order change of the objective from `controls` to `workspace.trial`."""
    change = 0.0
    for i in range(len(controls)):
        change += workspace.gradient[i] * (workspace.trial[i] - controls[i])
    return change


@kernel
def accept_trial(workspace: LbfgsWorkspace, controls: Array, pair_count: int) -> None:
    """Move `controls` to `workspace.trial`, and begin the next pair with the step and the old gradient."""
    slot = pair_count % len(workspace.steps)
    for i in range(len(controls)):
        workspace.steps[slot, i] = workspace.trial[i] - controls[i]
        workspace.gradient_changes[slot, i] = workspace.gradient[i]
        controls[i] = workspace.trial[i]


@kernel
def complete_pair(workspace: LbfgsWorkspace, pair_count: int) -> int:
    """Finish the pair with the new gradient, and return the new `pair_count`.

    If the curvature along the step is not clearly positive, the result is 0, which discards all pairs.
    """
    workspace = borrowed(workspace)
    slot = pair_count % len(workspace.steps)
    step = workspace.steps[slot]
    change = workspace.gradient_changes[slot]
    for i in range(len(step)):
        change[i] = workspace.gradient[i] - change[i] if step[i] != 0 else 0.0
    product = _dot(step, change)
    if not product > _MIN_PAIR_COSINE * math.sqrt(_dot(step, step) * _dot(change, change)):
        return 0
    workspace.inverse_products[slot] = 1 / product
    return pair_count + 1


@kernel
def is_dominated(controls: Array, merit: float, optima: Array, merits: Array, squared_radius: float) -> bool:
    """Return whether one of `optima` lies within `√squared_radius` of `controls` and is at least as good.

    A merit is the value being minimised. Only the first `len(merits)` rows of `optima` are tested.
    """
    controls, optima = borrowed((controls, optima))
    for index in range(len(merits)):
        if merits[index] <= merit and _compute_squared_distance(controls, optima[index]) < squared_radius:
            return True
    return False
