"""Fitting the scheme to training paths of a Markov process, with importance sampling where it is needed.

If the driver depends strongly on Z, the paths that determine Y₀ are rare under the distribution of W. An
earlier fit, called the guide, then supplies a drift shift that sends training paths towards them.
"""

from dataclasses import replace

import numpy as np

from bsde._support.threads import run_in_thread
from bsde.equation import CheckedEquation
from bsde.errors import CallbackError, UnstableSchemeError
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_path_likelihood
from bsde.planning.run import RunSettings
from bsde.scheme.sweep import SweepFit, sweep_backward
from bsde.typing import Array

GUIDE_STEP_COUNT = 16
GUIDE_PATH_COUNT = 1000
MIN_TRAINING_SHIFT_ENERGY = 1.0  # training paths are shifted if `SweepFit.shift_energy` exceeds this
MIN_RESIDUAL_WEIGHT = 0.02  # keeps the fit usable by a stopping rule in the far tail


def fit_markov_process(settings: RunSettings, forward: MarkovProcess, guide: SweepFit | None) -> SweepFit:
    """Simulate training paths and fit the scheme to them. Without a `guide`, one is fitted if needed."""
    if not settings.scheme.method.steering:
        return _simulate_and_fit(settings, forward)
    if guide is None and len(settings.times) - 1 <= GUIDE_STEP_COUNT:  # a fit this small is its own guide
        fit = _simulate_and_fit(settings, forward)
        return _simulate_and_fit(settings, forward, guide=fit) if _needs_drift_shift(fit) else fit
    guide = guide or _fit_guide(settings, forward)
    return _simulate_and_fit(settings, forward, guide if _needs_drift_shift(guide) else None)


def _needs_drift_shift(fit: SweepFit | None) -> bool:
    return fit is not None and fit.shift_energy > MIN_TRAINING_SHIFT_ENERGY


def _fit_guide(settings: RunSettings, forward: MarkovProcess) -> SweepFit | None:
    """Return a cheap fit on fewer times and paths and with no regressor, or None if it fails."""
    time_indices = np.linspace(0, len(settings.times) - 1, GUIDE_STEP_COUNT + 1).round().astype(int)
    guide_settings = replace(
        settings,
        scheme=replace(settings.scheme, regressor=None),
        times=settings.times[time_indices],
        training_path_count=min(settings.training_path_count, GUIDE_PATH_COUNT),
    )
    try:
        return _simulate_and_fit(guide_settings, forward)
    except UnstableSchemeError, CallbackError:
        return None  # if the full fit fails too, its error names a step of the full grid


def _simulate_and_fit(
    settings: RunSettings, forward: MarkovProcess, guide: SweepFit | None = None
) -> SweepFit:
    """Fit the scheme to new paths, with the drift shift of `guide` if there is one."""
    rng = settings.rng
    path_count = settings.training_path_count
    states = [forward.create_initial_state(path_count)]
    sampler = settings.tails.create_rare_sampler(path_count, rng)
    for t in settings.times[1:]:
        drift_shift = None if guide is None else _compute_training_shift(guide, states[-1], t)
        states.append(forward.sample_step(states[-1], t, rng, drift_shift, sampler))
    if sampler is not None:
        states = _add_residual_weights(states)

    def resample_step(state: PathState, t: float) -> PathState:
        return forward.sample_step(state, t, rng)

    def run_sweep() -> SweepFit:
        equation = CheckedEquation.from_problem(settings.problem, states[-1])
        is_importance_sampled = guide is not None or sampler is not None
        return sweep_backward(
            equation, states, settings.scheme, resample_step if is_importance_sampled else None
        )

    return run_in_thread(run_sweep)


def _compute_training_shift(guide: SweepFit, state: PathState, end_time: float) -> Array:
    """Return the drift shift (M, k) for the step from `state` to `end_time`.

    Only every second path is shifted. The others keep the fit accurate where unshifted paths go.
    """
    guide_step = min(int(np.searchsorted(guide.times, state.t)), len(guide.steps) - 1)
    guide_values = guide.evaluate(replace(state[::2], step=guide_step))
    guide_shift = guide_values.compute_drift_shift(guide.equation, end_time - state.t)
    drift_shift = np.zeros((len(state), guide_shift.shape[1]))
    drift_shift[::2] = guide_shift
    return drift_shift


def _add_residual_weights(states: list[PathState]) -> list[PathState]:
    """Weight the regressions by the paths' likelihood ratios, as the correction weights their residuals."""
    ratios = np.cumprod([compute_path_likelihood([state]) for state in states], axis=0)
    weights = np.clip(ratios, MIN_RESIDUAL_WEIGHT, 1)
    return [replace(state, residual_weights=row) for state, row in zip(states, weights, strict=True)]
