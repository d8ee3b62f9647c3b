"""Following paths forward in time through a fit, one step at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bsde.forward.paths import PathState, compute_path_likelihood
from bsde.scheme.step import PathValues, compute_left_limit, compute_terminal_values
from bsde.scheme.sweep import FittedFunctions
from bsde.typing import Array

# Moves paths to the next grid time. It gets the solution on them, on which importance sampling depends.
type PathStepper = Callable[[PathValues], PathState]


class PathStep(NamedTuple):
    """One time step of M paths, with the fitted solution at both of its ends.

    Attributes:
        start: The values at the start.
        end: The left limit of the values at the end.
        martingale: (M, m) the fitted martingale increment.
        slope: (M, m, k) the conditional covariance of `martingale` with ΔW / h.
        ends_at_event: Whether the step ends at an event time or at the horizon.
    """

    start: PathValues
    end: PathValues
    martingale: Array
    slope: Array
    ends_at_event: bool

    @property
    def h(self) -> float:
        """The length of the step."""
        return self.end.state.t - self.start.state.t


def iterate_path_steps(fit: FittedFunctions, state: PathState, advance: PathStepper) -> Iterator[PathStep]:
    """Yield the steps of paths from `state` to the horizon. Each is simulated only when it is requested."""
    equation = fit.equation
    evaluation = fit.steps[state.step].evaluate(equation, state)
    for next_index in range(state.step + 1, len(fit.steps) + 1):
        start = evaluation.values
        state = advance(start)
        martingale, slope = evaluation.compute_martingale(state.dw)
        if next_index == len(fit.steps):
            end = compute_terminal_values(equation, state, start.z)
            yield PathStep(start, end, martingale, slope, ends_at_event=True)
        else:
            evaluation = fit.steps[next_index].evaluate(equation, state)
            end = compute_left_limit(equation, evaluation.values, start.z)
            yield PathStep(start, end, martingale, slope, ends_at_event=equation.is_event_time(state.t))


def build_replay_stepper(states: Sequence[PathState]) -> PathStepper:
    """Return a stepper that follows the stored paths `states`, which are given at every grid time."""
    return lambda values: states[values.state.step + 1]


def sum_increments(steps: Sequence[PathStep]) -> Array:
    """Return the increment of W (M, k) over consecutive steps."""
    return sum((step.end.state.dw for step in steps[1:]), start=steps[0].end.state.dw)


def multiply_likelihoods(steps: Sequence[PathStep]) -> Array:
    """Return the likelihood ratio (M,) of consecutive steps. It is 1 without importance sampling."""
    return compute_path_likelihood([step.end.state for step in steps])
