"""Verifying that a saved solution is loaded with the problem that it solves.

Functions cannot be saved, so a solution stores the values of its problem's functions at a few points.
"""

from dataclasses import dataclass, replace

import numpy as np

from bsde.equation import CheckedEquation
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState
from bsde.problem import Problem
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

# Relative to a function's largest value, and loose enough for single precision on another machine.
RELATIVE_TOLERANCE = 1e-5
PROBE_STEP_FRACTION = 2**-12  # of the horizon: shorter than any initial substep of a `Diffusion`

type DriverArguments = tuple[PathState, Array, Array]  # the state, y and z


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The values of a problem's functions at a few points.

    Attributes:
        points: A few paths at each of up to three times. The last time is the horizon.
        function_values: The values there, by the name of the function. The names are part of the file format.
    """

    points: tuple[DriverArguments, ...]
    function_values: dict[str, Array]

    @classmethod
    def from_fit(cls, fit: SweepFit) -> Fingerprint:
        """Return the fingerprint of the problem that `fit` solves, at its sample states."""
        sample_values = map(fit.evaluate, fit.sample_states)
        points = tuple((values.state, values.continuation_value, values.z) for values in sample_values)
        return cls(points, _evaluate_functions(fit.equation, points))

    def require_match(self, equation: CheckedEquation) -> None:
        """Raise `ValueError` unless `equation` has the same structure and function values."""
        self._require_same_structure(equation.problem)
        self._require_same_exercise_times(equation.problem)
        try:
            with np.errstate(all="ignore"):
                function_values = _evaluate_functions(equation, self.points)
        except (ValueError, TypeError, IndexError) as error:
            raise _build_mismatch_error(f"its functions fail at the saved points ({error})") from error
        unmatched_names = function_values.keys() ^ self.function_values.keys()
        if unmatched_names:
            raise _build_mismatch_error(f"only one of them has a function for {min(unmatched_names)}")
        for name, saved_values in self.function_values.items():
            max_difference = np.abs(function_values[name] - saved_values).max()
            if max_difference > RELATIVE_TOLERANCE * np.abs(saved_values).max():
                raise _build_mismatch_error(f"its {name} differs")

    def _require_same_structure(self, problem: Problem) -> None:
        final_state, _, z = self.points[-1]
        forward = problem.markov_process
        saved_dimension = final_state.x.shape[1]
        saved_process = "a diffusion" if "x0" in self.function_values else "simulated"
        # The dimension of a `Simulated` process is unknown unless it is run.
        dimension = saved_dimension if forward is None else len(forward.x0)
        comparisons = [
            ("forward process", "simulated" if forward is None else "a diffusion", saved_process),
            ("dimension", dimension, saved_dimension),
            ("number of noises", problem.forward.noises, z.shape[-1]),
            ("horizon", f"{problem.horizon:.8g}", f"{final_state.t:.8g}"),
        ]
        for name, value, saved_value in comparisons:
            if value != saved_value:
                raise _build_mismatch_error(f"its {name} is {value}, and the saved one's is {saved_value}")

    def _require_same_exercise_times(self, problem: Problem) -> None:
        saved_times = self.function_values.get("exercise_times", np.empty(0))
        times = np.array(() if problem.exercise_times is None else problem.exercise_times)
        if times.shape != saved_times.shape or not np.allclose(times, saved_times, atol=0):
            raise _build_mismatch_error(
                f"its exercise_times are {times}, and the saved ones are {saved_times}"
            )


def _evaluate_functions(equation: CheckedEquation, points: tuple[DriverArguments, ...]) -> dict[str, Array]:
    """Return the `Fingerprint.function_values` of `equation` at `points`."""
    problem = equation.problem
    states = [state for state, _, _ in points]
    final_state = states[-1]
    values = {}
    if (forward := problem.markov_process) is not None:
        values["x0"] = forward.x0
        values["drift or volatility"] = _compute_displacements(forward, states[:-1], problem.horizon)
    values["terminal"] = equation.evaluate_terminal(final_state)
    values["driver"] = np.array([equation.evaluate_driver(state, y, z) for state, y, z in points])
    if problem.terminal_gradient is not None:
        values["terminal_gradient"] = np.array(equation.evaluate_terminal_gradient(final_state))
    obstacle_states = states
    if problem.exercise_times is not None:
        values["exercise_times"] = np.array(problem.exercise_times)
        obstacle_states = [replace(final_state, t=t) for t in problem.exercise_times]
    if problem.obstacle is not None:
        values["obstacle"] = np.array([equation.evaluate_active_obstacle(state) for state in obstacle_states])
    return values


def _compute_displacements(forward: MarkovProcess, states: list[PathState], horizon: float) -> Array:
    """Return the change in X over one short step from each state, with a fixed increment of W."""
    h = PROBE_STEP_FRACTION * horizon
    noise = np.cos(np.arange(forward.noises))[None]
    displacements = []
    for state in states:
        dw = np.tile(np.sqrt(h) * noise, (len(state), 1))
        displacements.append(forward.advance(state, h, dw, lambda: noise) - state.x)
    return np.array(displacements)


def _build_mismatch_error(reason: str) -> ValueError:
    return ValueError(f"this is not the problem that the solution was saved for: {reason}")
