"""The bounds for a hidden Markov chain, against direct optimisation and in their limits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm

import hjb
from hjb import Chain, OddsPrior, Penalty, RateCost, regime
from tests.oracles.naive_chain import maximize_over_rates
from tests.support.chains import (
    CHAIN_PENALTY,
    SIMULATION_OPTIONS,
    THREE_REGIMES,
    TWO_REGIMES,
    simulate_chain_data,
)

ABSORBING_CHAIN = Chain([[0, 0.3], [0, 0]], [1, 3], [1, 0])
for_each_chain = pytest.mark.parametrize("chain", [TWO_REGIMES, THREE_REGIMES], ids=["two", "three"])


def solve_example(chain=TWO_REGIMES, data_type="samples", **settings):
    return hjb.solve(chain, CHAIN_PENALTY, simulate_chain_data(chain, data_type), **settings)


def assert_matches_direct_optimization(chain, penalty, data, **settings):
    """Compare the final band of regime 1 with the Richardson extrapolation of two direct optimisations."""
    result = hjb.solve(chain, penalty, data, **settings)
    payoffs = np.eye(len(chain.levels))[1]
    coarse, fine = (
        np.array(
            [sign * maximize_over_rates(chain, penalty, data, sign * payoffs, count) for sign in (-1, 1)]
        )
        for count in (4, 8)
    )
    band = np.array([result.lower(regime(1)), result.upper(regime(1))])
    widths = np.ptp(band, axis=0)
    max_error = result.problem.settings.effective_tolerance * max(widths[-1], widths.mean())
    np.testing.assert_allclose(band[:, -1], fine + (fine - coarse) / 3, rtol=0, atol=max_error)
    assert widths[-1] > 20 * max_error


@pytest.mark.parametrize("data_type", SIMULATION_OPTIONS)
@for_each_chain
def test_bounds_match_direct_optimization(chain, data_type):
    assert_matches_direct_optimization(chain, CHAIN_PENALTY, simulate_chain_data(chain, data_type))


@pytest.mark.parametrize(
    ("chain", "penalty", "settings"),
    [
        pytest.param(TWO_REGIMES, replace(CHAIN_PENALTY, k=10, exponent=2), {}, id="finite exponent"),
        pytest.param(TWO_REGIMES, replace(CHAIN_PENALTY, initial=OddsPrior(np.inf)), {}, id="known prior"),
        pytest.param(
            TWO_REGIMES, Penalty(RateCost([[0, np.inf], [0.5, 0]]), OddsPrior(0.3)), {}, id="one known rate"
        ),
        pytest.param(Chain(0.05, [1, 2]), Penalty(RateCost(np.inf), OddsPrior(1)), {}, id="known rates"),
        pytest.param(ABSORBING_CHAIN, CHAIN_PENALTY, {}, id="absorbing"),
        pytest.param(TWO_REGIMES, CHAIN_PENALTY, {"scheme": "upwind"}, id="upwind"),
    ],
)
def test_other_penalties_and_schemes_match_direct_optimization(chain, penalty, settings):
    assert_matches_direct_optimization(chain, penalty, simulate_chain_data(TWO_REGIMES, seed=3), **settings)


@for_each_chain
def test_band_closes_on_the_classical_filter_as_weights_grow(chain):
    data = simulate_chain_data(chain)
    expected = hjb.wonham_filter(chain, data).probabilities[:, 0]
    half_widths = []
    for weight in (1e4, 1e6):
        result = hjb.solve(chain, Penalty(RateCost(weight), OddsPrior(weight)), data)
        np.testing.assert_allclose(result.classical(regime(0)), expected)
        half_widths.append(result.upper(regime(0)) - result.classical(regime(0)))
    np.testing.assert_allclose(half_widths[0] / half_widths[1], 10, rtol=0.03)


def test_error_in_the_minimum_does_not_accumulate_over_a_long_series():
    data = hjb.simulate(TWO_REGIMES, np.arange(300) / 4, noise_variance=1, seed=0).data
    coarse, fine = (
        hjb.solve(TWO_REGIMES, CHAIN_PENALTY, data, grid=cell_count).upper(regime(1))
        for cell_count in (48, 128)
    )
    np.testing.assert_allclose(coarse, fine, atol=1e-4)


def test_initial_kappa_is_the_prior_cost_and_infinite_off_the_simplex():
    state = solve_example(data_type="path").at(0)
    p = np.array([0.2, 0.3, 0.5])
    np.testing.assert_allclose(state.kappa(p), 3 * np.log(p / (1 - p) * 7 / 3) ** 2, atol=1e-5)
    assert np.isinf(state.kappa([-0.1, 0, 0.9, 1, 2])).all()


def test_bounds_forecast_and_table_of_a_state_are_consistent():
    state = solve_example(THREE_REGIMES).at(1.0)
    assert state.upper(hjb.exceeds(1.5)) == pytest.approx(1 - state.lower(regime(0)))
    assert state.lower() < state.minimax() < state.upper()

    forecast = state.forecast(4.0)
    rates = THREE_REGIMES.rates
    transition = expm(3 * (rates - np.diag(rates.sum(axis=1))))
    probabilities = np.array([state.classical(regime(number)) for number in range(3)])
    assert forecast.lower() < forecast.classical()
    assert forecast.classical() == pytest.approx(probabilities @ transition @ THREE_REGIMES.levels)

    table = state.to_frame()
    np.testing.assert_allclose(state.kappa(table["regime_1"], table["regime_2"]), table["kappa"], atol=1e-5)


def test_nile_changes_regime_after_1898_for_every_plausible_rate():
    nile = hjb.read_series("example:nile").data.with_noise(125**2)
    result = hjb.solve(Chain(0.01, [1100, 850]), Penalty(RateCost(10), OddsPrior(1)), nile)
    assert result.at(1898).upper(regime(1)) < 0.05
    assert result.at(1902).lower(regime(1)) > 0.95


@pytest.mark.parametrize("data_type", SIMULATION_OPTIONS)
def test_loaded_result_supports_tables_forecasts_and_plots(data_type, tmp_path):
    result = solve_example(data_type=data_type, track={"high": regime(1)})
    hjb.save(result, tmp_path / "run.hjb")
    loaded = hjb.load(tmp_path / "run.hjb")
    assert loaded.to_frame().equals(result.to_frame())
    assert loaded.at(2).forecast(3).upper(regime(0)) == result.at(2).forecast(3).upper(regime(0))
    assert len(hjb.plots.plot_regimes(loaded, hjb.plots.new_axes(rows=2, pyplot=False))[1].lines) == 1


@pytest.mark.parametrize(
    ("model", "penalty", "settings", "message"),
    [
        (TWO_REGIMES, replace(CHAIN_PENALTY, learning=True), {}, r"learning=True\) is not supported"),
        (TWO_REGIMES, replace(CHAIN_PENALTY, initial=hjb.SamplePrior(9)), {}, "needs Penalty"),
        (TWO_REGIMES, CHAIN_PENALTY, {"order": 1}, "order=1 is not supported"),
        (hjb.Model(), CHAIN_PENALTY, {}, "a RateCost or an OddsPrior is not supported"),
    ],
)
def test_unsupported_problem_is_rejected(model, penalty, settings, message):
    with pytest.raises(ValueError, match=message):
        hjb.solve(model, penalty, simulate_chain_data(TWO_REGIMES), **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve_example().worst_case(), "worst_case is not supported"),
        (lambda: solve_example().upper(regime(2)), "no regime 2"),
        (
            lambda: hjb.recursive_expectation(TWO_REGIMES, CHAIN_PENALTY, regime(0)),
            "recursive expectation is not supported",
        ),
        (lambda: hjb.Online(TWO_REGIMES, CHAIN_PENALTY, 1.0).update(0, 1), "online use is not supported"),
    ],
)
def test_unsupported_operation_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
