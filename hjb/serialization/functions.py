"""Placeholders for the user's functions, which a file cannot hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hjb.expectations.payoffs import Payoff
from hjb.models.scalar import Piecewise
from hjb.solvers.problem import FilterProblem
from hjb.solvers.regimes.indicator import Regime
from hjb.typing import Array
from hjb.validation import set_frozen_fields


@dataclass(frozen=True, eq=False)
class UnsavedFunction:
    """A function that a file omits. `load_argument` is the argument of `load` that restores it."""

    load_argument: str

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"this needs a function, which is not saved: pass it, as in hjb.load(path, {self.load_argument})"
        )


@dataclass(frozen=True, init=False)
class SampledCoefficient(Piecewise):
    """A function of time as the filter sampled it. It is unknown after the time `end`."""

    end: float

    def __init__(self, starts: ArrayLike, values: ArrayLike, end: float) -> None:
        super().__init__(starts, values)
        set_frozen_fields(self, end=end)

    def __call__(self, t: ArrayLike) -> Array:
        if np.any(np.asarray(t) > self.end):
            raise ValueError(
                f"a coefficient was saved as sampled up to t = {self.end:g}, but is needed later: "
                "solve again with the function itself"
            )
        return super().__call__(t)


def omit_function(value: Any, load_argument: str) -> Any:
    """Return a placeholder if `value` is a user's function. Built-in payoffs and other data are kept."""
    if not callable(value) or isinstance(value, Payoff | Regime | UnsavedFunction):
        return value
    return UnsavedFunction(load_argument)


def restore_function(saved_value: Any, function: Callable[..., Any] | None) -> Any:
    """Return `function` if it was given and `saved_value` is a placeholder, and otherwise `saved_value`."""
    if function is not None and isinstance(saved_value, UnsavedFunction):
        return function
    return saved_value


def omit_problem_functions(problem: FilterProblem, times: Array | None = None) -> FilterProblem:
    """Return `problem` with placeholders for its cost functions, and with its coefficients sampled."""
    penalty = replace(
        problem.penalty,
        running=omit_function(problem.penalty.running, "running=γ"),
        initial=omit_function(problem.penalty.initial, "initial=κ₀"),
    )
    return replace(problem, model=sample_coefficients(problem.model, problem.data, times), penalty=penalty)


def sample_coefficients(model: Any, data: Any, times: Array | None = None) -> Any:
    """Return `model` with each function of time replaced by the constants that the filter uses for it.

    The constants change at the times of `data`, at `times`, and wherever the filter subdivides a step.
    """
    if not model.function_names:
        return model
    required_nodes = data.t if times is None else np.union1d(data.t, times)
    discretized = model.discretize_coefficients(required_nodes, data.path_noise_variance)
    time_nodes = discretized.time_nodes
    coefficients = {}
    for name in model.function_names:
        values = model.sample_coefficient(name, time_nodes)
        # A sample uses c at its own time. Every other coefficient acts over an interval.
        if name != "c" or data.is_continuous:
            values[:-1] = getattr(discretized, name)
        coefficients[name] = SampledCoefficient(time_nodes, values, float(time_nodes[-1]))
    return replace(model, **coefficients)
