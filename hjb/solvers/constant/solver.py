"""The entry point: divide the output times into segments, and prepare each one to meet the tolerance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hjb.errors import UnsupportedError
from hjb.filtering.likelihood import ObservationSteps
from hjb.filtering.riccati import DiscretizedModel
from hjb.models.costs import ConstantCost
from hjb.models.scalar import Model
from hjb.numerics.progress import show_progress
from hjb.solvers.constant.error_control import MAX_EXACT_STEP_COUNT, refine_segment, select_even_rows
from hjb.solvers.constant.history import ConstantHistory, ConstantSegment
from hjb.solvers.constant.parameter_space import GAIN
from hjb.solvers.constant.sampling import find_modes
from hjb.solvers.constant.schema import CONSTANT_SCHEMAS
from hjb.solvers.constant.search_region import build_mode_starts, build_search_region
from hjb.solvers.problem import ScalarProblem
from hjb.solvers.protocol import Capability, Solver
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.typing import Array

_MODE_MARGIN = 8.0  # a minimum that costs this much more than the cutoff may enter the set at a nearby time


def solve_constant(
    problem: ScalarProblem, times: Array, statistics: Sequence[Statistic] = (), progress: bool = False
) -> SolverOutput:
    """Solve a problem whose running cost is a `ConstantCost`, and compute `statistics` at `times`."""
    _check_supported(problem)
    discretized = problem.model.discretize(problem.data, times, problem.until)
    steps, step_times = _extract_steps(problem, discretized)
    # Each time is a forecast from the end of the last step that has data.
    observed_counts = np.append(0, np.flatnonzero(~np.isnan(steps.values)) + 1)
    step_counts = observed_counts[np.searchsorted(step_times[observed_counts], times, side="right") - 1]
    forecast_durations = times - step_times[step_counts]
    nodes = np.searchsorted(discretized.time_nodes, times)
    # Times share a segment if their step counts lie between the same two powers of two.
    octaves = np.ceil(np.log2(np.maximum(step_counts / MAX_EXACT_STEP_COUNT, 1)))

    segments: list[ConstantSegment] = []
    max_error = 0.0
    with show_progress(progress, "constant parameters", len(times)) as report:
        for octave in np.unique(octaves)[::-1]:  # backwards, so that an exception names the last failing time
            rows = np.flatnonzero(octaves == octave)
            step_count = int(step_counts[rows[-1]])
            space, region = build_search_region(
                problem, steps, step_count, float(forecast_durations[rows].max())
            )
            segment = ConstantSegment(
                space=space,
                region=region,
                times=times[rows],
                step_counts=step_counts[rows],
                forecast_durations=forecast_durations[rows],
                mean=discretized.mean[nodes[rows]] + problem.model.level,
                variance=discretized.variance[nodes[rows]],
                mode_rows=select_even_rows(len(rows), _count_mode_searches(step_count)),
                modes=np.empty(0),
            )
            segment, error = refine_segment(
                _add_modes(segment, steps), steps, problem.aversion, problem.settings.effective_tolerance
            )
            segments.insert(0, segment)
            max_error = max(max_error, error)
            report(len(times) - int(rows[0]))
    return SolverOutput.from_history(
        problem, times, ConstantHistory(steps, tuple(segments)), max_error, statistics
    )


def _check_supported(problem: ScalarProblem) -> None:
    """Raise `UnsupportedError` for a model or data that this solver cannot combine with a `ConstantCost`."""
    model: Any = problem.model  # typed `Any`: the first check ensures that its coefficients are numbers
    cost = problem.penalty.get_running_cost(ConstantCost)
    if model.time_varying_names:
        raise UnsupportedError(
            f"a model whose {model.time_varying_names[0]} varies in time is not supported together with a "
            "ConstantCost"
        )
    if problem.data.is_continuous and math.isfinite(cost.noise_weight):
        raise UnsupportedError(
            "ConstantCost(noise_weight=…) needs samples. A continuous path's quadratic variation gives its "
            "noise variance exactly, and no other variance has a likelihood"
        )
    if model.c == 0:
        raise UnsupportedError(
            "c = 0 is not supported together with a ConstantCost: mark the observations as missing instead"
        )
    max_c_offset = cost.compute_max_offsets(problem.cutoff)[GAIN]
    if not problem.penalty.learning and max_c_offset >= abs(model.c):
        raise UnsupportedError(
            "a ConstantCost that lets c reach 0 within the cutoff is not supported: "
            f"raise c_weight above {cost.c_weight * (max_c_offset / model.c) ** 2:.4g}"
        )


def _extract_steps(problem: ScalarProblem, discretized: DiscretizedModel) -> tuple[ObservationSteps, Array]:
    """Return the data in standard deviations of the noise, and the time after each count of steps from 0."""
    gain = cast(float, problem.model.c) / math.sqrt(problem.data.known_noise_variance)
    time_nodes = discretized.time_nodes
    if problem.data.is_continuous:
        slopes = np.where(discretized.information > 0, discretized.information_input / gain, np.nan)
        return ObservationSteps(np.diff(time_nodes), slopes, is_averaged=True), time_nodes
    is_observed = discretized.observation_information > 0
    step_times = np.append(time_nodes[0], time_nodes[is_observed])
    values = discretized.observation_input[is_observed] / gain
    return ObservationSteps(np.diff(step_times), values, is_averaged=False), step_times


def _count_mode_searches(step_count: int) -> int:
    """Return how many of a segment's times get a global search. With few data, the modes move quickly."""
    if step_count <= MAX_EXACT_STEP_COUNT:
        return 2 * MAX_EXACT_STEP_COUNT
    return 5 if step_count <= 8 * MAX_EXACT_STEP_COUNT else 3


def _add_modes(segment: ConstantSegment, steps: ObservationSteps) -> ConstantSegment:
    """Return the segment with the cost's local minima at its `mode_rows`."""
    starts = np.tile(build_mode_starts(segment.space, segment.region), (len(segment.mode_rows), 1, 1))
    search = segment.create_search(steps, segment.mode_rows)
    return replace(segment, modes=find_modes(search, segment.region, starts, _MODE_MARGIN))


CONSTANT_SOLVER = Solver(
    name=Capability.CONSTANT_COST.description,
    model_type=Model,
    selected_by=Capability.CONSTANT_COST,
    capabilities=Capability.CONSTANT_COST
    | Capability.LEARNING
    | Capability.FORECAST
    | Capability.KAPPA_TABLE,
    solve=solve_constant,
    schemas=CONSTANT_SCHEMAS,
)
