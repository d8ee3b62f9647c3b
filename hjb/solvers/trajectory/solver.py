"""The direct method: bounds and κ by trajectory optimisation alone, for scalar and vector models.

A solve only runs the reference filter. The optimisation happens when a family is queried, since it
depends on φ. The hybrid solver uses the same families, guided by a coarse grid.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hjb.expectations.family import Family
from hjb.models.scalar import Model
from hjb.models.vector import VectorModel
from hjb.numerics.progress import show_progress
from hjb.solvers.equation_factory import discretize_problem, lower_default_cutoff
from hjb.solvers.history import LOCAL_DESCRIPTION, SegmentedHistory
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.problem import FilterProblem, ScalarProblem
from hjb.solvers.protocol import SCALAR_CAPABILITIES, Capability, Solver
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.solvers.trajectory.control_problem import ProblemFactory
from hjb.solvers.trajectory.family import TrajectoryFamily
from hjb.solvers.trajectory.scalar import ScalarProblemFactory
from hjb.solvers.trajectory.vector import VectorProblemFactory
from hjb.typing import Array

# Output times in one family. A minimax search holds the time meshes of all of them in memory.
TRAJECTORY_BLOCK_LENGTH = 64


def _create_scalar_factory(problem: ScalarProblem, times: Array) -> ProblemFactory:
    discretized_model = discretize_problem(problem, times)
    return ScalarProblemFactory(
        problem.model, problem.penalty, problem.data, discretized_model, times, problem.until
    )


def _create_vector_factory(problem: FilterProblem[VectorModel], times: Array) -> ProblemFactory:
    discretized_model = problem.model.discretize(problem.data, times, problem.until)
    return VectorProblemFactory(problem.model, problem.penalty, discretized_model, times)


_FACTORY_CONSTRUCTORS: dict[type, Callable[[FilterProblem, Array], ProblemFactory]] = {
    Model: _create_scalar_factory,
    VectorModel: _create_vector_factory,
}


@dataclass(frozen=True, eq=False)
class TrajectorySource:
    """Creates the trajectory families of `problem` at `times`. Nothing is computed until one is needed."""

    problem: FilterProblem
    times: Array

    @cached_property
    def _factory(self) -> ProblemFactory:
        base_types = type(self.problem.model).__mro__
        model_type = next(base_type for base_type in base_types if base_type in _FACTORY_CONSTRUCTORS)
        return _FACTORY_CONSTRUCTORS[model_type](self.problem, self.times)

    def get_factory(self) -> ProblemFactory:
        """Return the factory of control problems, which is built on first use."""
        return self._factory

    def create_family(
        self, rows: Array, guide: GridFamily | None = None, tolerance: float | None = None
    ) -> TrajectoryFamily:
        """Return the family at `times[rows]`.

        Args:
            rows: Indices into `times`.
            guide: A coarse solution at the same times, which shows the competing local optima.
            tolerance: Overrides the problem's tolerance.
        """
        return TrajectoryFamily(
            self.get_factory,
            rows,
            guide.mean if guide else self._factory.mean[rows],
            guide.variance if guide else self._factory.variance[rows],
            self.problem.cutoff,
            tolerance or self.problem.settings.effective_tolerance,
            self.problem.penalty.k,
            guide,
        )


def create_trajectory_family(
    problem: FilterProblem,
    time: float,
    guide: GridFamily | None = None,
    tolerance: float | None = None,
    *,
    is_thorough: bool = False,
) -> TrajectoryFamily:
    """Return the family at a single time.

    `is_thorough` adds random starts to every search. The other options are those of `create_family`.
    """
    family = TrajectorySource(problem, np.array([time])).create_family(np.zeros(1, int), guide, tolerance)
    return replace(family, is_thorough=is_thorough)


class DirectHistory(SegmentedHistory):
    """A history that holds only the reference filter. It has one segment."""

    description = LOCAL_DESCRIPTION

    def __init__(self, source: TrajectorySource, progress: bool = False) -> None:
        self.mean = source.get_factory().mean
        self.variance = source.get_factory().variance
        self._source = source
        self._progress = progress

    @property
    def is_local(self) -> bool:
        return True

    @property
    def segment_lengths(self) -> Sequence[int]:
        return [len(self.mean)]

    def get_block_length(self, segment_index: int) -> int:
        return TRAJECTORY_BLOCK_LENGTH

    def create_family(self, segment_index: int, rows: Array) -> TrajectoryFamily:
        return self._source.create_family(rows)

    def iterate_blocks(self) -> Iterator[tuple[slice, Family]]:
        # The consumer of each block does the optimisation, so this is where progress is made.
        with show_progress(self._progress, "optimising", len(self.mean)) as report:
            for block, family in super().iterate_blocks():
                yield block, family
                report(block.stop)

    def to_stored(self) -> StoredDirectHistory:
        return StoredDirectHistory()


@dataclass(frozen=True)
class StoredDirectHistory:
    """The saved form of a `DirectHistory`. It is empty, because the problem determines the history."""

    def restore(self, problem: FilterProblem, times: Array) -> DirectHistory:
        return DirectHistory(TrajectorySource(problem, times))


def solve_direct(
    problem: FilterProblem, times: Array, statistics: Sequence[Statistic], progress: bool
) -> SolverOutput:
    """Run the reference filter, and optimise `statistics`. The error is not estimated."""
    history = DirectHistory(TrajectorySource(problem, times), progress)
    return SolverOutput.from_history(problem, times, history, math.nan, statistics)


DIRECT_SOLVER = Solver(
    name=Capability.DIRECT_METHOD.description,
    model_type=Model,
    selected_by=Capability.DIRECT_METHOD,
    capabilities=(
        SCALAR_CAPABILITIES
        | Capability.DIRECT_METHOD
        | Capability.CALLABLE_RUNNING_COST
        | Capability.UNCERTAIN_C
    ),
    solve=solve_direct,
    prepare=lower_default_cutoff,
    restore_family=create_trajectory_family,
)
VECTOR_SOLVER = Solver(
    name="an hjb.VectorModel",
    model_type=VectorModel,
    capabilities=Capability.DIRECT_METHOD | Capability.FORECAST | Capability.WORST_CASE | Capability.VIEW,
    solve=solve_direct,
    restore_family=create_trajectory_family,
)
