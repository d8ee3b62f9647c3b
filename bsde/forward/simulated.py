"""A forward process that the caller simulates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsde._support.validation import validate_callable, validate_count
from bsde.callbacks import validate_callback_result
from bsde.errors import CallbackError
from bsde.forward.paths import PathState
from bsde.typing import Array

# The initial values of a feature may differ by this fraction of its largest magnitude.
_INITIAL_VALUE_TOLERANCE = 1e-9


class Paths(NamedTuple):
    """The result of a `Simulated` process's `simulate`, on N steps and M paths.

    Args:
        x: The features that the solution is regressed on, (N + 1, M, d). `x[0]` must be the same on every
            path. Features may be constant or collinear.
        data: Any further values, (N + 1, M, ...). Its slice at the current time is the last argument of the
            driver, the terminal function and the obstacle.
    """

    x: Array
    data: NDArray[Any] | None = None


class ImportanceSample(NamedTuple):
    """The result of a `Simulated` process's `importance_sampler`, on N steps and M paths.

    Args:
        increments: The increments of W, drawn from the sampling distribution, (N, M, noises).
        likelihoods: The ratio of each increment's Brownian density to its sampling density, given the
            earlier steps, (N, M).
        residual_weights: Positive factors on the residuals of the regressions, (N, M). Each must be known
            at the start of its step.
    """

    increments: Array
    likelihoods: Array
    residual_weights: Array


@dataclass(frozen=True)
class Simulated:
    """A forward process that is defined by a function that simulates its paths.

    Args:
        simulate: A function of the times (N + 1,) and the Brownian increments (N, M, noises) that returns
            `Paths`.
        noises: The dimension of the Brownian motion.
        importance_sampler: A function of the same arguments that returns an `ImportanceSample`. Its
            increments are passed to `simulate` in place of the Brownian ones.
        detect_events: Whether the solver may evaluate the problem's functions between the times of the grid,
            to detect jumps and pulses in time.

    Raises:
        TypeError: If `simulate` or `importance_sampler` is not callable.
        ValueError: If `noises` is not a positive integer.
    """

    simulate: Callable[[Array, Array], Paths]
    noises: int = 1
    importance_sampler: Callable[[Array, Array], ImportanceSample] | None = None
    detect_events: bool = True

    def __post_init__(self) -> None:
        validate_callable("simulate", self.simulate)
        validate_count("noises", self.noises, 1)
        if self.importance_sampler is not None:
            validate_callable("importance_sampler", self.importance_sampler)

    def sample_states(
        self, times: Array, path_count: int, rng: np.random.Generator, event_times: Sequence[float] = ()
    ) -> list[PathState]:
        """Draw paths at `times`, with one call of `simulate`. Only a `Diffusion` uses `event_times`.

        :meta private:
        """
        dw = rng.standard_normal((len(times) - 1, path_count, self.noises))
        dw *= np.sqrt(np.diff(times))[:, None, None]
        # A likelihood ratio belongs to the end of its step, and a residual weight to the start.
        likelihoods: list[Array | None] = [None] * len(times)
        weights: list[Array | None] = [None] * len(times)
        if self.importance_sampler is not None:
            sample = _validate_sample(self.importance_sampler(times.copy(), dw), dw.shape)
            dw = sample.increments
            likelihoods[1:] = sample.likelihoods
            weights[:-1] = sample.residual_weights
        x, data = _validate_paths(self.simulate(times.copy(), dw.copy()), len(times), path_count)
        states = []
        for step, (t, increment) in enumerate(zip(times, [None, *dw], strict=True)):
            step_data = None if data is None else data[step]
            state = PathState(step, float(t), x[step], step_data, increment, likelihoods[step], weights[step])
            finite_x = validate_callback_result("simulate", state.location, state.x, state.x.shape)
            states.append(state.with_x(finite_x))
        initial_x = states[0].x
        if np.any(np.ptp(initial_x, axis=0) > _INITIAL_VALUE_TOLERANCE * np.abs(x).max(axis=(0, 1))):
            raise CallbackError(
                "simulate returned paths with different initial values; x[0] must be the same on every path"
            )
        states[0] = states[0].with_x(np.tile(initial_x[0], (path_count, 1)))
        return states


def _validate_sample(sample: object, increment_shape: tuple[int, ...]) -> ImportanceSample:
    if not isinstance(sample, ImportanceSample):
        raise CallbackError(f"importance_sampler returned {type(sample).__name__}; expected ImportanceSample")

    def validate_field(name: str, shape: tuple[int, ...]) -> Array:
        return validate_callback_result("importance_sampler", f"as {name}", getattr(sample, name), shape)

    validated = ImportanceSample(
        increments=validate_field("increments", increment_shape),
        likelihoods=validate_field("likelihoods", increment_shape[:2]),
        residual_weights=validate_field("residual_weights", increment_shape[:2]),
    )
    if validated.likelihoods.min() < 0 or validated.residual_weights.min() <= 0:
        raise CallbackError("importance_sampler must return likelihoods >= 0 and residual_weights > 0")
    return validated


def _validate_paths(paths: object, time_count: int, path_count: int) -> Paths:
    if not isinstance(paths, Paths):
        raise CallbackError(f"simulate returned {type(paths).__name__}; expected bsde.Paths")
    x = np.asarray(paths.x)
    data = None if paths.data is None else np.asarray(paths.data)
    if x.ndim != 3 or x.shape[:2] != (time_count, path_count) or x.size == 0:
        raise CallbackError(
            f"simulate returned x of shape {x.shape}; expected ({time_count}, {path_count}, d)"
        )
    if data is not None and data.shape[:2] != (time_count, path_count):
        raise CallbackError(
            f"simulate returned data of shape {data.shape}; expected ({time_count}, {path_count}, ...)"
        )
    return Paths(x, data)
