"""κ over a plane, sampled finely enough to draw its contours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from hjb.errors import UnsupportedError
from hjb.expectations.family import Family, KappaTable
from hjb.interface.state import State
from hjb.numerics.mesh_interpolation import interpolate_mesh
from hjb.plots.adaptive_sampling import COARSEST_STRIDE, sample_adaptively
from hjb.typing import Array
from hjb.validation import validate_instance

type Coordinates = Literal["filter", "w"]

_POINTS_PER_SIDE = 25 * COARSEST_STRIDE + 1
_TRIMMED_POINTS_PER_SIDE = 71
_BOX_MARGIN = 0.12  # on each side of the tabulated states, as a fraction of their range
# Outside the sublevel set, κ is replaced by finite values, so that the last contour can be interpolated.
# Both constants are multiples of the cutoff.
_MIN_MESH_EXTERIOR_RATIO = 1.001
_BOX_EXTERIOR_RATIO = 1.05
_W_AXIS_LABELS = (r"$w_1 = q/R - \int c\,dY$", "$w_2 = 1/R$")


class Interval(NamedTuple):
    """A range of values along one axis."""

    lower: float
    upper: float

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.upper - self.lower

    @classmethod
    def from_values(cls, values: Any) -> Interval:
        """Return the smallest interval that contains all of `values`."""
        return cls(np.min(values), np.max(values))


class Point(NamedTuple):
    """A point in a plot's coordinates."""

    x: float
    y: float


@dataclass(frozen=True, eq=False)
class PlotMesh:
    """κ at the points of a square, possibly curvilinear mesh.

    Attributes:
        x: The horizontal coordinate of each point, as a two-dimensional array.
        y: The vertical coordinate of each point.
        kappa: κ at each point. Values above the cutoff are finite, and only locate the set's boundary.
        cutoff: The level that bounds the sublevel set.
        x_label: The label of the horizontal axis.
        y_label: The label of the vertical axis.
        reference: The reference filter if the state is Gaussian. With learning, it may be outside the set.
    """

    x: Array
    y: Array
    kappa: Array
    cutoff: float
    x_label: str
    y_label: str
    reference: Point | None

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The first three arguments of matplotlib's `contour`."""
        return self.x, self.y, self.kappa

    @cached_property
    def x_range(self) -> Interval:
        """The horizontal extent of the sublevel set."""
        return Interval.from_values(self.x[self.kappa <= self.cutoff])

    @cached_property
    def y_range(self) -> Interval:
        """The vertical extent of the sublevel set."""
        return Interval.from_values(self.y[self.kappa <= self.cutoff])

    @property
    def x_view(self) -> Interval:
        """The horizontal extent of the sublevel set together with the reference filter."""
        if self.reference is None:
            return self.x_range
        return Interval.from_values([*self.x_range, self.reference.x])

    @property
    def y_view(self) -> Interval:
        """The vertical extent of the sublevel set together with the reference filter."""
        if self.reference is None:
            return self.y_range
        return Interval.from_values([*self.y_range, self.reference.y])


def validate_state(state: State) -> None:
    """Raise unless `state` is a `State`."""
    validate_instance("state", state, State, "a State, such as result.at(t)")


def build_plot_mesh(state: State, coordinates: Coordinates = "filter") -> PlotMesh:
    """Sample the κ of `state`, which must be a function of two variables, over its sublevel set."""
    validate_state(state)
    family = state.tabulate()
    table = family.build_table()
    if len(table.coordinate_names) != 2:
        raise UnsupportedError(
            f"this κ is a function of {list(table.coordinate_names)}, so it cannot be drawn over a plane: "
            "use plot_profile"
        )
    sample_kappa = _sample_on_solver_mesh if table.is_mesh else _sample_on_bounding_box
    x, y, kappa = sample_kappa(family, table)
    if not (kappa <= state.cutoff).any():
        raise UnsupportedError(
            f"at t = {state.time:g} the set κ ≤ cutoff has no area, so there is nothing to draw"
        )
    x, y = convert_coordinates(state, coordinates, x, y)
    x_label, y_label = _W_AXIS_LABELS if coordinates == "w" else table.axis_labels
    reference = None
    if table.is_gaussian:
        reference = Point(*convert_coordinates(state, coordinates, state.mean, state.variance))
    return PlotMesh(x, y, kappa, state.cutoff, x_label, y_label, reference)


