"""Runs for a `Simulated` process, by cross-fitting.

Its paths may be expensive, so each is used twice: the paths are divided into folds, and each fold corrects a
fit to all the other folds.
"""

from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from bsde._support.threads import map_in_threads, run_in_thread
from bsde.equation import CheckedEquation
from bsde.events.rare_events import bound_simulated_tails
from bsde.forward.paths import PathState
from bsde.forward.simulated import Simulated
from bsde.planning.run import GridRun, RunSettings, split_into_batches
from bsde.scheme.correction import CorrectionSamples
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.path_steps import build_replay_stepper
from bsde.scheme.running_sums import RunningSums, SampleMoments
from bsde.scheme.stopping_loss import FOLD_RELATIVE_ERROR, sample_fold_loss
from bsde.scheme.sweep import SweepFit, sweep_backward
from bsde.typing import Array

FOLD_COUNT = 4


class _CrossFit(NamedTuple):
    """The result of cross-fitting. The defaults describe a single fit with no correction.

    Attributes:
        fit: The fit that leaves out the first fold.
        fold_sums: Each fold's correction to the fit that leaves it out.
        fold_dependence: (m,) the covariance between the folds' corrections, relative to their variance.
        stopping_loss: Samples of the loss of the stopping rule, if there is an obstacle.
    """

    fit: SweepFit
    fold_sums: tuple[RunningSums, ...] = ()
    fold_dependence: Array | float = 0.0
    stopping_loss: SampleMoments | None = None


class SimulatedRun(GridRun):
    """A run for a process that is known only through its paths.

    `states` are the training paths, if they have been simulated already.
    """

    def __init__(self, settings: RunSettings, forward: Simulated, states: list[PathState] | None) -> None:
        states = states or forward.sample_states(settings.times, settings.training_path_count, settings.rng)
        equation = CheckedEquation.from_problem(settings.problem, states[-1])
        if settings.scheme.method.correction:
            cross_fit = _fit_folds(settings, equation, states)
        else:
            cross_fit = _CrossFit(run_in_thread(lambda: sweep_backward(equation, states, settings.scheme)))
        super().__init__(replace(settings, tails=bound_simulated_tails(equation, states)), cross_fit.fit)
        self._forward = forward
        self._cross_fit = cross_fit
        for sums in cross_fit.fold_sums:
            self._add_sums(sums)

    @override
    def _sample_paths(self, path_count: int) -> None:
        settings = self.settings
        for batch_size in split_into_batches(path_count, settings.training_path_count):
            states = self._forward.sample_states(settings.times, batch_size, settings.rng)
            self._add_sums(RunningSums.from_samples(self.fit, _correct_on_paths(settings, self.fit, states)))
            del states  # otherwise two batches would be in memory at once

    @override
    def _add_process_errors(self, estimate: InitialValueEstimate) -> InitialValueEstimate:
        loss = self._cross_fit.stopping_loss
        if loss is None:
            return estimate
        return estimate.with_stopping_loss(
            loss, FOLD_RELATIVE_ERROR, is_subtracted=self.settings.scheme.is_extrapolated
        )

    @override
    def _compute_variance_factor(self, path_count: int) -> Array | float:
        return 1 + self.settings.training_path_count / path_count * self._cross_fit.fold_dependence

    @property
    @override
    def _has_caller_sampler(self) -> bool:
        return self._forward.importance_sampler is not None


def _fit_folds(settings: RunSettings, equation: CheckedEquation, states: list[PathState]) -> _CrossFit:
    """Leave out each fold of `states` in turn: fit to the other folds, and correct on that one."""
    path_folds = np.arange(settings.training_path_count) % FOLD_COUNT

    def correct_on_fold(fit: SweepFit, fold: int) -> CorrectionSamples:
        return _correct_on_paths(settings, fit, [state[path_folds == fold] for state in states])

    def fit_and_correct(fold: int) -> tuple[SweepFit, CorrectionSamples]:
        fit = sweep_backward(equation, [state[path_folds != fold] for state in states], settings.scheme)
        return fit, correct_on_fold(fit, fold)

    with map_in_threads(fit_and_correct, range(FOLD_COUNT)) as results:
        fits, samples = zip(*results, strict=True)
    fold_sums = tuple(map(RunningSums.from_samples, fits, samples, strict=True))
    first_fit, second_fit = fits[:2]
    fold_dependence = _estimate_fold_dependence(samples[0].y0, correct_on_fold(second_fit, fold=0).y0)
    stopping_loss = None
    if settings.problem.obstacle is not None:
        losses = sample_fold_loss(first_fit, second_fit, FOLD_COUNT, states)
        stopping_loss = SampleMoments.from_samples(losses[..., None])
    return _CrossFit(first_fit, fold_sums, fold_dependence, stopping_loss)


def _correct_on_paths(settings: RunSettings, fit: SweepFit, states: list[PathState]) -> CorrectionSamples:
    return settings.sample_correction(fit, states[0], build_replay_stepper(states))


def _estimate_fold_dependence(corrections: Array, other_corrections: Array) -> Array:
    """Return the ratio of the folds' covariance to their variance, from one fold's corrections to two fits.

    The folds depend on each other through the noise in the fits, because two fits share all but one of their
    folds. The covariance lies between 0 and the variance that this noise adds, and the midpoint is used.
    """
    fit_variance = (FOLD_COUNT - 1) / 2 * np.var(corrections - other_corrections, axis=0)
    return fit_variance / np.maximum(fit_variance, corrections.var(axis=0) + np.finfo(float).tiny) / 2
