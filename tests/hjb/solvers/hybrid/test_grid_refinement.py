"""Error control by grid refinement alone."""

import math

import numpy as np
import pytest

import hjb
from hjb.solvers.problem import Settings
from tests.support.bands import assert_bands_agree, compute_band
from tests.support.cases import MODEL, SAMPLES


@pytest.fixture
def without_trajectory_refinement(monkeypatch):
    """Error control by the grid alone, as at order 1, but with the faster order 5."""
    monkeypatch.setattr(Settings, "refines_trajectories", False)


@pytest.mark.usefixtures("without_trajectory_refinement")
def test_segments_on_different_grids_all_meet_tolerance():
    data = hjb.simulate(MODEL, np.arange(40.0), noise_variance=1, seed=6).data
    data = hjb.Samples(data.t, data.y + 7 * (data.t == 22), 1)
    penalty = hjb.Penalty(hjb.QuadraticCost(20, 4), hjb.SamplePrior(60))
    result = hjb.solve(MODEL, penalty, data)
    fine = compute_band(hjb.solve(MODEL, penalty, data, grid=176))
    assert len({segment.cell_count for segment in result.output.history.segments}) > 1
    assert_bands_agree(compute_band(result), fine)


@pytest.mark.usefixtures("without_trajectory_refinement")
def test_unattainable_tolerance_error_suggests_attainable_one():
    penalty = hjb.Penalty(hjb.QuadraticCost(math.inf, 0.3), hjb.SamplePrior(1e4))
    with pytest.raises(hjb.SolverError, match="Set tolerance to") as error_info:
        hjb.solve(MODEL, penalty, SAMPLES)
    suggested = float(str(error_info.value).split("Set tolerance to ")[1].split(",")[0])
    assert 1e-3 < hjb.solve(MODEL, penalty, SAMPLES, tolerance=suggested).error <= suggested
