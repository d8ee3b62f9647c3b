"""The work before the first run: probing the problem for events, and choosing a `Diffusion`'s substeps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bsde._support.threads import run_in_thread
from bsde.equation import CheckedEquation
from bsde.errors import ConvergenceError
from bsde.events.rare_events import TailSampling, plan_tail_sampling
from bsde.events.time_events import find_time_events
from bsde.events.time_signals import (
    MAX_STATE_COUNT,
    SAMPLING_STEP_COUNT,
    build_signals,
    select_states,
    simulate_states,
)
from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState
from bsde.forward.simulated import Simulated
from bsde.method import SchemeSettings
from bsde.planning.accuracy import AccuracyTarget, RunResult
from bsde.planning.budget import WorkBudget
from bsde.planning.grids import GridBuilder
from bsde.planning.planner import RunPlanner
from bsde.problem import Problem
from bsde.typing import Array

PROBE_SEED = 0  # so that the detected events do not depend on the seed of the solve


class SizeRequest(NamedTuple):
    """The arguments of `solve` that set the size of a run. The solver chooses those that are None."""

    tolerance: float | None
    step_count: int | None
    path_count: int | None
    grid_shape: str | None
    times: Array | None

    @property
    def fixed_step_count(self) -> int | None:
        """The number of steps before any are added for events, if the request fixes it."""
        return self.step_count if self.times is None else len(self.times) - 1

    def build_times(self, grids: GridBuilder) -> Array | None:
        """Build the grid, if the request fixes it."""
        if self.times is not None:
            return grids.complete_times(self.times)
        if self.step_count is not None:
            return grids.build_times(self.grid_shape or "uniform", self.step_count)
        return None


def plan_and_run(
    problem: Problem, scheme: SchemeSettings, request: SizeRequest, rng: np.random.Generator
) -> RunResult:
    """Probe the problem, make the runs that the `request` needs, and return the result of the last."""
    step_count = request.fixed_step_count
    if step_count is not None and request.path_count is not None:  # reject a job before any probe
        budget = WorkBudget.from_problem(problem)
        budget.require_memory(
            step_count, budget.choose_training_path_count(step_count, request.path_count, is_automatic=False)
        )
        budget.require_work_limit(step_count, request.path_count)
    planner = run_in_thread(lambda: _create_planner(problem, scheme, request, rng))
    times = request.build_times(planner.grids)
    return planner.run_on_adaptive_grid(request.grid_shape) if times is None else planner.run_on_grid(times)


def _create_planner(
    problem: Problem, scheme: SchemeSettings, request: SizeRequest, rng: np.random.Generator
) -> RunPlanner:
    forward = problem.forward
    training_states = None
    tails = TailSampling()
    if isinstance(forward, Simulated):
        grids, training_states = _probe_simulated_process(problem, forward, request, rng)
        problem = grids.problem
    else:
        grids = _probe_markov_process(problem, forward, request)
        if isinstance(forward, Diffusion):
            forward = forward.choose_substep(problem.horizon, grids.problem.event_times, rng)
        problem = replace(grids.problem, forward=forward)
        if scheme.method.correction:
            equation = CheckedEquation.from_markov_problem(problem)
            probe_rng = np.random.default_rng(PROBE_SEED)
            tails = plan_tail_sampling(equation, forward, probe_rng, is_enabled=scheme.method.steering)
    return RunPlanner(
        problem=problem,
        scheme=scheme,
        budget=WorkBudget.from_problem(problem),
        accuracy=AccuracyTarget(request.tolerance, scheme.is_extrapolated),
        path_count=request.path_count,
        rng=rng,
        grids=grids,
        tails=tails,
        training_states=training_states,
    )


def _probe_markov_process(problem: Problem, forward: MarkovProcess, request: SizeRequest) -> GridBuilder:
    def draw_states(rng: np.random.Generator, *, has_tails: bool) -> list[PathState]:
        return simulate_states(forward, problem.horizon, rng, has_tails=has_tails)

    return _probe_time_events(problem, draw_states, request.step_count)


def _probe_simulated_process(
    problem: Problem, forward: Simulated, request: SizeRequest, rng: np.random.Generator
) -> tuple[GridBuilder, list[PathState] | None]:
    """Return the grid builder, and the probed paths if they can also be the training paths."""
    unprobed_grids = GridBuilder(problem)
    if not forward.detect_events:
        return unprobed_grids, None
    times = request.build_times(unprobed_grids)
    if times is None:
        sampling_times = unprobed_grids.build_times("uniform", SAMPLING_STEP_COUNT)
        states = forward.sample_states(sampling_times, MAX_STATE_COUNT, rng)
    else:
        states = forward.sample_states(times, request.path_count or MAX_STATE_COUNT, rng)
    grids = _probe_time_events(problem, lambda *_, **__: states, request.step_count)
    if times is None:
        return grids, None

    assert grids.events is not None
    if _is_step_lookup(problem, grids.events.jump_times, times):
        grids = unprobed_grids
    is_grid_unchanged = np.array_equal(times, np.asarray(request.build_times(grids)))
    if not is_grid_unchanged and request.times is not None:
        raise ConvergenceError(
            "the driver or the obstacle has an event in time that grid does not resolve, and a Simulated "
            "process may be defined only on that grid. Give steps instead of grid, give Problem the "
            "breakpoints, or give Simulated detect_events=False"
        )
    is_reusable = is_grid_unchanged and request.path_count is not None
    return grids, states if is_reusable else None


def _probe_time_events(
    problem: Problem, draw_states: Callable[..., list[PathState]], step_count: int | None
) -> GridBuilder:
    """Find the events in time at states from `draw_states(rng, has_tails=...)`, and return a grid builder.

    States in the tails are tried first. Ordinary ones are used if the problem's functions fail there.
    """
    rng = np.random.default_rng(PROBE_SEED)
    signals = {}
    for has_tails in (True, False):
        with suppress(Exception):  # if a function also fails on the real paths, the solve reports it
            states = draw_states(rng, has_tails=has_tails)
            if states[-1].t == problem.horizon or not has_tails:
                signals = build_signals(problem, select_states(states), rng, has_tails=has_tails)
                break
    events = find_time_events(problem, signals, step_count)
    return GridBuilder(replace(problem, breakpoints=[*problem.breakpoints, *events.jump_times]), events)


def _is_step_lookup(problem: Problem, jump_times: tuple[float, ...], times: Array) -> bool:
    """Return whether the jumps come from a table with one entry for each of the `times`.

    Such a table jumps at the grid times if its index is truncated, and at the midpoints if it is rounded.
    """
    midpoints = (times[1:] + times[:-1]) / 2
    return len(jump_times) > len(midpoints) / 2 and any(
        all(problem.is_near(t, boundaries) for t in jump_times) for boundaries in (times, midpoints)
    )
