"""A hidden Markov chain without a penalty: its data, its simulation and its classical filter."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import hjb
from hjb import Chain
from tests.oracles.naive_chain import compute_final_probabilities
from tests.support.chains import SIMULATION_OPTIONS, THREE_REGIMES, TWO_REGIMES, simulate_chain_data


@pytest.mark.parametrize("data_type", SIMULATION_OPTIONS)
@pytest.mark.parametrize("chain", [TWO_REGIMES, THREE_REGIMES], ids=["two", "three"])
def test_wonham_filter_matches_matrix_powers(chain, data_type):
    data = simulate_chain_data(chain, data_type)
    rates = np.tile(chain.rates, (1, 4 * (len(data.t) - 1), 1, 1))
    expected = compute_final_probabilities(chain, data, rates, chain.probabilities[None])[0]
    np.testing.assert_allclose(hjb.wonham_filter(chain, data).probabilities[-1], expected, rtol=1e-9)


def test_wonham_filter_matches_hamilton_filter_on_even_samples():
    rates = THREE_REGIMES.rates
    levels = THREE_REGIMES.levels
    data = hjb.simulate(THREE_REGIMES, np.arange(200) / 2, noise_variance=0.7, seed=1).data
    transition = expm((rates - np.diag(rates.sum(axis=1))) / 2)
    expected = MarkovRegression(data.y, 3).filter([*transition[:, :2].T.ravel(), *levels, 0.7])
    stationary_chain = Chain(rates, levels, np.linalg.matrix_power(transition, 500)[0])
    actual = hjb.wonham_filter(stationary_chain, data).probabilities
    np.testing.assert_allclose(actual, expected.filtered_marginal_probabilities, atol=1e-9)


def test_simulated_events_have_the_stationary_intensity():
    events = hjb.simulate(TWO_REGIMES, [0, 20_000], events=True, seed=0).data
    assert events.counts.sum() / 20_000 == pytest.approx(2 / 3 * 1 + 1 / 3 * 3, rel=0.02)


def test_unordered_event_dates_are_equivalent_to_counts():
    dates = pd.to_datetime(["2021-07-01", "2020-04-01", "2021-07-01"])
    from_dates = hjb.Events(dates, pd.Timestamp("2020-01-01"), pd.Timestamp("2022-01-01"))
    from_counts = hjb.Events.from_counts([2020, 2020.25, 2021.5, 2022], [0, 1, 2, 0])
    np.testing.assert_allclose(
        hjb.wonham_filter(TWO_REGIMES, from_dates).probabilities,
        hjb.wonham_filter(TWO_REGIMES, from_counts).probabilities,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain(1, [1, 2, 3, 4]), "two or three"),
        (lambda: Chain([[0.9, 0.1], [0.2, 0.8]], [0, 1]), "logm"),
        (lambda: Chain(-1, [0, 1]), "not negative"),
        (lambda: Chain(0, [0, 1], [1, 0]), "never entered"),
        (lambda: hjb.Events([3], 0, 2), "not between start and end"),
        (lambda: hjb.Events.from_counts([0, 1], [1, np.nan]), "non-negative integers"),
        (
            lambda: hjb.wonham_filter(Chain(1, [0, 1]), simulate_chain_data(TWO_REGIMES, "events")),
            "must be positive",
        ),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
