"""The expensive results that the upper and the lower value share."""

import numpy as np

from hjb.numerics.progress import show_progress
from hjb.recursive.path_simulation import PathBatch, PathSimulator, PathSummary
from hjb.recursive.request import ExecutionOptions
from hjb.recursive.surrogate import Surrogate, solve_surrogate
from hjb.typing import Array

_BRIDGE_STREAM = 1  # distinguishes the Brownian bridges' random numbers from others with the same seed


class SimulationCache:
    """A simulator, with its surrogate and the summary of κ along the latest innovations."""

    def __init__(self, simulator: PathSimulator, seed: int) -> None:
        self.simulator = simulator
        self._seed = seed
        self._surrogate: Surrogate | None = None
        self._innovations = np.empty((0, 0))
        self._summary: PathSummary | None = None

    def get_surrogate(self) -> Surrogate:
        """Return the surrogate, which is solved on the first call."""
        if self._surrogate is None:
            self._surrogate = solve_surrogate(self.simulator)
        return self._surrogate

    def summarize_paths(self, innovations: Array, options: ExecutionOptions) -> PathSummary:
        """Return the summary at every time, for the increments `innovations` of V by step and path."""
        if self._summary is None or not np.array_equal(self._innovations, innovations):
            path_count = innovations.shape[1]
            batch = PathBatch(self.simulator, path_count, np.random.default_rng([self._seed, _BRIDGE_STREAM]))
            with show_progress(options.progress, "κ on simulated paths", path_count) as report_progress:
                start = batch.summarize_start()
                steps = batch.advance(innovations, report_progress, options.executor, options.device)
            self._summary = PathSummary.concatenate([start, steps], axis=0)
            self._innovations = innovations
        return self._summary
