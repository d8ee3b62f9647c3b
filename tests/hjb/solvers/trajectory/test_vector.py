"""Vector signals: the matrix filter against statsmodels and an ODE, and bounds against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.optimize import minimize
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import hjb
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES

PLANAR_MODEL = hjb.VectorModel(
    alpha=[[-0.6, 0.8], [-0.3, -0.4]],
    beta=[[1, 0.3], [0.3, 0.6]],
    c=[[1, 0.5]],
    mean=[0.5, -0.2],
    view=[1, -1],
)
PLANAR_PENALTY = hjb.Penalty(hjb.QuadraticCost(20, 40), hjb.QuadraticPrior(30, np.inf))
VECTOR_SAMPLES = hjb.VectorSamples([0, 0.5, 1], [[0.9], [0.1], [-0.7]], 0.5)


def draw_model(dimension, series_count, seed):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((dimension, dimension)) / dimension**0.5
    alpha = 0.4 * rng.standard_normal((dimension, dimension)) / dimension**0.5 - np.eye(dimension)
    c = rng.standard_normal((series_count, dimension))
    mean, level = rng.standard_normal((2, dimension))
    return hjb.VectorModel(alpha, noise @ noise.T + 0.2 * np.eye(dimension), c, mean, 1.5, level)


def compute_transitions(alpha, beta, duration):
    """Return Van Loan's transition and noise covariance, for stacks of matrices too."""
    dimension = alpha.shape[-1]
    block = expm(duration * np.block([[-alpha, beta], [0 * alpha, alpha.mT]]))
    return block[..., dimension:, dimension:].mT, block[..., dimension:, dimension:].mT @ block[
        ..., :dimension, dimension:
    ]


def run_statsmodels_filter(model, data, time_nodes):
    """Return the filtered means and covariances at `time_nodes`, between which the model is constant."""
    dimension = len(model.mean)
    y = np.full((len(time_nodes), data.y.shape[1]), np.nan)
    y[np.searchsorted(time_nodes, data.t)] = data.y
    durations = np.diff(time_nodes, append=time_nodes[-1])[:, None, None]
    transition, noise = compute_transitions(
        model.sample_coefficient("alpha", time_nodes), model.sample_coefficient("beta", time_nodes), durations
    )
    state_space = KalmanFilter(k_endog=y.shape[1], k_states=dimension, tolerance=0)
    state_space.bind(y - model.c @ model.level)
    state_space["design"] = model.c
    state_space["obs_cov"] = data.noise_variance
    state_space["selection"] = np.eye(dimension)
    state_space["transition"] = np.moveaxis(transition, 0, -1)
    state_space["state_cov"] = np.moveaxis(noise, 0, -1)
    state_space.initialize_known(model.mean - model.level, model.variance)
    output = state_space.filter()
    return output.filtered_state.T + model.level, np.moveaxis(output.filtered_state_cov, -1, 0)


@pytest.mark.parametrize(("dimension", "series_count"), [(2, 1), (3, 4), (10, 3)])
def test_filter_of_samples_matches_statsmodels(dimension, series_count):
    model = draw_model(dimension, series_count, dimension)
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.exponential(0.4, 40))
    noise = 0.5 * np.eye(series_count) + 0.2
    y = hjb.simulate(model, t, noise_variance=noise, seed=1).data.y
    data = hjb.VectorSamples(t, np.where(rng.random(y.shape) < 0.25, np.nan, y), noise)
    filtered = hjb.kalman_filter(model, data)
    (mean, variance) = run_statsmodels_filter(model, data, t)
    np.testing.assert_allclose(filtered.mean, mean, atol=1e-9)
    np.testing.assert_allclose(filtered.variance, variance, atol=1e-9)


