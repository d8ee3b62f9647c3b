"""Signals: the problem's functions at S fixed states, as functions of time alone."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bsde._support.threads import raise_if_cancelled
from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_rms
from bsde.problem import Problem
from bsde.typing import Array

# Maps a time to one number for each state. The number is NaN where the function is undefined.
type Signal = Callable[[float], Array]

STATE_VALUE_COUNT = 2**12  # coordinates of all the states together, within the limits on S below
MIN_STATE_COUNT = 16
MAX_STATE_COUNT = 192
SAMPLING_STEP_COUNT = 16
TAIL_SCALES = (1, 2, 3)  # factors on the standard deviation of W, each for a third of the states
EXTREME_STATE_STRIDE = 12  # one state in this many gets an extreme y and z
MIN_OUTPUT_SCALE = 1e-250  # dividing by a smaller one could overflow at other times, and hide their events
# An obstacle is clipped at this multiple of minus its maximum. A lower value, such as −1e9, only prevents
# stopping.
OBSTACLE_DEPTH = 100


def simulate_states(
    forward: MarkovProcess, horizon: float, rng: np.random.Generator, *, has_tails: bool
) -> list[PathState]:
    """Simulate a few paths with no error control, up to the horizon or to the first step that fails.

    With `has_tails`, most paths get a random drift into the tails, because an event may occur only there.
    """
    path_count = _count_states(len(forward.x0))
    scales = np.resize(TAIL_SCALES if has_tails else 1, path_count)
    drifts = np.sqrt((scales**2 - 1) / horizon)[:, None] * rng.standard_normal((path_count, forward.noises))
    states = [forward.create_initial_state(path_count)]
    with suppress(Exception):
        for t in np.linspace(0, horizon, SAMPLING_STEP_COUNT + 1)[1:]:
            states.append(forward.sample_step(states[-1], t, rng, drifts))
    return states


def select_states(states: list[PathState]) -> PathState:
    """Select one point from each of S paths, at times that cover the last three quarters of `states`."""
    state_count = min(_count_states(states[0].x.shape[1]), len(states[0]))
    time_indices = np.linspace(len(states) - 1, len(states) // 4, state_count).round().astype(int)
    points = [states[time_index][path : path + 1] for path, time_index in enumerate(time_indices)]
    data = None if points[0].data is None else np.concatenate([point.data for point in points])
    return PathState(step=0, t=0.0, x=np.concatenate([point.x for point in points]), data=data)


def _count_states(dimension: int) -> int:
    return int(np.clip(STATE_VALUE_COUNT // dimension, MIN_STATE_COUNT, MAX_STATE_COUNT))


def build_signals(
    problem: Problem, state: PathState, rng: np.random.Generator, *, has_tails: bool
) -> dict[str, Signal]:
    """Build a signal at the points of `state` for each function that takes a time, keyed by its name.

    With `has_tails`, y and z range over several orders of magnitude. Otherwise y is near the terminal value.
    An exception that a function raises at the horizon propagates.
    """
    x = state.x
    data = state.callback_data
    y, z = _draw_driver_arguments(problem, state, rng, has_tails=has_tails)
    functions: dict[str, Callable[[float], object]] = {"driver": lambda t: problem.driver(t, x, y, z, *data)}
    obstacle = problem.obstacle
    if obstacle is not None and problem.exercise_times is None:
        functions["obstacle"] = lambda t: obstacle(t, x, *data)
    forward = problem.forward
    if isinstance(forward, Diffusion):
        functions["drift"] = lambda t: forward.drift(t, x)
        functions["diffusion"] = lambda t: forward.diffusion(t, x)

    signals = {}
    for name, function in functions.items():
        value = np.asarray(function(float(problem.horizon)))
        # The solve itself reports a malformed value, with its time step.
        if value.dtype.kind in "biuf" and value.shape[:1] == (len(x),):
            signals[name] = _project_function(function, value.reshape(len(x), -1), rng)
    return signals


def clip_obstacle(signal: Signal, values: Array) -> tuple[Signal, Array]:
    """Clip an obstacle's signal and its `values` from below, so that no huge value hides a jump."""
    min_value = -OBSTACLE_DEPTH * np.nan_to_num(values).max()
    if min_value >= 0:
        return signal, values
    return lambda t: np.maximum(signal(t), min_value), np.maximum(values, min_value)


def _draw_driver_arguments(
    problem: Problem, state: PathState, rng: np.random.Generator, *, has_tails: bool
) -> tuple[Array, Array]:
    """Draw y and z in the caller's shapes. They are nonzero, or a jump in their coefficients is missed."""
    terminal = np.nan_to_num(np.asarray(problem.terminal(state.x, *state.callback_data), dtype=float))
    y_scale = float(np.median(np.abs(terminal))) or compute_rms(terminal) or 1.0
    offsets = y_scale * rng.uniform(0.01, 0.1, terminal.shape)
    if has_tails:
        # Scale the offsets by 1 to 10^2.5, and those of the extreme states by 10^2.5 to 10^5.
        exponents = rng.uniform(0, 2.5, terminal.shape)
        extreme_rows = slice(None, None, EXTREME_STATE_STRIDE)
        exponents[extreme_rows] = rng.uniform(2.5, 5, terminal[extreme_rows].shape)
        offsets *= rng.choice([-1, 1], terminal.shape) * 10**exponents
    noise_count = problem.forward.noises
    z_scales = 10 * offsets[..., None] / np.sqrt(problem.horizon * noise_count)
    return terminal + offsets, z_scales * rng.standard_normal((*terminal.shape, noise_count))


def _project_function(function: Callable[[float], object], sample: Array, rng: np.random.Generator) -> Signal:
    """Return the signal that is a random linear combination of the function's outputs at each state.

    `sample` (S, output count) is one value of the function. It scales the outputs to remove their units.
    """
    scales = np.abs(np.nan_to_num(sample.astype(float))).max(axis=0)
    weights = rng.uniform(0.5, 1.5, len(scales)) / np.where(scales > MIN_OUTPUT_SCALE, scales, 1)

    def evaluate_signal(t: float) -> Array:
        raise_if_cancelled()
        try:
            return np.asarray(function(t)).reshape(sample.shape).dot(weights)
        except Exception:  # the function may be defined only at the times of the caller's grid
            return np.full(len(sample), np.nan)

    return evaluate_signal
