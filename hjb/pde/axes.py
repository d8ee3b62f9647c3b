"""An axis of a Cartesian grid, with its boundary conditions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from hjb.pde.cartesian_grid import BoundaryKind
from hjb.typing import Array
from hjb.validation import set_frozen_fields, validate_count, validate_number, validate_number_field

MAX_GRID_SIZE = 2048**2  # cells, over all axes
_MIN_CELL_COUNT = 4
_MIN_SPACING_IN_ULPS = 1e3

BOUNDARY_KINDS = {
    "periodic": BoundaryKind.PERIODIC,
    "extrapolated": BoundaryKind.EXTRAPOLATED,
    "reflecting": BoundaryKind.REFLECTING,
    "exploding": BoundaryKind.EXPLODING,
}
type Boundary = str | float | Callable[..., float]


@dataclass(frozen=True, repr=False)
class Axis:
    """An axis of evenly spaced grid points, with a boundary condition at each end.

    Args:
        low: The first point.
        high: The last point. A periodic axis omits it, because it coincides with `low`.
        cells: The number of points, at least 4.
        boundary: One condition for both sides, or a pair for the low and the high side. A condition is
            `"periodic"` (on both sides), `"extrapolated"` (the domain continues), `"reflecting"` (the
            normal derivative is zero), `"exploding"` (u is infinite outside), or a Dirichlet value: a
            number, or a function of `(t, x)` or `(t, x, y)`.

    Raises:
        ValueError: If `high` does not exceed `low`, or `cells` or `boundary` is invalid.
    """

    low: float
    high: float
    cells: int
    boundary: Boundary | tuple[Boundary, Boundary] = "extrapolated"

    def __post_init__(self) -> None:
        low = validate_number_field(self, "low")
        high = validate_number_field(self, "high", above=low)
        set_frozen_fields(self, cells=validate_count("cells", self.cells, _MIN_CELL_COUNT, MAX_GRID_SIZE))
        if isinstance(self.boundary, list | tuple):
            if len(self.boundary) != 2:
                raise ValueError(f"boundary must be one boundary or a pair, not {self.boundary!r}")
            set_frozen_fields(self, boundary=tuple(self.boundary))
        for side in self.sides:
            _validate_boundary(side)
        if self.sides.count("periodic") == 1:
            raise ValueError("an axis must be periodic on both sides or on neither")
        min_spacing = _MIN_SPACING_IN_ULPS * math.ulp(max(abs(low), abs(high)))
        if not min_spacing < self.spacing < math.inf:
            raise ValueError(f"floating point cannot space {self.cells} cells from {low} to {high}")

    @property
    def sides(self) -> tuple[Boundary, Boundary]:
        """The boundary conditions of the low and the high side."""
        return self.boundary if isinstance(self.boundary, tuple) else (self.boundary, self.boundary)

    @property
    def is_periodic(self) -> bool:
        """Whether the axis wraps around."""
        return "periodic" in self.sides

    @property
    def spacing(self) -> float:
        """The distance between neighbouring points."""
        interval_count = self.cells if self.is_periodic else self.cells - 1
        return (self.high - self.low) / interval_count

    @property
    def points(self) -> Array:
        """The coordinates of the points."""
        return np.linspace(self.low, self.high, self.cells, endpoint=not self.is_periodic)

    def __repr__(self) -> str:
        low_side, high_side = (getattr(side, "__name__", repr(side)) for side in self.sides)
        boundary = low_side if low_side == high_side else f"({low_side}, {high_side})"
        return f"Axis({self.low:g}, {self.high:g}, {self.cells}, {boundary})"


def _validate_boundary(boundary: object) -> None:
    if isinstance(boundary, Real):
        validate_number("a Dirichlet boundary", boundary)
    elif not callable(boundary) and not (isinstance(boundary, str) and boundary in BOUNDARY_KINDS):
        raise ValueError(
            f"a boundary must be {', '.join(map(repr, BOUNDARY_KINDS))}, "
            f"or a Dirichlet number or function, not {boundary!r}"
        )
