"""κ along simulated future observations, reduced to what the BSDE needs.

There are three nested time grids. Each *step* of the BSDE has a few *pieces*, on which the observed path is
linear. The *time nodes* of the discretised model divide the pieces further where a coefficient changes.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from bsde._support.executors import map_in_order
from hjb.data.observations import ObservedPath
from hjb.numerics.chunking import iterate_chunks
from hjb.recursive.device import require_shared_memory
from hjb.recursive.driver import Driver
from hjb.recursive.observations import ObservationModel, SimulatedObservations, simulate_observations
from hjb.recursive.payoff import RecursivePayoff
from hjb.recursive.time_grid import TimeGridBuilder
from hjb.solvers.equation_factory import create_equation
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import ScalarProblem
from hjb.typing import Array

# A saved `Price` depends on this constant: its file stores the times of the pieces, from which the BSDE's
# times are recovered. Changing it needs a new file format.
_PIECES_PER_STEP = 3
_TIME_TOLERANCE = 1e-9  # as a fraction of the horizon

_MAX_CHUNK_BYTES = 4_000_000  # of grids that one job holds at once
_MIN_CHUNK_COUNT = 8  # so that a small batch also runs in parallel
_CHUNKS_PER_LAUNCH = 16  # about a thousand small grids, which fill a large GPU


class PathSummary(NamedTuple):
    """The quantities that the BSDE needs from κ. The first two axes of each array are time and path.

    Attributes:
        mean: The reference filter's mean q*.
        observed_change: The change in Y since the start.
        extents: The extents of q above and below q* at each of the driver's radii, (time, path, 2, radius).
        payoff_values: The payoff's upper, lower and classical expectation, (time, path, 3).
        is_truncated: Whether the cutoff truncates its upper and its lower expectation, (time, path, 2).
    """

    mean: Array
    observed_change: Array
    extents: Array
    payoff_values: Array
    is_truncated: Array

    @staticmethod
    def concatenate(parts: list[PathSummary], axis: int) -> PathSummary:
        """Join summaries in time (`axis` 0), or join their paths (`axis` 1)."""
        return PathSummary(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))

    def select(self, times: slice = slice(None), paths: slice = slice(None)) -> PathSummary:
        """Return a view of some times and paths."""
        return PathSummary(*(array[times, paths] for array in self))


class PathSimulator:
    """The equation of κ from the start to the horizon, which can be solved along any observations.

    Args:
        problem: The filter problem. The times of its data are the ends of the pieces.
        payoff: The payoff to evaluate on each grid.
        cell_count: The number of cells along each side of a grid.

    Attributes:
        piece_times: The ends of the pieces.
        times: The times of the BSDE.
        node_indices: The index of each of `times` among the time nodes.
        gains: At each of `times`, c divided by the standard deviation of the observation noise.
    """

    def __init__(self, problem: ScalarProblem, payoff: RecursivePayoff, cell_count: int) -> None:
        self.problem = problem
        self.payoff = payoff
        self.cell_count = cell_count
        self.piece_times = problem.data.t
        self.times = self.piece_times[::_PIECES_PER_STEP]
        self.equation = create_equation(problem, self.piece_times)
        self.initial_checkpoint = self.equation.create_initial_checkpoint(cell_count)
        self.driver = Driver(problem.aversion, problem.cutoff, problem.penalty.time_scale)
        time_nodes = self.equation.discretized_model.time_nodes
        self.node_indices = np.searchsorted(time_nodes, self.times)

        model = problem.model
        noise_rate = problem.data.noise_rate
        # At the horizon, c has its limit from the left.
        gain_times = np.minimum(self.times, np.nextafter(self.piece_times[-1], -np.inf))
        self.gains = model.sample_coefficient("c", gain_times) / math.sqrt(noise_rate)
        c = model.sample_coefficient("c", (time_nodes[:-1] + time_nodes[1:]) / 2)
        self.observation_model = ObservationModel(c, float(model.level), noise_rate)

    @classmethod
    def from_step_count(
        cls, problem: ScalarProblem, payoff: RecursivePayoff, step_count: int, cell_count: int
    ) -> PathSimulator:
        """Return a simulator with `step_count` steps over the span of the problem's data."""
        times = TimeGridBuilder(problem).build_times(step_count)
        fractional_steps = np.arange(step_count * _PIECES_PER_STEP + 1) / _PIECES_PER_STEP
        piece_times = np.interp(fractional_steps, np.arange(step_count + 1), times)
        placeholder = ObservedPath(piece_times, np.zeros_like(piece_times), problem.data.noise_rate)
        return cls(replace(problem, data=placeholder), payoff, cell_count)

    @property
    def step_count(self) -> int:
        """The number of steps of the BSDE."""
        return len(self.times) - 1

    def summarize(self, grids: ValueGrids, observed_change: Array, is_final: bool) -> PathSummary:
        """Reduce `grids` to a summary. The arguments are those of `RecursivePayoff.evaluate`."""
        extents = self.equation.compute_mean_deviations(grids, self.driver.max_cost * self.driver.radii**2)
        payoff_values, is_truncated = self.payoff.evaluate(
            grids, observed_change, self.problem.aversion, is_final
        )
        by_grid = (grids.mean, observed_change.ravel(), extents, payoff_values, is_truncated)
        by_path_and_time = (array.reshape(*observed_change.shape, *array.shape[1:]) for array in by_grid)
        return PathSummary(*(array.swapaxes(0, 1) for array in by_path_and_time))

    def summarize_path(self, path: ObservedPath) -> PathSummary:
        """Return the summary along one given path, at those of `times` that it covers."""
        end = path.t[-1]
        times = self.times[self.times <= end + _TIME_TOLERANCE * np.ptp(self.times)].clip(max=end)
        equation = create_equation(replace(self.problem, data=path), times)
        nodes = np.searchsorted(equation.discretized_model.time_nodes, times)
        grids, _ = equation.advance(
            equation.create_initial_checkpoint(self.cell_count), nodes, int(nodes[-1])
        )
        path_changes = np.append(0.0, np.nancumsum(path.slopes * np.diff(path.t)))
        observed_change = np.interp(times, path.t, path_changes)
        return self.summarize(grids, observed_change[None], is_final=len(times) == len(self.times))

    def estimate_resolution(self) -> float:
        """Return the resolution of a price: a bound on its part from events too rare to be sampled."""
        model = self.equation.discretized_model
        return self.payoff.estimate_resolution(
            mean=model.mean[0] + self.observation_model.level,
            deviation=math.sqrt(model.variance.max()),
            path_deviation=math.sqrt(self.observation_model.noise_rate * np.ptp(self.times)),
        )


