"""The initial value problem for a user's Hamilton–Jacobi equation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from hjb.pde.axes import MAX_GRID_SIZE, Axis
from hjb.pde.callback_compilation import BOUNDARY_ARGUMENTS, HAMILTONIAN_ARGUMENTS, validate_callback
from hjb.typing import Array
from hjb.validation import (
    find_first_index,
    make_read_only,
    reject_masked,
    set_frozen_fields,
    validate_number,
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class HamiltonJacobi:
    """The equation `u_t + H(t, x, ∇u) = 0` on a grid, with its initial data. `evolve` solves it.

    Args:
        hamiltonian: H, as a Python function of the numbers `(t, x, p)`, or `(t, x, y, p, q)` in two
            dimensions. Numba compiles it, with the functions that it calls.
        initial: The value of u at the time `start`: a function of `x` or `(x, y)`, an array with one value
            for each cell, or a number. A function also gives the data beyond an extrapolated side, whereas
            an array is extrapolated there.
        axes: An `Axis`, or a sequence of one or two.
        start: The initial time.
        speeds: A bound on `|∂H/∂p|`, for all axes or for each. By default it is estimated by sampling H.
        ceiling: The value at which u is truncated, and which represents infinity. An exploding boundary
            needs a finite one.
        level: The largest value of interest, for an equation in which larger values never influence
            smaller ones. Cells above it are slowed to fit the time step, so their values are wrong.

    Attributes:
        initial: The initial values on the grid, truncated at `ceiling`.
        initial_function: The argument `initial` if it was a function, and otherwise None.

    Raises:
        ValueError: If a function has the wrong parameters, `initial` has the wrong shape or is not finite,
            the grid is too large, or an exploding boundary has no `ceiling`.
    """

    hamiltonian: Callable[..., float]
    initial: Array
    axes: tuple[Axis, ...]
    start: float
    speeds: tuple[float, ...] | None
    ceiling: float
    level: float
    initial_function: Callable[..., ArrayLike] | None = None

    def __init__(
        self,
        hamiltonian: Callable[..., float],
        initial: Callable[..., ArrayLike] | ArrayLike,
        axes: Axis | Sequence[Axis],
        *,
        start: float = 0.0,
        speeds: float | Sequence[float] | None = None,
        ceiling: float = math.inf,
        level: float = math.inf,
    ) -> None:
        axes = _validate_axes(axes)
        validate_callback("hamiltonian", hamiltonian, HAMILTONIAN_ARGUMENTS[len(axes)])
        ceiling = validate_number("ceiling", ceiling, above=-math.inf, infinite=True)
        if ceiling == math.inf and any("exploding" in axis.sides for axis in axes):
            raise ValueError(
                "an exploding boundary needs a ceiling to represent infinity: "
                "pass ceiling=, at a few times the largest value of interest"
            )
        set_frozen_fields(
            self,
            hamiltonian=hamiltonian,
            initial=_sample_on_grid(initial, axes, ceiling),
            initial_function=initial if callable(initial) else None,
            axes=axes,
            start=validate_number("start", start),
            speeds=None if speeds is None else _validate_speeds(speeds, len(axes)),
            ceiling=ceiling,
            level=validate_number("level", level, above=-math.inf, infinite=True),
        )

    def __getstate__(self) -> dict[str, Any]:
        # The initial function is usually a lambda, which `pickle` cannot serialise.
        return vars(self) | {"initial_function": cloudpickle.dumps(self.initial_function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, initial_function=cloudpickle.loads(state["initial_function"]))

    def __repr__(self) -> str:
        defaults = {"start": 0, "speeds": None, "ceiling": math.inf, "level": math.inf}
        options = [
            f"{name}={getattr(self, name)}"
            for name, default in defaults.items()
            if getattr(self, name) != default
        ]
        function_name = getattr(self.hamiltonian, "__name__", "an unsaved function")
        return f"HamiltonJacobi({', '.join([function_name, *map(repr, self.axes), *options])})"


def _validate_axes(argument: Any) -> tuple[Axis, ...]:
    axes = tuple(argument) if isinstance(argument, list | tuple) else (argument,)
    if len(axes) not in (1, 2) or not all(isinstance(axis, Axis) for axis in axes):
        raise ValueError(f"axes must be one hjb.Axis or two, not {argument!r}")
    grid_size = math.prod(axis.cells for axis in axes)
    if grid_size > MAX_GRID_SIZE:
        raise ValueError(f"the grid has {grid_size:,} cells, and the limit is {MAX_GRID_SIZE:,}")
    for axis in axes:
        for side in filter(callable, axis.sides):
            validate_callback("a Dirichlet boundary", side, BOUNDARY_ARGUMENTS[len(axes)])
    return axes


def _validate_speeds(argument: Any, axis_count: int) -> tuple[float, ...]:
    speeds = list(argument) if np.ndim(argument) else [argument] * axis_count
    if len(speeds) != axis_count:
        raise ValueError(f"speeds must hold one number for each of the {axis_count} axes, not {argument!r}")
    return tuple(validate_number("speeds", speed, at_least=0) for speed in speeds)


def sample_initial_data(initial: Any, mesh: Sequence[Array], ceiling: float) -> Array:
    """Convert a function, an array or a number to values on `mesh`, truncated at `ceiling`.

    `mesh` holds an array of the grid's shape for each coordinate, as from `np.meshgrid`.
    """
    if callable(initial):
        try:
            initial = initial(*(coordinate.copy() for coordinate in mesh))
        except TypeError, ValueError:  # the function takes only scalars: it uses `math` or `if`
            initial = np.vectorize(initial, otypes=[float])(*mesh)
    values = np.asarray(reject_masked("initial", initial))
    shape = mesh[0].shape
    if values.dtype.kind not in "biuf":
        raise ValueError(f"initial must hold real numbers, not {values.dtype}")
    if values.shape not in ((), shape):
        raise ValueError(f"initial has shape {values.shape}, but the grid has shape {shape}")
    return np.minimum(np.broadcast_to(values.astype(float), shape), ceiling, order="C")


def _sample_on_grid(initial: Any, axes: tuple[Axis, ...], ceiling: float) -> Array:
    mesh = np.meshgrid(*(axis.points for axis in axes), indexing="ij")
    values = sample_initial_data(initial, mesh, ceiling)
    index = find_first_index(~np.isfinite(values))
    if index is not None:
        point = ", ".join(f"{coordinate.flat[index]:g}" for coordinate in mesh)
        advice = ": pass a ceiling to represent infinity" if values.flat[index] > 0 else ""
        raise ValueError(f"initial is {values.flat[index]} at ({point}), but must be finite{advice}")
    return make_read_only(values)
