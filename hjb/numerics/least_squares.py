"""Weighted least squares on up to four basis functions.

The normal equations are held in tuples: a call to LAPACK would cost more than the solve, and a GPU thread
cannot allocate. Start from `EMPTY_NORMAL_EQUATIONS`, add each point, then solve.
"""

from hjb.numerics.jit import helper, inlined

# Four coefficients, followed by the right-hand side.
type AugmentedRow = tuple[float, float, float, float, float]
type NormalEquations = tuple[AugmentedRow, AugmentedRow, AugmentedRow, AugmentedRow]

EMPTY_NORMAL_EQUATIONS: NormalEquations = ((0.0, 0.0, 0.0, 0.0, 0.0),) * 4
_RIGHT_SIDE = 4


@inlined
def _add_scaled_row(row: AugmentedRow, factor: float, other: AugmentedRow) -> AugmentedRow:
    return (
        row[0] + factor * other[0],
        row[1] + factor * other[1],
        row[2] + factor * other[2],
        row[3] + factor * other[3],
        row[4] + factor * other[4],
    )


@inlined
def add_weighted_point(equations: NormalEquations, weight: float, point: AugmentedRow) -> NormalEquations:
    """Return the equations with one more point: the values of the basis functions, then the target."""
    row0, row1, row2, row3 = equations
    return (
        _add_scaled_row(row0, weight * point[0], point),
        _add_scaled_row(row1, weight * point[1], point),
        _add_scaled_row(row2, weight * point[2], point),
        _add_scaled_row(row3, weight * point[3], point),
    )


@helper
def solve_normal_equations(equations: NormalEquations, term_count: int) -> tuple[float, float, float, float]:
    """Fit the first `term_count` basis functions by Gauss–Jordan elimination. The others get 0."""
    for i in range(term_count):
        row0, row1, row2, row3 = equations
        pivot_row = equations[i]
        equations = (
            _add_scaled_row(row0, (i != 0) * -row0[i] / pivot_row[i], pivot_row),
            _add_scaled_row(row1, (i != 1) * -row1[i] / pivot_row[i], pivot_row),
            _add_scaled_row(row2, (i != 2) * -row2[i] / pivot_row[i], pivot_row),
            _add_scaled_row(row3, (i != 3) * -row3[i] / pivot_row[i], pivot_row),
        )
    row0, row1, row2, row3 = equations
    return (
        row0[_RIGHT_SIDE] / row0[0],
        row1[_RIGHT_SIDE] / row1[1] if term_count > 1 else 0.0,
        row2[_RIGHT_SIDE] / row2[2] if term_count > 2 else 0.0,
        row3[_RIGHT_SIDE] / row3[3] if term_count > 3 else 0.0,
    )
