"""The error in Y₀ from the substeps of a `Diffusion`, measured on coupled paths with shorter substeps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bsde.forward.diffusion import Diffusion
from bsde.forward.paths import PathState
from bsde.method import Theta
from bsde.scheme.adjoint import sum_residuals
from bsde.scheme.path_steps import build_replay_stepper
from bsde.scheme.step import PathValues
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

REFINEMENT_FACTOR = 4  # the number of fine substeps in each of the process's own
# The extrapolation assumes order 1. Orders ½ and 2 would give 1.5 and 0.8 times the result.
EXTRAPOLATION_FACTOR = REFINEMENT_FACTOR / (REFINEMENT_FACTOR - 1)
FORWARD_BIAS_RELATIVE_ERROR = 0.25

# Maps the solution on some paths to their increments of W over the next step, and any likelihood ratios.
type IncrementSource = Callable[[PathValues], tuple[Array, Array | None]]


def sample_forward_bias(
    fit: SweepFit,
    theta: Theta,
    forward: Diffusion,
    path_count: int,
    draw_increments: IncrementSource,
    rng: np.random.Generator,
) -> Array:
    """Sample the error (M, m) that the substeps of `forward` cause in Y₀."""
    start = forward.create_initial_state(path_count)
    fine_states = [start]

    def advance_both(values: PathValues) -> PathState:
        """Return the next coarse state, and append the fine state with the same increments."""
        state = values.state
        t = float(fit.times[state.step + 1])
        dw, likelihood = draw_increments(values)
        coarse_x, fine_x = forward.advance_coupled(
            state, fine_states[-1], t - state.t, dw, lambda: rng.standard_normal(dw.shape), REFINEMENT_FACTOR
        )
        fine_states.append(PathState(state.step + 1, t, fine_x, increment=dw, likelihood=likelihood))
        return replace(fine_states[-1], x=coarse_x)

    coarse_sums = sum_residuals(fit, theta, start, advance_both)
    fine_sums = sum_residuals(fit, theta, start, build_replay_stepper(fine_states))
    return EXTRAPOLATION_FACTOR * (coarse_sums - fine_sums)