def _create_unit_lattice() -> Array:
    """Return the row and the column position of each point of a plot mesh, from 0 to 1."""
    return np.mgrid[0 : 1 : _POINTS_PER_SIDE * 1j, 0 : 1 : _POINTS_PER_SIDE * 1j]


def _sample_on_solver_mesh(family: Family, table: KappaTable) -> tuple[Array, Array, Array]:
    """Return `q`, `R` and κ on a refinement of the solver's own mesh, which follows the sublevel set."""
    positions = _create_unit_lattice()
    mean, variance = interpolate_mesh(*table.coordinates.values(), *positions)
    kappa = family.evaluate_kappa(mean.ravel(), variance.ravel()).reshape(mean.shape)
    indices = positions * (np.array(table.kappa.shape)[:, None, None] - 1)
    extrapolated = map_coordinates(table.kappa, indices, mode="nearest")
    exterior = np.maximum(extrapolated, _MIN_MESH_EXTERIOR_RATIO * family.cutoff)
    return mean, variance, np.where(kappa <= family.cutoff, kappa, exterior)


def _sample_on_bounding_box(family: Family, table: KappaTable) -> tuple[Array, Array, Array]:
    """Return both coordinates and κ on a rectangle around the tabulated states within the cutoff."""
    is_inside = table.kappa <= family.cutoff
    known_x, known_y = (values[is_inside] for values in table.coordinates.values())
    rows, columns = _create_unit_lattice()
    x = _map_to_padded_range(columns, known_x)
    y = _map_to_padded_range(rows, known_y)
    if table.is_gaussian:  # without a mesh, each value of κ is an optimisation
        y = np.maximum(y, known_y.min() / 2)  # a variance must stay positive
        is_seed = np.zeros(x.shape, bool)
        is_seed[y[:, 0].searchsorted(known_y), x[0].searchsorted(known_x)] = True
        kappa = sample_adaptively(family.evaluate_kappa, x, y, is_seed)
    else:
        kappa = family.evaluate_kappa(x.ravel(), y.ravel()).reshape(x.shape)
    return x, y, np.where(kappa <= family.cutoff, kappa, _BOX_EXTERIOR_RATIO * family.cutoff)


def _map_to_padded_range(positions: Array, values: Array) -> Array:
    """Map `positions`, from 0 to 1, to the range of `values` with a margin on each side."""
    return values.min() + np.ptp(values) * ((1 + 2 * _BOX_MARGIN) * positions - _BOX_MARGIN)


def convert_coordinates(state: State, coordinates: Coordinates, q: Any, R: Any) -> tuple[Any, Any]:
    """Convert the filter states `(q, R)` to `coordinates`."""
    if coordinates not in ("filter", "w"):
        raise ValueError(f"coordinates must be 'filter', for (q, R), or 'w', not {coordinates!r}")
    return state.convert_to_w(q, R) if coordinates == "w" else (q, R)


def trim_to_sublevel_set(mesh: PlotMesh) -> PlotMesh:
    """Resample `mesh` so that each row spans just the sublevel set, which gives a surface a smooth edge."""
    occupied_rows = np.flatnonzero((mesh.kappa <= mesh.cutoff).any(axis=1))
    # Chebyshev spacing concentrates the rows at the two ends of the set, where its boundary curves most.
    fractions = (1 - np.cos(np.linspace(0, np.pi, _TRIMMED_POINTS_PER_SIDE))) / 2
    selected_rows = np.unique(occupied_rows[np.round(fractions * (len(occupied_rows) - 1)).astype(int)])
    column_indices = np.arange(_POINTS_PER_SIDE)
    resampled_rows = []
    for row in selected_rows:
        positions = np.linspace(
            *_find_cutoff_crossings(mesh.kappa[row], mesh.cutoff), _TRIMMED_POINTS_PER_SIDE
        )
        resampled_rows.append([np.interp(positions, column_indices, array[row]) for array in mesh.arrays])
    x, y, kappa = np.swapaxes(resampled_rows, 0, 1)
    return replace(mesh, x=x, y=y, kappa=np.minimum(kappa, mesh.cutoff))


def _find_cutoff_crossings(kappa: Array, cutoff: float) -> Interval:
    """Return the fractional indices at which one row of κ first and last crosses `cutoff`."""

    def find_crossing(inner: int, outer: int) -> float:
        return float(np.interp(cutoff, kappa[[inner, outer]], [inner, outer]))

    first, last = np.flatnonzero(kappa <= cutoff)[[0, -1]]
    return Interval(
        find_crossing(first, max(first - 1, 0)), find_crossing(last, min(last + 1, len(kappa) - 1))
    )
