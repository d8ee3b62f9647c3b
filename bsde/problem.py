"""The statement of a BSDE."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.validation import (
    set_frozen_fields,
    validate_callable,
    validate_finite_array,
    validate_instance,
    validate_positive,
)
from bsde.forward.markov import MarkovProcess
from bsde.forward.simulated import Simulated
from bsde.typing import Array

MIN_TIME_SEPARATION = 1e-7  # as a fraction of the horizon: closer event times are merged


@dataclass(frozen=True)
class Problem:
    """The BSDE −dY = driver(t, X, Y, Z) dt − Z dW on [0, horizon], with Y = terminal(X) at the horizon.

    X has d coordinates and W has k. Y is a scalar, or a vector with m components. Each function acts on M
    paths at once, so `x` is (M, d). It may be called from several threads, and must not modify its arguments.
    If a `Simulated` process returns `data`, that is a further, last argument of `driver`, `terminal` and
    `obstacle`.

    Args:
        forward: The process X: a `Brownian`, `GeometricBrownian`, `Diffusion` or `Simulated`.
        horizon: The final time, which must be positive.
        driver: A function `driver(t, x, y, z)` that returns an array shaped like `y`. For a scalar Y, `y` is
            (M,) and `z` is (M, k). For a vector Y, `y` is (M, m) and `z` is (M, m, k).
        terminal: A function `terminal(x)` that returns (M,) or (M, m). It is also evaluated at earlier times,
            as a regression feature.
        terminal_gradient: A function `terminal_gradient(x)` that returns (M, d) or (M, m, d). Finite
            differences replace it if it is omitted. A `Simulated` process cannot use it.
        obstacle: A function `obstacle(t, x)` that returns (M,). Y stays at or above it, which makes Y the
            value of an optimal stopping problem. Y must be a scalar.
        exercise_times: The only times at which the obstacle applies. By default it applies at all times.
        breakpoints: Times at which the driver, the obstacle or a forward coefficient jumps. The solver
            detects jumps that are at least 1/2,520 of the horizon apart.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `horizon` is not positive, a time lies outside [0, horizon], `exercise_times` is empty
            or has no obstacle, or `terminal_gradient` is given with a `Simulated` process.
    """

    forward: MarkovProcess | Simulated
    horizon: float
    driver: Callable[..., ArrayLike]
    terminal: Callable[..., ArrayLike]
    terminal_gradient: Callable[[Array], ArrayLike] | None = None
    obstacle: Callable[..., ArrayLike] | None = None
    exercise_times: Sequence[float] | Array | None = None
    breakpoints: Sequence[float] | Array = ()

    def __post_init__(self) -> None:
        process_names = "a Brownian, GeometricBrownian, Diffusion or Simulated"
        validate_instance("forward", self.forward, MarkovProcess | Simulated, process_names)
        validate_positive("horizon", self.horizon)
        validate_callable("driver", self.driver)
        validate_callable("terminal", self.terminal)
        if self.terminal_gradient is not None:
            validate_callable("terminal_gradient", self.terminal_gradient)
            if self.markov_process is None:
                raise ValueError(
                    "terminal_gradient cannot be used with a Simulated process, whose volatility is unknown"
                )
        if self.obstacle is not None:
            validate_callable("obstacle", self.obstacle)
        if self.exercise_times is not None:
            if self.obstacle is None:
                raise ValueError("exercise_times needs an obstacle, which is the value of exercising")
            exercise_times = _validate_event_times("exercise_times", self.exercise_times, self.horizon)
            if not exercise_times:
                raise ValueError("exercise_times is empty: give at least one time, or no obstacle")
            set_frozen_fields(self, exercise_times=exercise_times)
        breakpoints = () if self.breakpoints is None else self.breakpoints
        set_frozen_fields(self, breakpoints=_validate_event_times("breakpoints", breakpoints, self.horizon))

    @cached_property
    def event_times(self) -> tuple[float, ...]:
        """The exercise times and the breakpoints, in increasing order. No time step spans one."""
        times = [] if self.exercise_times is None else list(self.exercise_times)
        times += [t for t in self.breakpoints if not self.is_near(t, times)]
        return tuple(sorted(times))

    @property
    def has_continuous_exercise(self) -> bool:
        """Whether there is an obstacle that applies at all times."""
        return self.obstacle is not None and self.exercise_times is None

    @property
    def markov_process(self) -> MarkovProcess | None:
        """The forward process, if its volatility is known and it can start from any state.

        :meta private:
        """
        return self.forward if isinstance(self.forward, MarkovProcess) else None

    def is_near(self, t: float, times: Sequence[float] | Array) -> bool:
        """Return whether `t` is one of the `times`, up to rounding.

        :meta private:
        """
        return len(times) > 0 and np.abs(np.subtract(times, t)).min() <= MIN_TIME_SEPARATION * self.horizon


def _validate_event_times(name: str, values: ArrayLike, horizon: float) -> tuple[float, ...]:
    """Return the times in increasing order, with those that differ only by rounding merged."""
    if np.size(values) == 0:
        return ()
    times = validate_finite_array(name, values)
    if times.ndim > 1:
        raise ValueError(f"{name} must be a list of times, but has shape {times.shape}")
    times = np.sort(times, axis=None)
    separation = MIN_TIME_SEPARATION * horizon
    invalid_times = times[(times < -separation) | (times > horizon + separation)]
    if invalid_times.size:
        raise ValueError(
            f"{name} must lie between 0 and the horizon {horizon:g}, but includes {invalid_times[0]:g}"
        )
    times[times <= separation] = 0
    times[times >= horizon - separation] = horizon
    return tuple(times[np.diff(times, prepend=-np.inf) > separation].tolist())
