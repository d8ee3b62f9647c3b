"""Inputs and an executor for the tests of sweeps."""

import os
import pickle
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pytest

from tests.support.cases import MODEL, PENALTY

TIMES = np.linspace(0, 1, 21)
MODELS = {"slow": MODEL, "varying": replace(MODEL, alpha=-1, beta=lambda t: 1 + t)}
PENALTIES = [PENALTY, replace(PENALTY, k=2)]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


class InlineExecutor(Executor):
    """Runs each job at once on a pickled copy, as another process would, and records the pickle's size."""

    def __init__(self):
        self.job_sizes = []

    def submit(self, *job):
        payload = pickle.dumps(job)
        self.job_sizes.append(len(payload))
        function, *arguments = pickle.loads(payload)
        future = Future()
        future.set_result(function(*arguments))
        return future
