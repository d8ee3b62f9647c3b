"""Runs for a Markov process, whose correction simulates new paths in parallel batches."""

from collections.abc import Callable
from typing import NamedTuple, override

import numpy as np

from bsde._support.threads import map_in_threads
from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState
from bsde.planning.run import GridRun, RunSettings, split_into_batches
from bsde.planning.training import MIN_TRAINING_SHIFT_ENERGY, fit_markov_process
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.forward_error import FORWARD_BIAS_RELATIVE_ERROR, IncrementSource, sample_forward_bias
from bsde.scheme.running_sums import RunningSums, SampleMoments
from bsde.scheme.step import PathValues
from bsde.scheme.stopping_loss import NESTED_RELATIVE_ERROR, sample_stopping_loss
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

BATCH_VALUE_COUNT = 2**17  # floats in one time slice of a batch, so that the slice stays in the CPU cache
MIN_BATCH_SIZE = 32
MAX_BATCH_SIZE = 8192
STORED_TIME_COUNT = 64  # above this many times, batches that store every time get proportionally fewer paths
# The correction's paths are shifted if `SweepFit.shift_energy` exceeds this. A drift shift costs less there
# than in the fit, so the threshold is lower.
MIN_CORRECTION_SHIFT_ENERGY = MIN_TRAINING_SHIFT_ENERGY / 10
MIN_NESTED_PATH_COUNT = 4096  # outer paths for `sample_stopping_loss`
MIN_COUPLED_PATH_COUNT = 512  # paths for `sample_forward_bias`
COUPLED_PATH_COST = 4  # relative to an ordinary path


class _Batch(NamedTuple):
    """The work of one thread. It has its own generator, so results do not depend on the thread count."""

    path_count: int
    rng: np.random.Generator