class PathBatch:
    """Paths that are advanced together: to the horizon at once, or one step at a time if `stepwise`."""

    def __init__(
        self, simulator: PathSimulator, path_count: int, rng: np.random.Generator, stepwise: bool = False
    ) -> None:
        self._simulator = simulator
        self._path_count = path_count
        self._rng = rng
        self._stepwise = stepwise
        self._step = 0
        model = simulator.equation.discretized_model
        self._observations = SimulatedObservations(
            information_input=np.zeros((path_count, len(model.information_input))),
            mean=np.tile(model.mean, (path_count, 1)),
            observed_change=np.zeros((path_count, len(model.mean))),
        )
        self._states = simulator.equation.create_path_states(simulator.initial_checkpoint, path_count)

    def summarize_start(self) -> PathSummary:
        """Return the summary at the start, where all paths are equal."""
        simulator = self._simulator
        grid, _ = simulator.equation.advance(simulator.initial_checkpoint, simulator.node_indices[:1], 0)
        summary = simulator.summarize(grid, np.zeros((1, 1)), is_final=False)
        return PathSummary(*(array.repeat(self._path_count, axis=1) for array in summary))

    def advance(
        self,
        innovations: Array,
        report_progress: Callable[[int], None] = lambda completed_count: None,
        executor: Executor | None = None,
        device: str = "cpu",
    ) -> PathSummary:
        """Take the next steps, and return the summary at the end of each.

        Args:
            innovations: The increments of V, by step and path.
            report_progress: Called with the number of completed paths.
            executor: Where the jobs run. Other processes return only the summary, so the batch cannot be
                advanced further after using one.
            device: "cuda" solves for κ on the GPU, which takes all the steps in one call.
        """
        simulator = self._simulator
        first_step = self._step
        self._step += len(innovations)
        nodes = simulator.node_indices[first_step : self._step + 1]
        simulate_observations(
            simulator.equation.discretized_model,
            simulator.observation_model,
            nodes[0],
            self._sample_bridge(innovations, first_step),
            self._observations,
        )
        chunk_size = self._choose_chunk_size(len(innovations))
        if device == "cuda":
            parts = self._solve_on_gpu(chunk_size, report_progress, executor)
        else:
            parts = self._solve_on_cpu(nodes, chunk_size, report_progress, executor)
        return PathSummary.concatenate(parts, axis=1)

    def _sample_bridge(self, innovations: Array, first_step: int) -> Array:
        """Split each step's increment by a Brownian bridge, into increments by path and node interval.

        A piecewise linear path has less variance than a Brownian one, which would narrow κ by a first-order
        error. The bridge is scaled up to restore exactly the missing variance.
        """
        simulator = self._simulator
        step_count, path_count = innovations.shape
        end_step = first_step + step_count
        piece_times = simulator.piece_times[first_step * _PIECES_PER_STEP : end_step * _PIECES_PER_STEP + 1]
        piece_durations = np.diff(piece_times)
        deviations = np.sqrt(piece_durations / (1 - 1 / _PIECES_PER_STEP)).reshape(step_count, -1)
        noise = self._rng.standard_normal((path_count, step_count, _PIECES_PER_STEP)) * deviations
        increments = innovations.T[..., None] / _PIECES_PER_STEP + noise - noise.mean(axis=2, keepdims=True)

        nodes = slice(simulator.node_indices[first_step], simulator.node_indices[end_step] + 1)
        time_nodes = simulator.equation.discretized_model.time_nodes[nodes]
        piece_indices = np.searchsorted(piece_times, time_nodes[:-1], side="right") - 1
        fractions = np.diff(time_nodes) / piece_durations[piece_indices]
        return np.ascontiguousarray(increments.reshape(path_count, -1)[:, piece_indices] * fractions)

    def _choose_chunk_size(self, step_count: int) -> int:
        """Return the number of paths in one job."""
        bytes_per_path = step_count * self._simulator.initial_checkpoint.values.nbytes
        return max(min(_MAX_CHUNK_BYTES // bytes_per_path, self._path_count // _MIN_CHUNK_COUNT), 1)

    def _solve_on_cpu(
        self, nodes: Array, chunk_size: int, report_progress: Callable[[int], None], executor: Executor | None
    ) -> list[PathSummary]:
        def report_chunks(chunk_count: int) -> None:
            report_progress(min(chunk_count * chunk_size, self._path_count))

        chunks = (
            _PathChunk(self._states[rows], self._observations.select_paths(rows))
            for rows in iterate_chunks(self._path_count, chunk_size)
        )
        solve_chunk = partial(_solve_chunk, self._simulator, nodes, keep_states=self._stepwise)
        return map_in_order(solve_chunk, chunks, executor, report_chunks)

    def _solve_on_gpu(
        self, chunk_size: int, report_progress: Callable[[int], None], executor: Executor | None
    ) -> list[PathSummary]:
        """Solve for κ from the start to the horizon on the GPU. The summaries are computed on the CPU."""
        from hjb.solvers.moving_grid.cuda.batch import advance_paths_on_gpu

        simulator = self._simulator
        require_shared_memory(simulator.cell_count)
        equation = cast(GridEquation, simulator.equation)  # `require_device` rejects the quadratic method
        nodes = simulator.node_indices[1:]
        parts = []
        for launch_rows in iterate_chunks(self._path_count, chunk_size * _CHUNKS_PER_LAUNCH):
            information_input, mean, observed_change = self._observations.select_paths(launch_rows)
            grids = advance_paths_on_gpu(
                equation, simulator.initial_checkpoint, information_input, mean, nodes
            )
            chunks = (
                _GridChunk(
                    grids.select_times(slice(rows.start * len(nodes), rows.stop * len(nodes))),
                    observed_change[rows, nodes],
                )
                for rows in iterate_chunks(len(mean), chunk_size)
            )
            parts += map_in_order(partial(_summarize_chunk, simulator), chunks, executor)
            report_progress(launch_rows.stop)
        return parts


class _PathChunk(NamedTuple):
    """Views of a batch's arrays for the paths of one job."""

    states: Array
    observations: SimulatedObservations


class _GridChunk(NamedTuple):
    """The grids of some paths at every step, and the observed change there, by path and time."""

    grids: ValueGrids
    observed_change: Array


def _solve_chunk(
    simulator: PathSimulator, nodes: Array, chunk: _PathChunk, *, keep_states: bool
) -> PathSummary:
    """Advance κ from the first of `nodes`, and summarise it at each of the others."""
    information_input, mean, observed_change = chunk.observations
    grids = simulator.equation.advance_paths(
        chunk.states, nodes[0], nodes[1:], information_input, mean, keep_states=keep_states
    )
    is_final = nodes[-1] == simulator.node_indices[-1]
    return simulator.summarize(grids, observed_change[:, nodes[1:]], is_final)


def _summarize_chunk(simulator: PathSimulator, chunk: _GridChunk) -> PathSummary:
    return simulator.summarize(chunk.grids, chunk.observed_change, is_final=True)
