"""Validated access to the functions of a `Problem`, and their finite-difference derivatives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bsde.callbacks import validate_callback_result
from bsde.errors import CallbackError
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_rms
from bsde.problem import MIN_TIME_SEPARATION, Problem
from bsde.typing import Array

FINITE_DIFFERENCE_STEP = 1e-6  # relative to the size of the argument
# The distance from an event time at which a one-sided limit is evaluated, as a fraction of the horizon.
LIMIT_OFFSET = 2 * MIN_TIME_SEPARATION


@dataclass(frozen=True)
class CheckedEquation:
    """The solver's interface to a problem: results are validated, y is always (M, m) and z is (M, m, k).

    Attributes:
        problem: The problem.
        y_shape: The shape of the caller's Y on one path: () for a scalar, or (m,).
    """

    problem: Problem
    y_shape: tuple[int, ...]

    @classmethod
    def from_problem(cls, problem: Problem, state: PathState) -> CheckedEquation:
        """Return the equation, with the shape of Y inferred from the terminal function at `state`."""
        shape = np.shape(problem.terminal(state.x, *state.callback_data))
        path_count = len(state)
        if len(shape) not in (1, 2) or shape[0] != path_count or 0 in shape:
            raise CallbackError(
                f"terminal returned shape {shape} {state.location}; "
                f"expected ({path_count},) or ({path_count}, m)"
            )
        if problem.obstacle is not None and len(shape) == 2:
            raise ValueError(f"an obstacle needs a scalar Y, but terminal returned shape {shape}")
        return cls(problem, shape[1:])

    @classmethod
    def from_markov_problem(cls, problem: Problem) -> CheckedEquation:
        """Return the equation of a problem with a Markov process, without simulating any path."""
        assert problem.markov_process is not None
        # Only the shape of the terminal value is needed, so a few paths suffice.
        return cls.from_problem(problem, problem.markov_process.create_initial_state(3))

    @property
    def markov_process(self) -> MarkovProcess | None:
        """The problem's `markov_process`."""
        return self.problem.markov_process

    @property
    def is_scalar(self) -> bool:
        """Whether the caller's Y has no axis for its components."""
        return not self.y_shape

    @property
    def component_count(self) -> int:
        """The number m of components of Y."""
        return 1 if self.is_scalar else self.y_shape[0]

    def to_caller_shape(self, values: Array) -> Array:
        """Remove the component axis of `values` (M, m, ...) if the caller's Y is a scalar."""
        return values[:, 0] if self.is_scalar else values

    def is_event_time(self, t: float) -> bool:
        """Return whether the grid time `t` is a breakpoint or an exercise time."""
        return t in self._event_times

    def evaluate_terminal(self, state: PathState) -> Array:
        """Return the terminal function (M, m)."""
        return self._validate_result("terminal", state, self.problem.terminal(state.x, *state.callback_data))

    def evaluate_terminal_gradient(self, state: PathState) -> Array | None:
        """Return the gradient of the terminal function (M, m, d), or None if the problem has none."""
        if self.problem.terminal_gradient is None:
            return None
        gradient = self.problem.terminal_gradient(state.x)
        return self._validate_result("terminal_gradient", state, gradient, extra_shape=state.x.shape[1:])

    def evaluate_active_obstacle(self, state: PathState) -> Array | None:
        """Return the obstacle (M, 1), or None if there is none at this time."""
        problem = self.problem
        if problem.obstacle is None:
            return None
        if problem.exercise_times is not None:
            is_exercise_time = problem.is_near(state.t, problem.exercise_times)
            return self._evaluate_obstacle(state) if is_exercise_time else None
        if not self.is_event_time(state.t):
            return self._evaluate_obstacle(state)
        # Stopping is possible on either side of a jump.
        times = np.clip(state.t + self._limit_offset * np.array([-1, 0, 1]), 0, problem.horizon)
        return np.array([self._evaluate_obstacle(replace(state, t=t)) for t in times.tolist()]).max(axis=0)

    def evaluate_driver(self, state: PathState, y: Array, z: Array) -> Array:
        """Return the driver (M, m). At an event time it is a one-sided limit, by default from the right."""
        t = state.t
        if self.is_event_time(t):
            is_left_limit = state.is_left_limit or t == self.problem.horizon
            t += -self._limit_offset if is_left_limit else self._limit_offset
        f = self.problem.driver(
            t, state.x, self.to_caller_shape(y), self.to_caller_shape(z), *state.callback_data
        )
        return self._validate_result("driver", state, f)

    def compute_driver_jacobian(self, state: PathState, y: Array, z: Array, f: Array) -> Array:
        """Return ∂f/∂y (M, m, m) by forward differences, given the driver `f` at (y, z)."""
        columns = []
        for component, unit_vector in enumerate(np.eye(y.shape[1])):
            y_scale = compute_rms(y[:, component]) or compute_rms(f[:, component]) * self.problem.horizon
            step_size = FINITE_DIFFERENCE_STEP * (y_scale or FINITE_DIFFERENCE_STEP)
            columns.append((self.evaluate_driver(state, y + step_size * unit_vector, z) - f) / step_size)
        return np.stack(columns, axis=-1)

    def differentiate_driver_in_z(
        self, state: PathState, y: Array, z: Array, f: Array, direction: Array
    ) -> Array:
        """Return ∂f/∂z · `direction` (M, m) by a forward difference, given the driver `f` at (y, z)."""
        direction_size = compute_rms(direction)
        if direction_size == 0:
            return np.zeros_like(f)
        step_size = FINITE_DIFFERENCE_STEP * (compute_rms(z) / direction_size or FINITE_DIFFERENCE_STEP)
        return (self.evaluate_driver(state, y, z + step_size * direction) - f) / step_size

    @cached_property
    def _event_times(self) -> frozenset[float]:
        return frozenset(self.problem.event_times)

    @property
    def _limit_offset(self) -> float:
        return LIMIT_OFFSET * self.problem.horizon

    def _evaluate_obstacle(self, state: PathState) -> Array:
        assert self.problem.obstacle is not None
        obstacle = self.problem.obstacle(state.t, state.x, *state.callback_data)
        return self._validate_result("obstacle", state, obstacle)

    def _validate_result(
        self, name: str, state: PathState, result: ArrayLike, extra_shape: tuple[int, ...] = ()
    ) -> Array:
        """Validate what the function `name` returned, and give it the shape (M, m, *extra_shape)."""
        expected_shape = (len(state), *self.y_shape, *extra_shape)
        array = validate_callback_result(name, state.location, result, expected_shape)
        return array[:, None] if self.is_scalar else array