class MarkovRun(GridRun):
    """A run for a process that can be stepped from any state. `guide` is as in `fit_markov_process`."""

    def __init__(self, settings: RunSettings, forward: MarkovProcess, guide: SweepFit | None) -> None:
        super().__init__(settings, fit_markov_process(settings, forward, guide))
        self._forward = forward
        self._stopping_loss: SampleMoments | None = None
        self._nested_path_count = 0

    @override
    def _sample_paths(self, path_count: int) -> None:
        with map_in_threads(self._correct_batch, self._create_batches(path_count)) as batch_sums:
            for sums in batch_sums:
                self._add_sums(sums)

    @override
    def _add_process_errors(self, estimate: InitialValueEstimate) -> InitialValueEstimate:
        """Include the loss of a stopping rule, from about half as many outer paths as `estimate` has."""
        if self.settings.problem.obstacle is None:
            return estimate
        path_count = max(estimate.path_count // 2 - self._nested_path_count, MIN_NESTED_PATH_COUNT)
        self._nested_path_count += path_count
        self._stopping_loss = self._extend_moments(self._stopping_loss, self._sample_loss, path_count)
        return estimate.with_stopping_loss(
            self._stopping_loss, NESTED_RELATIVE_ERROR, is_subtracted=self.settings.scheme.is_extrapolated
        )

    def _correct_batch(self, batch: _Batch) -> RunningSums:
        """Correct the fit on a batch of new paths, of which at most four steps are stored at a time."""
        draw_increments = self._build_increment_source(batch)

        def advance_paths(values: PathValues) -> PathState:
            dw, likelihood = draw_increments(values)
            end_time = self.settings.times[values.state.step + 1]
            return self._forward.apply_increments(values.state, end_time, dw, likelihood, batch.rng)

        start = self._forward.create_initial_state(batch.path_count)
        samples = self.settings.sample_correction(self.fit, start, advance_paths)
        return RunningSums.from_samples(self.fit, samples)

    def _sample_loss(self, batch: _Batch) -> Array:
        sampler = self.settings.tails.create_rare_sampler(batch.path_count, batch.rng)
        theta = self.settings.scheme.correction_theta
        return sample_stopping_loss(self.fit, theta, self._forward, batch.path_count, sampler, batch.rng)

    def _build_increment_source(self, batch: _Batch) -> IncrementSource:
        """Return the function that draws the batch's importance-sampled increments of W."""
        settings = self.settings
        is_shifted = settings.scheme.method.steering and self.fit.shift_energy > MIN_CORRECTION_SHIFT_ENERGY
        sampler = settings.tails.create_sampler(batch.path_count, batch.rng)

        def draw_increments(values: PathValues) -> tuple[Array, Array | None]:
            h = settings.times[values.state.step + 1] - values.state.t
            # Half the shift reduces the variance of the weights, and keeps paths where residuals are large.
            drift_shift = values.compute_drift_shift(self.fit.equation, h) / 2 if is_shifted else None
            return self._forward.draw_increments(batch.path_count, h, batch.rng, drift_shift, sampler)

        return draw_increments

    def _extend_moments(
        self, moments: SampleMoments | None, sample_batch: Callable[[_Batch], Array], path_count: int
    ) -> SampleMoments:
        """Add to `moments` the samples (n, m) from `path_count` paths that are stored at all their times."""

        def compute_moments(batch: _Batch) -> SampleMoments:
            return SampleMoments.from_samples(sample_batch(batch)[..., None])

        size_divisor = max(len(self.settings.times) // STORED_TIME_COUNT, 1)
        with map_in_threads(compute_moments, self._create_batches(path_count, size_divisor)) as results:
            for batch_moments in results:
                moments = batch_moments if moments is None else moments + batch_moments
        assert moments is not None
        return moments

    def _create_batches(self, path_count: int, size_divisor: int = 1) -> list[_Batch]:
        # The curvature of the driver in Z has of the order of m³ entries on each path.
        curvature_value_count = self.fit.equation.component_count**3 // 4 if self.fit.is_z_dependent else 0
        values_per_path = max(self._forward.count_evaluations(0), curvature_value_count) * size_divisor
        max_batch_size = int(np.clip(BATCH_VALUE_COUNT // values_per_path, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
        sizes = split_into_batches(path_count, max_batch_size, count_multiple=2)
        return list(map(_Batch, sizes, self.settings.rng.spawn(len(sizes)), strict=True))


class DiffusionRun(MarkovRun):
    """A `MarkovRun` that also estimates the bias from the substeps of a `Diffusion`."""

    _forward: Diffusion

    def __init__(self, settings: RunSettings, forward: Diffusion, guide: SweepFit | None) -> None:
        super().__init__(settings, forward, guide)
        self._forward_bias: SampleMoments | None = None

    @override
    def _add_process_errors(self, estimate: InitialValueEstimate) -> InitialValueEstimate:
        moments = self._forward_bias or self._extend_moments(None, self._sample_bias, MIN_COUPLED_PATH_COUNT)
        # As in multilevel Monte Carlo, paths are allocated in proportion to √(variance / cost).
        coupled_variance = moments.variance.squeeze(axis=1) * moments.count
        ordinary_variance = estimate.sampling_error**2 * estimate.path_count + np.finfo(float).tiny
        path_fraction = min(np.sqrt(np.max(coupled_variance / ordinary_variance) / COUPLED_PATH_COST), 1)
        extra_path_count = int(estimate.path_count * path_fraction) - moments.count
        if extra_path_count > 0:
            moments = self._extend_moments(moments, self._sample_bias, extra_path_count)
        self._forward_bias = moments
        estimate = estimate.with_forward_bias(
            moments, FORWARD_BIAS_RELATIVE_ERROR, is_subtracted=self.settings.scheme.is_extrapolated
        )
        return super()._add_process_errors(estimate)

    def _sample_bias(self, batch: _Batch) -> Array:
        theta = self.settings.scheme.correction_theta
        draw_increments = self._build_increment_source(batch)
        return sample_forward_bias(
            self.fit, theta, self._forward, batch.path_count, draw_increments, batch.rng
        )
