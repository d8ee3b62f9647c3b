"""Time integration of `u_t + H = 0` on a Cartesian grid, in steps that satisfy the CFL condition."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hjb.errors import SolverError
from hjb.numerics.jit import (
    borrowed,
    get_batch_function_address,
    get_python_function,
    helper,
    inlined,
    kernel,
)
from hjb.pde.axes import BOUNDARY_KINDS, Axis, Boundary
from hjb.pde.boundaries import apply_dirichlet_conditions, find_min_on_exploding_sides
from hjb.pde.callback_compilation import BOUNDARY_ARGUMENTS, compile_batch_function
from hjb.pde.cartesian_grid import BoundaryCondition, BoundaryKind, KernelAxis, PaddingSettings
from hjb.pde.cfl import (
    MAX_CFL_VALUE,
    count_equal_steps,
    get_courant_limit,
    is_step_accepted,
    limit_rejected_speed,
)
from hjb.pde.discrete_equation import CellRates, DiscreteEquation, HamiltonianWorkspace, allocate_workspace
from hjb.pde.ghost_cells import copy_values
from hjb.pde.jit_callbacks import BatchFunction
from hjb.pde.numerical_hamiltonians import evaluate_numerical_hamiltonian
from hjb.pde.runge_kutta import count_stages, get_stage_time, get_stage_weight, is_monotone, update_stage
from hjb.pde.schemes import Scheme
from hjb.pde.status import IntegrationStatus, SublevelSetLostError
from hjb.typing import Array
from hjb.validation import validate_number

MAX_STEP_COUNT = 1_000_000_000
_MIN_STEPS_BEFORE_STALL_CHECK = 1000  # the first steps can be far shorter than the rest
_MIN_RELATIVE_STEP = 1e-15  # as a fraction of the duration
_STEP_COUNT_ROUNDING = 1e-9  # subtracted before rounding up, so that a rounding error adds no step
# A chunk is the steps of one kernel call. Python can handle Ctrl-C only between chunks.
_CHUNK_SECONDS = 0.05
_MAX_CHUNK_GROWTH = 8

_DEFAULT_COURANT_FRACTION = 0.8  # of the limit
# The speeds may grow during a step. It is rejected above these Courant numbers.
_MAX_EULER_COURANT_NUMBER = 2.0  # an Euler step stays monotone, because it uses only the initial speeds
_MAX_COURANT_GROWTH = 1.25  # a multiple of the requested number, if that is above the scheme's limit
_MAX_RETRY_SHRINKAGE = 8  # the largest factor by which one rejection shortens the step

_EXTRAPOLATED_SIDE = BoundaryCondition(BoundaryKind.EXTRAPOLATED.value)
_SINGLE_ROW_AXIS = KernelAxis(
    low=0.0, spacing=1.0, cell_count=1, sides=(_EXTRAPOLATED_SIDE, _EXTRAPOLATED_SIDE), max_speed=0.0
)


class _StageBuffers(NamedTuple):
    """The arrays of a Runge–Kutta step. The stages alternate between the two grids of `trial_values`."""

    initial_rates: CellRates
    trial_rates: CellRates
    trial_values: Array


def validate_courant(courant: float | None, scheme: Scheme) -> float:
    """Return the Courant number `courant`, or the default of `scheme` if it is None."""
    limit = get_python_function(get_courant_limit)(scheme.order)
    if courant is None:
        return scheme.courant_fraction * (_DEFAULT_COURANT_FRACTION * limit)
    courant = validate_number("courant", courant, above=0)
    if courant > limit:
        raise ValueError(f"courant must be at most {limit:g} at order {scheme.order}, not {courant:g}")
    return courant


class CartesianIntegrator:
    """The time integrator for one equation on one grid.

    Args:
        hamiltonian: The batch function that evaluates H.
        axes: One axis or two.
        scheme: The numerical Hamiltonian and the order.
        parameters: The initial contents of the attribute `parameters`.
        courant: The Courant number. The default is that of `scheme`.
        speeds: A bound on `|∂H/∂p|` for each axis. By default, speeds are estimated by sampling H.
        ceiling: The value at which u is truncated. It represents infinity beyond an exploding side.
        level: Only `{u ≤ level}` limits the time step. Other cells are slowed to fit it.
        is_confined: Whether to raise `SublevelSetLostError` when that set reaches an exploding side.
        is_autonomous: Whether H is independent of time, so that speeds may be reused between steps.
        padding_settings: For each axis, the settings of its inflow padding.

    Attributes:
        parameters: The array that is passed to `hamiltonian`. Modify it in place between calls of `advance`.
        step_count: The number of accepted steps so far.
    """

    def __init__(
        self,
        hamiltonian: BatchFunction,
        axes: Sequence[Axis],
        scheme: Scheme,
        *,
        parameters: ArrayLike = (),
        courant: float | None = None,
        speeds: Sequence[float] | None = None,
        ceiling: float = math.inf,
        level: float = math.inf,
        is_confined: bool = False,
        is_autonomous: bool = False,
        padding_settings: Sequence[PaddingSettings] = (),
    ) -> None:
        self.parameters = np.array(parameters, float)
        self.step_count = 0
        self._axes = axes
        self._batch_functions = [hamiltonian]  # keeps them alive: the kernels hold only their addresses
        self._chunk_step_count = 1

        speeds = speeds or [math.nan] * len(axes)
        padding_settings = padding_settings or [PaddingSettings()] * len(axes)
        kernel_axes = [
            self._create_kernel_axis(axis, speed, padding)
            for axis, speed, padding in zip(axes, speeds, padding_settings, strict=True)
        ]
        x_axis = kernel_axes[0] if len(axes) == 2 else _SINGLE_ROW_AXIS
        y_axis = kernel_axes[-1]
        self._equation = DiscreteEquation(
            hamiltonian_address=get_batch_function_address(hamiltonian),
            is_autonomous=is_autonomous,
            x_axis=x_axis,
            y_axis=y_axis,
            scheme=scheme,
            courant_number=validate_courant(courant, scheme),
            ceiling=float(ceiling),
            level=float(level),
            is_confined=is_confined,
        )
        self._workspace = allocate_workspace(self._equation, self.parameters)
        self._shape = (x_axis.cell_count, y_axis.cell_count)
        self._buffers = _StageBuffers(
            initial_rates=CellRates(np.zeros(self._shape), np.zeros(self._shape)),
            trial_rates=CellRates(np.zeros(self._shape), np.zeros(self._shape)),
            trial_values=np.zeros((2, *self._shape)),
        )

    def advance(self, values: Array, start: float, duration: float, max_step: float = math.inf) -> None:
        """Advance `values`, a contiguous float64 array, in place from the time `start` by `duration`."""
        for _ in self.iterate_intervals(values, start, duration, max_step, math.inf):
            pass

    def iterate_intervals(
        self, values: Array, start: float, duration: float, max_step: float, interval: float
    ) -> Iterator[float]:
        """Advance `values` as `advance` does, and yield the elapsed time periodically and at the end.

        It yields after the first step that ends at least `interval` after the previous yield. The steps do
        not depend on `interval`.
        """
        if values.dtype != np.float64 or not values.flags.c_contiguous:
            raise ValueError("values must be a contiguous array of float64")
        grid = values.reshape(self._shape)
        elapsed = 0.0
        pause_time = interval
        initial_step_count = self.step_count
        self._workspace.cached_slope_bounds[:] = np.nan  # the parameters may have changed
        while True:
            clock_start = time.perf_counter()
            elapsed, step_count, last_step, status = _take_steps(
                grid,
                float(start),
                float(duration),
                elapsed,
                float(min(pause_time, duration)),
                float(max_step),
                self._chunk_step_count,
                self._equation,
                self._workspace,
                self._buffers,
            )
            self.step_count += step_count
            if status != IntegrationStatus.RUNNING:
                raise self._create_error(status, start + elapsed, last_step)
            if elapsed >= duration:
                yield elapsed
                return
            can_estimate_step_count = self.step_count - initial_step_count > _MIN_STEPS_BEFORE_STALL_CHECK
            if can_estimate_step_count and duration - elapsed > MAX_STEP_COUNT * last_step:
                raise self._create_error(IntegrationStatus.STALLED, start + elapsed, last_step)
            self._resize_chunk(step_count, time.perf_counter() - clock_start)
            if elapsed >= pause_time:
                yield elapsed
                pause_time = max(elapsed + interval, math.nextafter(elapsed, math.inf))

    def _resize_chunk(self, step_count: int, seconds: float) -> None:
        """Size the next kernel call from the last, so that Ctrl-C is prompt. The steps are unaffected."""
        target_count = step_count * _CHUNK_SECONDS / max(seconds, 1e-6)
        max_count = _MAX_CHUNK_GROWTH * max(step_count, self._chunk_step_count)
        self._chunk_step_count = max(1, int(min(target_count, max_count)))

    def _create_kernel_axis(self, axis: Axis, max_speed: float, padding: PaddingSettings) -> KernelAxis:
        low_side, high_side = (
            override or self._create_boundary_condition(boundary)
            for override, boundary in zip(padding.sides, axis.sides, strict=True)
        )
        return KernelAxis(
            axis.low,
            axis.spacing,
            axis.cells,
            (low_side, high_side),
            float(max_speed),
            padding.coordinate_range,
        )

    def _create_boundary_condition(self, boundary: Boundary) -> BoundaryCondition:
        if isinstance(boundary, str):
            return BoundaryCondition(BOUNDARY_KINDS[boundary].value)
        if not callable(boundary):
            return BoundaryCondition(BoundaryKind.DIRICHLET.value, float(boundary))
        arguments = BOUNDARY_ARGUMENTS[len(self._axes)]
        function = compile_batch_function("a Dirichlet boundary", boundary, arguments)
        self._batch_functions.append(function)
        return BoundaryCondition(BoundaryKind.DIRICHLET.value, address=get_batch_function_address(function))

    def _create_error(self, status: int, t: float, last_step: float) -> SolverError:
        if status == IntegrationStatus.SET_LOST:
            return SublevelSetLostError(f"at t = {t:g} the sublevel set reaches the edge of the grid")
        if status == IntegrationStatus.NOT_FINITE:
            return SolverError(
                f"u or H is not finite just after t = {t:g}{self._describe_non_finite_cell()}: "
                "check that H and the boundary values are defined there, at every slope that u takes, "
                "and that any given speeds are large enough"
            )
        return SolverError(
            f"at t = {t:g} the speeds allow a step of only {last_step:.3g}, and the limit is "
            f"{MAX_STEP_COUNT:,} steps: the solution is blowing up, or H is too steep in p. "
            "Stop earlier, or use fewer cells"
        )

    def _describe_non_finite_cell(self) -> str:
        """Return a phrase with the coordinates of the first cell whose rates are not finite, if any."""
        rates = np.array([*self._buffers.initial_rates, *self._buffers.trial_rates])
        indices = np.argwhere(~np.isfinite(rates))
        if not len(indices):
            return ""
        cell = indices[0, -len(self._axes) :]
        coordinates = (f"{axis.points[index]:g}" for axis, index in zip(self._axes, cell, strict=True))
        return f", near ({', '.join(coordinates)})"


@kernel
def _take_steps(
    values: Array,
    start: float,
    duration: float,
    elapsed: float,
    pause_time: float,
    max_step: float,
    max_step_count: int,
    equation: DiscreteEquation,
    workspace: HamiltonianWorkspace,
    buffers: _StageBuffers,
) -> tuple[float, int, float, int]:
    """Advance `values` from `elapsed` until a step reaches `pause_time`, or for `max_step_count` steps.

    `elapsed` and `pause_time` are counted from `start`, so that a short step is not lost in the rounding of
    a large time. Returns the new `elapsed`, the number of steps, the last step's length and a status.
    """
    values, workspace, buffers = borrowed((values, workspace, buffers))
    initial_rates, trial_rates, trial_values = buffers
    order = equation.scheme.order
    stage_count = count_stages(order)
    courant_limit = get_courant_limit(order)
    max_courant_number = max(courant_limit, _MAX_COURANT_GROWTH * equation.courant_number)
    if is_monotone(order):
        max_courant_number = _MAX_EULER_COURANT_NUMBER

    _apply_boundary_values(values, start + elapsed, equation, workspace)
    if duration == 0:
        status = IntegrationStatus.RUNNING.value if _is_finite(values) else IntegrationStatus.NOT_FINITE.value
        return elapsed, 0, 0.0, status
    should_update_speeds = duration > 0  # always true, but a literal would compile the helpers twice
    speed = _evaluate_rates(values, start + elapsed, should_update_speeds, equation, workspace, initial_rates)
    step_count = 0
    step = 0.0
    while elapsed < pause_time and step_count < max_step_count:
        if math.isnan(speed):
            return elapsed, step_count, step, IntegrationStatus.NOT_FINITE.value
        remaining = duration - elapsed
        steps_per_time = max(speed / equation.courant_number, 1 / max_step)
        step = remaining / max(count_equal_steps(remaining * steps_per_time - _STEP_COUNT_ROUNDING), 1.0)
        if not step > _MIN_RELATIVE_STEP * duration and step < remaining:
            return elapsed, step_count, step, IntegrationStatus.STALLED.value

        # Each stage ends by evaluating the rates for the next stage, or for the next step.
        trial = values
        trial_speed = 0.0
        for stage in range(stage_count):
            source = trial
            trial = trial_values[stage % 2]
            rates = trial_rates if stage else initial_rates
            stage_limit = max_courant_number if stage else courant_limit
            _update_grid(
                values, source, rates, step, stage_limit, get_stage_weight(stage), equation.ceiling, trial
            )
            is_last_stage = stage == stage_count - 1
            t = start + (elapsed + step * (1.0 if is_last_stage else get_stage_time(order, stage + 1)))
            _apply_boundary_values(trial, t, equation, workspace)
            trial_speed = _evaluate_rates(trial, t, is_last_stage, equation, workspace, trial_rates)
            if not is_step_accepted(trial_speed * step, max_courant_number):
                break
        if math.isnan(trial_speed):
            return elapsed, step_count, step, IntegrationStatus.NOT_FINITE.value
        if not is_step_accepted(trial_speed * step, max_courant_number):
            # The rejected trial has overwritten the cached speeds.
            _evaluate_rates(values, start + elapsed, should_update_speeds, equation, workspace, initial_rates)
            speed = limit_rejected_speed(trial_speed, _MAX_RETRY_SHRINKAGE * equation.courant_number / step)
            continue

        copy_values(trial, values)
        initial_rates, trial_rates = trial_rates, initial_rates
        speed = trial_speed
        step_count += 1
        elapsed = duration if step == remaining else elapsed + step
        if (
            equation.is_confined
            and find_min_on_exploding_sides(values, equation.x_axis, equation.y_axis) <= equation.level
        ):
            return elapsed, step_count, step, IntegrationStatus.SET_LOST.value
    return elapsed, step_count, step, IntegrationStatus.RUNNING.value


@inlined
def _apply_boundary_values(
    values: Array, t: float, equation: DiscreteEquation, workspace: HamiltonianWorkspace
) -> None:
    apply_dirichlet_conditions(
        values, equation.x_axis, equation.y_axis, t, equation.ceiling, workspace.batch, workspace.parameters
    )


@helper
def _is_finite(values: Array) -> bool:
    """Return whether every entry is finite. A count vectorises, where an early exit does not."""
    flat = values.ravel()
    non_finite_count = 0
    for i in range(len(flat)):
        non_finite_count += not abs(flat[i]) < math.inf
    return non_finite_count == 0


@helper
def _evaluate_rates(
    values: Array,
    t: float,
    should_update_speeds: bool,
    equation: DiscreteEquation,
    workspace: HamiltonianWorkspace,
    rates: CellRates,
) -> float:
    """Set `rates`, and return the speed that limits the step: NaN if a value or a rate is not finite."""
    evaluate_numerical_hamiltonian(values, t, should_update_speeds, equation, workspace, rates)
    if not (_is_finite(rates.hamiltonian) and _is_finite(values)):
        return math.nan
    flat = values.ravel()
    max_value = equation.level + (MAX_CFL_VALUE - 1) * abs(equation.level)
    # Non-negative floats are ordered like their bit patterns, and only a maximum of integers vectorises.
    speed_bits = rates.speed.ravel().view(np.int64)
    max_bits = 0
    for i in range(len(flat)):
        max_bits = max(max_bits, speed_bits[i] * (flat[i] <= max_value))
    return float(np.int64(max_bits).view(np.float64))


@helper
def _update_grid(
    start: Array,
    source: Array,
    rates: CellRates,
    step: float,
    courant_limit: float,
    weight: float,
    ceiling: float,
    out: Array,
) -> None:
    """Set `out` to the result of one Runge–Kutta stage from `source`, in a step that began at `start`."""
    flat_start = start.ravel()
    flat_source = source.ravel()
    flat_out = out.ravel()
    hamiltonian = rates.hamiltonian.ravel()
    speed = rates.speed.ravel()
    for i in range(len(flat_out)):
        value = update_stage(
            flat_start[i], flat_source[i], hamiltonian[i], speed[i], step, courant_limit, weight
        )
        flat_out[i] = min(value, ceiling)
