"""The validated arguments of `recursive_expectation`."""

from concurrent.futures import Executor
from dataclasses import dataclass

from hjb.interface.state import State
from hjb.recursive.payoff import RecursivePayoff
from hjb.solvers.problem import ScalarProblem


@dataclass(frozen=True, eq=False)
class PriceRequest:
    """The arguments that determine a price.

    Attributes:
        problem: The filter problem from the start to the horizon. Its data give only those two times and the
            noise rate of the future observations.
        start: The state after past data, or None to start from the model's prior.
        payoff: The function that is paid, and when.
        steps: The number of time steps, or None to choose it automatically.
        paths: The number of simulated paths, or None to choose it automatically.
        seed: The seed of the simulated paths.
    """

    problem: ScalarProblem
    start: State | None
    payoff: RecursivePayoff
    steps: int | None
    paths: int | None
    seed: int


@dataclass(frozen=True)
class ExecutionOptions:
    """The arguments that say where the work runs, and whether it shows a progress bar."""

    executor: Executor | None = None
    device: str = "cpu"
    progress: bool = False
