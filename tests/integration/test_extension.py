"""A new model family needs only its own classes and one registration.

The family here is an unknown constant signal, observed with noise. Only its prior mean `m` is uncertain, at
the cost `mean_weight (m − m₀)²`. The filter's mean is linear in `m`, so κ is a parabola in `q`, and every
bound has a closed form.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import hjb
from bsde._support.schema import RecordSchema
from hjb import plots
from hjb.expectations.family import KappaTable
from hjb.expectations.objective import ANSWER
from hjb.models.base import SignalModel
from hjb.solvers import registry
from hjb.solvers.history import InMemoryHistory
from hjb.solvers.protocol import NO_CAPABILITIES, Solver
from hjb.solvers.solution import SolverOutput

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
OFFSETS = np.linspace(-1, 1, 201)  # of the filter's mean, as fractions of the largest feasible shift


@dataclass(frozen=True)
class StaticModel(SignalModel):
    """A constant signal with the prior `N(mean, variance)`."""

    mean: float
    variance: float

    data_types = (hjb.Samples,)

    def run_filter(self, data, times, until=math.inf):
        counts = np.searchsorted(data.t, np.minimum(times, until), side="right")
        sums = np.cumulative_sum(data.y, include_initial=True)[counts]
        variance = 1 / (1 / self.variance + counts / data.noise_variance)
        return variance * (self.mean / self.variance + sums / data.noise_variance), variance

    def simulate_series(self, times, rng, noise_variance):
        signal = np.full(len(times), rng.normal(self.mean, math.sqrt(self.variance)))
        return signal, hjb.Samples(times, rng.normal(signal, math.sqrt(noise_variance)), noise_variance)


@dataclass(frozen=True, eq=False)
class StaticFamily:
    """The distributions `N(q, variance)`, with `κ = cutoff ((q − mean) / radius)²`."""

    mean: np.ndarray
    variance: np.ndarray
    radius: np.ndarray
    cutoff: float

    is_local = False
    guide = None

    def select_times(self, indices):
        return StaticFamily(self.mean[indices], self.variance[indices], self.radius[indices], self.cutoff)

    def build_functional(self, phi, squared=False):
        return StaticFunctional(self, phi, squared)

    def find_plausible_state(self):
        return {"mean": self.mean, "variance": self.variance}

    def evaluate_kappa(self, q):
        kappa = self.cutoff * ((q - self.mean[0]) / self.radius[0]) ** 2
        return np.where(kappa <= self.cutoff, kappa, np.inf)

    def tabulate_kappa(self):
        return self

    def build_table(self):
        columns = {"q": self.mean[0] + self.radius[0] * OFFSETS, "kappa": self.cutoff * OFFSETS**2}
        return KappaTable(columns, coordinate_names=("q",), axis_labels=("mean $q$",))


def integrate_gaussian(function, means, variances):
    signal = np.asarray(means)[..., None] + np.sqrt(variances)[..., None] * NODES
    return function(signal) @ WEIGHTS / WEIGHTS.sum()


class StaticFunctional(NamedTuple):
    family: StaticFamily
    phi: object
    squared: bool

    def compute_classical_expectation(self):
        return integrate_gaussian(self.phi, self.family.mean, self.family.variance)

    def find_suprema(self, queries):
        return np.array([self.find_supremum(query) for query in queries], ANSWER)

    def find_supremum(self, query):
        index = query["time_index"]
        variance = self.family.variance[index]
        costs = query["limit"] * OFFSETS**2
        means = self.family.mean[index] + self.family.radius[index] * math.sqrt(query["limit"]) * OFFSETS
        first_moments = integrate_gaussian(lambda x: self.phi(x) - query["origin"], means, variance)
        second_moments = integrate_gaussian(lambda x: (self.phi(x) - query["origin"]) ** 2, means, variance)
        values = query["weight"] * (second_moments if self.squared else first_moments)
        if math.isfinite(query["exponent"]):
            values -= (costs / query["k"]) ** query["exponent"]
        best = values.argmax()
        return values[best], costs[best], means[best], variance, first_moments[best]


def solve_static(problem, times, statistics, progress):
    model = problem.model
    mean, variance = model.run_filter(problem.data, times, problem.until)
    radius = variance / model.variance * math.sqrt(problem.cutoff / problem.penalty.initial.mean_weight)
    history = InMemoryHistory(StaticFamily(mean, variance, radius, problem.cutoff), 0, "a closed form")
    return SolverOutput.from_history(problem, times, history, 0.0, statistics)


STATIC_SOLVER = Solver(
    name="a StaticModel",
    model_type=StaticModel,
    capabilities=NO_CAPABILITIES,
    solve=solve_static,
    schemas=(
        RecordSchema("static.Model", StaticModel, ("mean", "variance")),
        RecordSchema("static.Family", StaticFamily, ("mean", "variance", "radius", "cutoff")),
    ),
)

MODEL = StaticModel(mean=0.5, variance=2.0)
PENALTY = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), hjb.QuadraticPrior(3, math.inf), k=3)
SAMPLES = hjb.Samples([0, 1, 2], [0.3, 1.2, 0.8], 1.0)


@pytest.fixture
def result(monkeypatch):
    monkeypatch.setattr(registry, "SOLVERS", list(registry.SOLVERS))  # so that the registration is undone
    registry.register_solver(STATIC_SOLVER)
    return hjb.solve(MODEL, PENALTY, SAMPLES, track={"square": np.square})


def run_kalman_filter(prior_mean):
    return hjb.kalman_filter(hjb.Model(alpha=0, beta=0, mean=prior_mean, variance=MODEL.variance), SAMPLES)


def test_unregistered_model_is_rejected():
    with pytest.raises(ValueError, match="not StaticModel"):
        hjb.solve(MODEL, PENALTY, SAMPLES)


def test_bounds_are_filters_from_extreme_priors(result):
    # A shift of 1 in the prior mean costs exactly k.
    assert result.lower() == pytest.approx(run_kalman_filter(MODEL.mean - 1).mean)
    highest = run_kalman_filter(MODEL.mean + 1)
    assert result.upper() == pytest.approx(highest.mean)
    assert result.upper("square") == pytest.approx(highest.mean**2 + highest.variance)
    assert result.minimax() == pytest.approx(result.mean, abs=1e-4)


def test_state_gives_kappa_and_table(result):
    state = result.at(1.5)
    assert state.upper() == pytest.approx(result.upper()[1])
    assert state.kappa([state.mean, (state.mean + state.upper()) / 2, 9]) == pytest.approx(
        [0, 3 / 4, math.inf]
    )
    assert state.to_frame()["q"].max() == pytest.approx(state.upper())


def test_frame_has_standard_and_tracked_columns(result):
    frame = result.to_frame()
    assert list(frame) == ["time", "filter", "lower", "upper", "variance", "square_lower", "square_upper"]
    assert frame["filter"].to_numpy() == pytest.approx(run_kalman_filter(MODEL.mean).mean)


def test_plot_bands_draws_filter(result):
    ax = plots.plot_bands(result, ax=plots.new_axes(pyplot=False))
    assert ax.lines[0].get_ydata() == pytest.approx(result.mean)


def test_result_and_state_are_saved_and_loaded(result, tmp_path):
    for original in (result, result.at(1)):
        hjb.save(original, tmp_path / "saved.hjb")
        loaded = hjb.load(tmp_path / "saved.hjb")
        assert loaded.model == MODEL
        pd.testing.assert_frame_equal(loaded.to_frame(), original.to_frame())
        np.testing.assert_array_equal(loaded.upper(np.tanh), original.upper(np.tanh))


def test_undeclared_capabilities_are_unsupported(result):
    with pytest.raises(hjb.UnsupportedError, match="a forecast is not supported together with a StaticModel"):
        result.at(2).forecast(3)
    with pytest.raises(hjb.UnsupportedError, match=r"learning=True\) is not supported"):
        hjb.solve(MODEL, replace(PENALTY, learning=True), SAMPLES)
