"""The refinement loop, its controllers and the band error, on synthetic solutions with known errors."""

import math

import numpy as np
import pytest

from hjb.errors import SolverError
from hjb.numerics.refinement import (
    Difference,
    ErrorEstimate,
    ResolutionController,
    ResolutionLimits,
    SequenceController,
    estimate_band_error,
    refine_until_converged,
)

LIMITS = ResolutionLimits(initial=32, maximum=512, convergence_rate=2.0)


class TooCoarseError(Exception):
    pass


class PowerLaw:
    """A solver whose solution at resolution `n` is its own error, `scale / n**rate`."""

    def __init__(self, scale, rate=2.0, min_resolution=0):
        self.scale = scale
        self.rate = rate
        self.min_resolution = min_resolution
        self.resolutions = []

    def solve_at(self, resolution):
        self.resolutions.append(resolution)
        if resolution < self.min_resolution:
            raise TooCoarseError
        return self.scale / resolution**self.rate

    def refine(self, controller):
        return refine_until_converged(self.solve_at, estimate_difference, controller, skip_on=TooCoarseError)


def estimate_difference(coarse, fine):
    return Difference(abs(coarse - fine), time=7.5)


def create_controller(tolerance=1e-3, preferred=()):
    return ResolutionController(tolerance, LIMITS, "lower k", preferred)


@pytest.mark.parametrize(
    ("scale", "expected_resolutions"), [(1, [32, 48]), (6, [32, 48, 96]), (50, [32, 48, 128, 256])]
)
def test_error_estimate_is_exact_at_usual_rate(scale, expected_resolutions):
    solver = PowerLaw(scale)
    convergence = solver.refine(create_controller())
    assert solver.resolutions == expected_resolutions
    assert [convergence.coarse_resolution, convergence.fine_resolution] == expected_resolutions[-2:]
    assert convergence.estimate.error == pytest.approx(convergence.fine)
    assert convergence.fine <= 1e-3


def test_slow_observed_rate_increases_error_factor():
    convergence = PowerLaw(0.15, rate=1.0).refine(create_controller())
    ratio = convergence.fine_resolution / convergence.coarse_resolution
    assert convergence.estimate.error_factor == pytest.approx(1 / (ratio ** (5 / 3) - 1))


@pytest.mark.parametrize(("preferred", "expected"), [(90, 90), (128, 96), (64, 96)])
def test_preferred_resolution_is_chosen_only_near_target(preferred, expected):
    convergence = PowerLaw(6).refine(create_controller(preferred=[preferred]))
    assert convergence.fine_resolution == expected


def test_unattainable_tolerance_fails_before_finest_grid():
    solver = PowerLaw(1e4)
    with pytest.raises(SolverError, match=r"by t = 7\.5 on 128 cells.*Set tolerance to 1, lower k$"):
        solver.refine(create_controller())
    assert solver.resolutions == [32, 48, 128]


def test_failed_level_is_skipped():
    solver = PowerLaw(1, min_resolution=100)
    convergence = solver.refine(create_controller())
    assert solver.resolutions == [32, 64, 128, 192]
    assert convergence.estimate.error == pytest.approx(convergence.fine)


@pytest.mark.parametrize(
    "controller", [create_controller(), SequenceController([8, 512], 1e-3, "no convergence")]
)
def test_failure_at_finest_level_propagates(controller):
    solver = PowerLaw(1, min_resolution=1000)
    with pytest.raises(TooCoarseError):
        solver.refine(controller)
    assert solver.resolutions[-1] == 512


@pytest.mark.parametrize(("convergence_rate", "expected_resolution"), [(2.0, 4), (None, 8)])
def test_sequence_controller_stops_at_first_accepted_level(convergence_rate, expected_resolution):
    controller = SequenceController([1, 2, 4, 8, 16], 0.1, "no convergence", convergence_rate)
    assert PowerLaw(1).refine(controller).fine_resolution == expected_resolution


def test_sequence_controller_raises_after_last_level():
    with pytest.raises(SolverError, match=r"^no convergence$"):
        PowerLaw(1).refine(SequenceController([1, 2], 1e-3, "no convergence"))


def test_nan_error_is_not_accepted():
    assert not ErrorEstimate(math.nan, 1.0).is_within(1.0)


@pytest.mark.parametrize(("width_floor", "expected"), [(0.0, [0.1 / 2, 0.3 / 3]), (10.0, [0.01, 0.03])])
def test_band_error_is_relative_to_width_mean_width_or_floor(width_floor, expected):
    fine = np.array([[[0.0, 0.0]], [[1.0, 3.0]]])
    coarse = np.array([[[0.1, 0.0]], [[1.05, 2.7]]])
    assert estimate_band_error(coarse, fine, width_floor) == pytest.approx(expected)