def test_filter_of_path_matches_ode_solver():
    model = draw_model(3, 2, 0)
    data = hjb.simulate(model, np.linspace(0, 1, 6), seed=2).data

    def compute_rates(t, state, slope):
        q = state[:3]
        R = state[3:].reshape(3, 3)
        gain = R @ model.c.T
        variance_rate = model.beta + model.alpha @ R + R @ model.alpha.T - gain @ gain.T
        return np.append(model.alpha @ (q - model.level) + gain @ (slope - model.c @ q), variance_rate)

    state = np.append(model.mean, model.variance)
    for slope in np.diff(data.y, axis=0) / 0.2:
        state = solve_ivp(compute_rates, (0, 0.2), state, args=(slope,), rtol=1e-11, atol=1e-12).y[:, -1]
    filtered = hjb.kalman_filter(model, data)
    np.testing.assert_allclose(np.append(filtered.mean[-1], filtered.variance[-1]), state, atol=1e-8)


def test_simulation_has_stationary_covariance():
    signal = hjb.simulate(PLANAR_MODEL, np.arange(40_000.0), noise_variance=1, seed=0).signal
    np.testing.assert_allclose(
        np.cov(signal.T), solve_continuous_lyapunov(PLANAR_MODEL.alpha, -PLANAR_MODEL.beta), atol=0.05
    )


@pytest.mark.parametrize(("scalar", "data_type"), [(PATH, hjb.VectorPath), (SAMPLES, hjb.VectorSamples)])
def test_one_dimension_matches_grid_solver(scalar, data_type):
    model = hjb.VectorModel(MODEL.alpha, MODEL.beta, MODEL.c, MODEL.mean, MODEL.variance)
    result = hjb.solve(model, PENALTY, data_type(scalar.t, scalar.y, 1.0), times=[0.5, 1])
    grid = hjb.solve(MODEL, PENALTY, scalar, times=[0.5, 1], tolerance=2e-4)
    assert result.local
    assert "local optima, which err on the narrow side" in repr(result)
    for name, phi in ("lower", hjb.identity), ("upper", hjb.call(0.3)), ("minimax", hjb.identity):
        width = (grid.upper(phi) - grid.lower(phi)).min()
        np.testing.assert_allclose(getattr(result, name)(phi), getattr(grid, name)(phi), atol=1e-3 * width)


