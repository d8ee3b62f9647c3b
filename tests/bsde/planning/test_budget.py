"""The limits on memory and work."""

import numpy as np
import pytest

import bsde


@pytest.mark.parametrize("settings", [{"steps": 1000, "paths": 10**9}, {"steps": 10**11}])
def test_job_that_exceeds_memory_is_rejected_before_it_starts(settings):
    problem = bsde.Problem(bsde.Brownian(np.zeros(10_000)), 1, pytest.fail, lambda x: x[:, 0])
    with pytest.raises(MemoryError, match=r"GB of memory.*fewer paths or steps"):
        bsde.solve(problem, **settings)
