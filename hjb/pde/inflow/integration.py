"""Time integration of a user's equation, repeated with more padding until that covers all inflow."""

import math

import numpy as np

from hjb.errors import SolverError
from hjb.pde.inflow.padded_grid import PaddedGrid
from hjb.pde.inflow.padding import Padding
from hjb.pde.inflow.pointwise import PointwiseHamiltonian
from hjb.pde.integrator import CartesianIntegrator, validate_courant
from hjb.pde.jit_callbacks import BatchFunction
from hjb.pde.problem import HamiltonJacobi
from hjb.pde.schemes import Scheme
from hjb.typing import Array

_MIN_STEP_COUNT = 32
_SNAPSHOT_COUNT = 12  # of the slopes, from which the computed flow is traced
# A solution has blown up if its peak exceeds both of these multiples.
_MAX_GROWTH_FACTOR = 1e12  # of the initial peak
_MAX_DYNAMIC_RANGE = 1e3  # of its own smallest magnitude


def integrate_with_padding(
    problem: HamiltonJacobi,
    function: BatchFunction,
    times: Array,
    scheme: Scheme,
    courant: float | None,
    is_autonomous: bool,
) -> tuple[Array, int]:
    """Return the values on the problem's grid at `times`, and the step count of the final integration.

    `function` is the compiled H, and `is_autonomous` states that it does not depend on time.
    """
    courant = validate_courant(courant, scheme)
    duration = times[-1] - problem.start
    if is_autonomous:
        min_step_count: float = _MIN_STEP_COUNT
        min_tracing_step_count = _SNAPSHOT_COUNT
    else:
        # However low the speeds, a time-dependent H needs time to be resolved as finely as space.
        min_step_count = max(_MIN_STEP_COUNT, max(problem.initial.shape) / courant)
        min_tracing_step_count = math.ceil(min_step_count)
    max_step = duration / min_step_count
    hamiltonian = PointwiseHamiltonian(function, problem.axes, problem.start)
    padding = Padding(problem, hamiltonian, duration, min_tracing_step_count)
    snapshot_interval = duration / _SNAPSHOT_COUNT if padding.is_needed else math.inf
    values = np.empty((len(times), *problem.initial.shape))
    while True:
        grid = PaddedGrid(problem, hamiltonian, padding)
        integrator = CartesianIntegrator(
            function,
            grid.axes,
            scheme,
            courant=courant,
            speeds=grid.speeds,
            ceiling=problem.ceiling,
            level=problem.level,
            is_autonomous=is_autonomous,
            padding_settings=grid.padding_settings,
        )
        snapshots = [grid.take_snapshot(0.0)]
        try:
            for index, (start, end) in enumerate(zip([problem.start, *times], times, strict=False)):
                elapsed_times = integrator.iterate_intervals(
                    grid.values, start, end - start, max_step, snapshot_interval
                )
                for elapsed in elapsed_times:
                    total_elapsed = start - problem.start + elapsed
                    if total_elapsed - snapshots[-1].elapsed >= snapshot_interval / 2:
                        snapshots.append(grid.take_snapshot(total_elapsed))
                values[index] = grid.values[grid.interior]
                _check_growth(problem, values[index], end)
        except SolverError:
            # The cause can be inflow that starts late, through a side with no padding. Retry only then.
            is_unpadded = padding.widths == 0
            if not (padding.grow(snapshots) and padding.widths[is_unpadded].any()):
                raise
        else:
            if not padding.grow(snapshots):
                return values, integrator.step_count


def _check_growth(problem: HamiltonJacobi, values: Array, time: float) -> None:
    """Raise `SolverError` if u has blown up, as inflow can cause by amplifying extrapolation errors."""
    peak = np.abs(values).max()
    initial_peak = np.abs(problem.initial).max()
    has_open_side = any("extrapolated" in axis.sides for axis in problem.axes)
    has_grown = 0 < _MAX_GROWTH_FACTOR * initial_peak < peak
    if has_open_side and has_grown and _MAX_DYNAMIC_RANGE * np.abs(values).min() < peak:
        raise SolverError(
            f"u blows up: by t = {time:g} it has grown from {initial_peak:.3g} to {peak:.3g}. "
            "Stop earlier, or make the side where the flow enters reflecting, exploding or Dirichlet"
        )
