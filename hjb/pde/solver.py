"""The public solver for a user's Hamilton–Jacobi equation, and its result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hjb.pde.callback_compilation import (
    HAMILTONIAN_ARGUMENTS,
    compile_batch_function,
    is_time_dependent,
    validate_callback,
)
from hjb.pde.grid_interpolation import GridInterpolant, find_exterior_points
from hjb.pde.inflow.integration import integrate_with_padding
from hjb.pde.problem import HamiltonJacobi
from hjb.pde.schemes import DEFAULT_ORDER, DEFAULT_SCHEME_NAME, SchemeName, parse_scheme
from hjb.typing import Array
from hjb.validation import (
    make_read_only,
    validate_increasing,
    validate_instance,
    validate_number,
    validate_numeric,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_OUTPUT_SIZE = 500_000_000  # values, over all times and cells
_COORDINATE_NAMES = ("x", "y")


@dataclass(frozen=True, eq=False, repr=False)
class Evolution:
    """The solution of a `HamiltonJacobi` problem at a sequence of times, as `evolve` returns it.

    Attributes:
        problem: The problem that was solved.
        times: The output times.
        values: The solution. `values[n, i]` is u at `times[n]` and `points[0][i]`. In two dimensions,
            `values[n, i, j]` is u at `times[n]` and `(points[0][i], points[1][j])`.
        scheme: The name of the numerical Hamiltonian.
        order: The order of the scheme.
        steps: The number of time steps.
    """

    problem: HamiltonJacobi
    times: Array
    values: Array
    scheme: str
    order: int
    steps: int

    @property
    def points(self) -> tuple[Array, ...]:
        """The coordinates of the cells along each axis."""
        return tuple(axis.points for axis in self.problem.axes)

    def at(self, time: float, *coordinates: ArrayLike, outside: float | None = None) -> Any:
        """Interpolate u in space at one of the output times.

        Points on the boundary count as inside the grid, and a periodic axis wraps around. Beyond a side
        whose boundary is `"exploding"`, u is infinite.

        Args:
            time: One of `times`.
            *coordinates: `x`, or `x` and `y`: numbers, or arrays that broadcast together.
            outside: The value to return beyond a side that is neither exploding nor periodic.

        Returns:
            A number, or an array with the broadcast shape of the coordinates.

        Raises:
            ValueError: If `time` is not an output time, the number of coordinates is wrong, or a point
                lies beyond such a side and `outside` is None.
        """
        axes = self.problem.axes
        index = self._find_time_index(validate_number("time", time))
        if len(coordinates) != len(axes):
            raise ValueError(f"at() needs a time and {len(axes)} coordinates, not {len(coordinates)}")
        points = np.broadcast_arrays(
            *(np.asarray(validate_numeric("coordinates", coordinate), float) for coordinate in coordinates)
        )
        values = np.array(GridInterpolant(self.values[index], axes)(*points))
        # Interpolation can overshoot the ceiling. The infinite values are those outside the grid.
        np.minimum(values, self.problem.ceiling, out=values, where=np.isfinite(values))
        for name, axis, coordinate in zip(_COORDINATE_NAMES, axes, points, strict=False):
            for side, is_exterior in zip(axis.sides, find_exterior_points(axis, coordinate), strict=True):
                if side == "exploding" or not is_exterior.any():
                    continue
                if outside is None:
                    raise ValueError(
                        f"{name} = {coordinate[is_exterior].flat[0]:.12g} is outside the grid, from "
                        f"{axis.low:g} to {axis.high:g}: pass outside= for a value to return there"
                    )
                values[is_exterior] = outside
        return values[()]  # a scalar if the array is zero-dimensional

    def to_frame(self) -> pd.DataFrame:
        """Convert the solution to a table.

        Returns:
            A row for each time and cell, with the columns `time`, `x`, `y` (in two dimensions) and `u`.
        """
        import pandas as pd

        grids = np.meshgrid(self.times, *self.points, indexing="ij")
        names = ("time", *_COORDINATE_NAMES)
        columns = {name: grid.ravel() for name, grid in zip(names, grids, strict=False)}
        return pd.DataFrame(columns | {"u": self.values.ravel()})

    def _find_time_index(self, time: float) -> int:
        """Return the index of the output time that equals `time` up to rounding, or raise `ValueError`."""
        index = int(np.abs(self.times - time).argmin())
        nearest = self.times[index]
        # The rounding that a sum of time steps accumulates, plus that of the time itself.
        tolerance = 1e-9 * (nearest - self.problem.start) + 4 * np.spacing(abs(nearest))
        if abs(nearest - time) > tolerance:
            raise ValueError(
                f"t = {time:.12g} is not among the times solved for; the nearest is {nearest:.12g}"
            )
        return index

    def __repr__(self) -> str:
        first, last = self.times[[0, -1]]
        times = f"t = {last:g}" if first == last else f"{len(self.times)} times from {first:g} to {last:g}"
        shape = " × ".join(map(str, self.values.shape[1:]))
        return f"Evolution({times}, {shape} cells, {self.scheme} of order {self.order}, {self.steps:,} steps)"


def evolve(
    problem: HamiltonJacobi,
    times: ArrayLike,
    *,
    scheme: SchemeName = DEFAULT_SCHEME_NAME,
    order: int = DEFAULT_ORDER,
    courant: float | None = None,
) -> Evolution:
    """Compute the viscosity solution of a Hamilton–Jacobi equation on its grid.

    There is no error control: compare two grids. Where the flow enters through an extrapolated side, the
    grid is padded to cover its domain of dependence.

    Args:
        problem: The equation, its initial data and its grid.
        times: An output time, or a strictly increasing sequence of them, from `problem.start` on.
        scheme: The numerical Hamiltonian: `"lax-friedrichs"`, or `"upwind"` for Godunov's.
        order: 1 for a monotone scheme with Euler steps, or 5 for WENO with Runge–Kutta steps.
        courant: The Courant number, which is the number of cells that a characteristic may cross in one
            step. The limit is 1 at order 1 and 1.4 at order 5, and the default is 0.8 times the limit.

    Returns:
        The values on the grid at each of `times`.

    Raises:
        ValueError: If an argument is invalid, Numba cannot compile a function of `problem`, or the output
            would exceed 500 million values.
        SolverError: If u or H is not finite, u blows up, the integration would take over a billion steps,
            or the domain of dependence is too large.
    """
    validate_instance("problem", problem, HamiltonJacobi, "an hjb.HamiltonJacobi")
    parsed_scheme = parse_scheme(scheme, order)
    output_times = _validate_output_times(times, problem)
    parameter_list = HAMILTONIAN_ARGUMENTS[len(problem.axes)]
    is_autonomous = not is_time_dependent(
        validate_callback("hamiltonian", problem.hamiltonian, parameter_list)
    )
    batch_function = compile_batch_function("hamiltonian", problem.hamiltonian, parameter_list)
    values, step_count = integrate_with_padding(
        problem, batch_function, output_times, parsed_scheme, courant, is_autonomous
    )
    return Evolution(problem, output_times, make_read_only(values), scheme, parsed_scheme.order, step_count)


def _validate_output_times(argument: ArrayLike, problem: HamiltonJacobi) -> Array:
    """Return the `times` argument of `evolve` as a read-only vector, and check the size of the output."""
    times = np.atleast_1d(np.array(validate_numeric("times", argument)))
    if times.dtype.kind not in "iuf" or times.ndim != 1 or not times.size or not np.isfinite(times).all():
        raise ValueError(f"times must be a finite number or a list of them, not {argument!r}")
    times = times.astype(float)
    if times.min() < problem.start:
        raise ValueError(
            f"times must run from the start at {problem.start:g} or later, but include {times.min():g}. "
            "To go back in time, negate both H and its argument t"
        )
    validate_increasing("times", times)
    output_size = len(times) * problem.initial.size
    if output_size > MAX_OUTPUT_SIZE:
        raise ValueError(
            f"the output would hold {output_size:,} values, and the limit is {MAX_OUTPUT_SIZE:,}"
        )
    return make_read_only(times)
