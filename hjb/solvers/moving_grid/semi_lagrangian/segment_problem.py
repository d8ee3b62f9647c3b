"""The least-squares problem that a semi-Lagrangian step solves between two adjacent rows.

The unknowns are the `fraction` of the way from one row to the next, and the scaled control `a`.
The residuals can differ in size by 1e8, so the solution avoids the normal equations.
"""

from typing import NamedTuple

from hjb.numerics.jit import inlined
from hjb.numerics.optimization import clip


class SegmentPoint(NamedTuple):
    """A value of the unknowns, or a direction in their plane."""

    fraction: float
    a: float


class Affine(NamedTuple):
    """An affine function of a `SegmentPoint`."""

    constant: float
    per_fraction: float
    per_a: float


class SegmentProblem(NamedTuple):
    """Minimise `slope · fraction + Σ residual²` for `0 ≤ fraction ≤ 1`, `a_low ≤ a ≤ a_high`."""

    slope: float
    residuals: tuple[Affine, Affine, Affine]
    a_low: float
    a_high: float


@inlined
def evaluate_affine(function: Affine, point: SegmentPoint) -> float:
    """Return the value of `function` at `point`."""
    return function.constant + function.per_fraction * point.fraction + function.per_a * point.a


@inlined
def transform_affine(function: Affine, factor: float, shift: float) -> Affine:
    """Return `factor · (function + shift)`."""
    return Affine(
        factor * (function.constant + shift), factor * function.per_fraction, factor * function.per_a
    )


@inlined
def solve_segment_problem(problem: SegmentProblem) -> SegmentPoint:
    """Return the exact minimiser.

    First minimise with `a` unconstrained. If `a` then violates a bound, the optimum lies on that bound.
    """
    curvature = constant_term = fraction_term = 0.0
    for index in range(3):
        residual = problem.residuals[index]
        curvature += residual.per_a * residual.per_a
        constant_term += residual.per_a * residual.constant
        fraction_term += residual.per_a * residual.per_fraction
    intercept = -constant_term / curvature
    gradient = -fraction_term / curvature
    fraction = _minimize_on_line(problem, intercept, gradient)
    unconstrained_a = intercept + gradient * fraction
    a = clip(unconstrained_a, problem.a_low, problem.a_high)
    if a != unconstrained_a:
        fraction = _minimize_on_line(problem, a, 0.0)
    return SegmentPoint(fraction, a)


@inlined
def _minimize_on_line(problem: SegmentProblem, intercept: float, gradient: float) -> float:
    """Return the best fraction on the line `a = intercept + gradient · fraction`."""
    half_derivative = problem.slope / 2
    curvature = 1e-100  # avoids a division by zero
    for index in range(3):
        residual = problem.residuals[index]
        rate = residual.per_fraction + residual.per_a * gradient
        half_derivative += (residual.constant + residual.per_a * intercept) * rate
        curvature += rate * rate
    return clip(-half_derivative / curvature, 0.0, 1.0)