def search_bound(side, piece_count):
    """Return a bound for `PLANAR_MODEL`, over matrices with `piece_count` constant pieces per interval."""
    length = 0.5 / piece_count

    def compute_final_means(x):  # each row is a model, scaled so that its cost is its squared length
        mean = PLANAR_MODEL.mean + x[:, :2] / 30**0.5
        variance = np.tile(PLANAR_MODEL.variance, (len(x), 1, 1))
        offsets = x[:, 2:].reshape(len(x), -1, 7) / length**0.5
        alpha = PLANAR_MODEL.alpha + offsets[..., :4].reshape(len(x), -1, 2, 2) / 20**0.5
        beta = PLANAR_MODEL.beta + offsets[..., [[4, 5], [5, 6]]] * [[1, 0.5**0.5], [0.5**0.5, 1]] / 40**0.5
        transitions, noises = compute_transitions(alpha, beta, length)
        for n in range(2 * piece_count + 1):
            if n % piece_count == 0:
                covariance = variance @ PLANAR_MODEL.c[0]
                gain = covariance / (covariance @ PLANAR_MODEL.c[0] + 0.5)[:, None]
                mean = mean + gain * (VECTOR_SAMPLES.y[n // piece_count] - mean @ PLANAR_MODEL.c[0])[:, None]
                variance = variance - gain[:, :, None] * covariance[:, None]
            if n < 2 * piece_count:
                mean = np.einsum("mij,mj->mi", transitions[:, n], mean)
                variance = transitions[:, n] @ variance @ transitions[:, n].mT + noises[:, n]
        return mean @ PLANAR_MODEL.view

    def compute_loss(x):
        points = np.vstack([x, x + 1e-7 * np.eye(len(x))])
        values = -side * compute_final_means(3**0.5 * points / np.linalg.norm(points, axis=1, keepdims=True))
        return values[0], (values[1:] - values[0]) / 1e-7

    starts = np.random.default_rng(0).standard_normal((2, 2 + 14 * piece_count))
    return -side * min(minimize(compute_loss, start, jac=True, method="L-BFGS-B").fun for start in starts)


def test_two_dimensions_match_scipy_search():
    state = hjb.solve(PLANAR_MODEL, PLANAR_PENALTY, VECTOR_SAMPLES).at(1)
    coarse, fine = (np.array([search_bound(side, piece_count) for side in (-1, 1)]) for piece_count in (2, 4))
    np.testing.assert_allclose(
        [state.lower(), state.upper()], fine + (fine - coarse) / 3, atol=1e-3 * np.ptp(fine)
    )


def test_statsmodels_reproduces_worst_model_in_ten_dimensions():
    model = draw_model(10, 4, 1)
    penalty = hjb.Penalty(hjb.QuadraticCost(30, 60), hjb.SamplePrior(np.inf))
    data = hjb.simulate(model, np.linspace(0, 2, 9), noise_variance=1, seed=0).data
    state = hjb.solve(model, penalty, data).at(2).with_view(7)
    worst = state.worst_case()
    mean = run_statsmodels_filter(worst.model, data, np.union1d(worst.times, data.t))[0][-1, 7]
    assert state.mean + 0.05 < mean == pytest.approx(state.upper(), abs=1e-6)
    rates = 30 * (worst.alpha - model.alpha) ** 2 + 60 * (worst.beta - model.beta) ** 2
    assert np.diff(worst.times) @ rates.sum(axis=(1, 2))[:-1] == pytest.approx(penalty.k, rel=1e-4)
    assert np.linalg.eigvalsh(worst.beta).min() >= 0


def test_results_and_worst_cases_round_trip(tmp_path):
    result = hjb.solve(PLANAR_MODEL, PLANAR_PENALTY, VECTOR_SAMPLES)
    for value in (result, result.worst_case(), hjb.kalman_filter(PLANAR_MODEL, VECTOR_SAMPLES)):
        hjb.save(value, tmp_path / "run.hjb")
        assert hjb.load(tmp_path / "run.hjb").to_frame().equals(value.to_frame())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: hjb.VectorModel(beta=[[1, 2], [2, 1]]), "beta must be"),
        (
            lambda: hjb.solve(PLANAR_MODEL, PLANAR_PENALTY, SAMPLES),
            "data must be hjb.VectorSamples or hjb.VectorPath",
        ),
        (
            lambda: hjb.solve(replace(PLANAR_MODEL, c=1), PLANAR_PENALTY, VECTOR_SAMPLES),
            "c has 2 rows, but the data have 1",
        ),
        (lambda: hjb.solve(PLANAR_MODEL, PLANAR_PENALTY, VECTOR_SAMPLES, grid=32), "grid= is not supported"),
        (
            lambda: hjb.solve(PLANAR_MODEL, replace(PLANAR_PENALTY, learning=True), VECTOR_SAMPLES),
            r"learning=True\) is not",
        ),
        (
            lambda: hjb.solve(
                PLANAR_MODEL, replace(PLANAR_PENALTY, running=hjb.ConstantCost(1, 1)), VECTOR_SAMPLES
            ),
            "a ConstantCost",
        ),
        (
            lambda: hjb.recursive_expectation(PLANAR_MODEL, PLANAR_PENALTY, np.tanh),
            "recursive expectation is not supported",
        ),
    ],
)
def test_invalid_or_unsupported_argument_is_named_in_error(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("coupling", [0, 1e-6])
def test_vector_search_leaves_symmetric_saddle(coupling):
    model = hjb.VectorModel([[-0.1, coupling], [0, -0.1]], beta=1, c=[[1, 0]], mean=[0, 0], variance=1)
    penalty = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.QuadraticPrior(10, 10))
    data = hjb.VectorSamples(np.arange(0, 11, 2), np.c_[[0.3, 1.2, 2, 0.5, -1, 0.8]], 1)
    result = hjb.solve(model, penalty, data)
    state = result.at(10)
    assert (state.lower(), state.upper()) == pytest.approx((0.116, 0.878), abs=1e-3)
    assert (result.lower()[-1], result.upper()[-1]) == pytest.approx((0.116, 0.878), abs=1e-3)
