"""Faults that are common in filtering and Hamilton–Jacobi libraries, checked on each solver variant."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hjb
from tests.oracles.naive import integrate_filter_equations, maximize_over_models
from tests.support.bands import compute_band
from tests.support.cases import MODEL, PENALTY, SAMPLES

KNOWN_PARAMETERS = hjb.QuadraticCost(math.inf, math.inf)
VARIANTS = {
    "grid": (PENALTY, {}),
    "upwind": (PENALTY, {"scheme": "upwind"}),
    "first order": (PENALTY, {"order": 1, "grid": 48}),
    "quadratic": (PENALTY, {"method": "quadratic"}),
    "direct": (PENALTY, {"method": "direct"}),
    "learning": (replace(PENALTY, learning=True), {}),
    "uncertain c": (replace(PENALTY, c_weight=200), {"grid": 32}),
    "constant": (replace(PENALTY, running=hjb.ConstantCost(5, 10)), {}),
}
parametrize_variants = pytest.mark.parametrize("variant", VARIANTS)


def solve(variant, data, model=MODEL, **options):
    penalty, settings = VARIANTS[variant]
    return hjb.solve(model, penalty, data, **settings, **options)


@parametrize_variants
def test_kappa_is_infinite_outside_grid_and_at_nonpositive_variance(variant):
    result = solve(variant, hjb.Samples([0, 0.5], [0.3, 1], 1))
    state = result.at(0.5)
    far = state.mean + np.array([-1e300, -1e3, -10, 10, 1e3, math.inf])
    assert np.isposinf(state.kappa(far, state.variance)).all()
    assert np.isposinf(state.kappa(state.mean, [-1, -1e-300, 0, 1e-300, 1e300, math.inf])).all()
    for time in (-1e-3, 0.501):
        with pytest.raises(ValueError, match="outside the data"):
            result.at(time)


@pytest.mark.parametrize("variant", ["grid", "first order", "quadratic", "learning"])
def test_kappa_is_infinite_on_boundary_cells(variant):
    state = solve(variant, SAMPLES).at(2)
    cells = state.get_table()
    is_boundary = np.pad(np.zeros(np.subtract(cells["q"].shape, 2), bool), 1, constant_values=True)
    assert np.isposinf(state.kappa(cells["q"][is_boundary], cells["R"][is_boundary])).all()
    assert np.isfinite(state.kappa(cells["q"], cells["R"])).sum() > 50


@pytest.mark.parametrize("scheme", ["lax-friedrichs", "upwind"])
@pytest.mark.parametrize("order", [1, 5])
def test_steps_below_float32_resolution_still_accumulate(scheme, order):
    sparse, dense = (hjb.ObservedPath(t, 2 * t) for t in (np.linspace(0, 0.2, n) for n in (2, 20_001)))
    start, coarse, fine = (
        compute_band(hjb.solve(MODEL, PENALTY, data, times=time, scheme=scheme, order=order, grid=32))
        - hjb.kalman_filter(MODEL, data, time).mean
        for data, time in ((sparse, 0), (sparse, 0.2), (dense, 0.2))
    )
    assert np.abs(fine - coarse).max() < 0.1 * np.abs(coarse - start).max()


def test_rounding_error_does_not_accumulate_over_dense_observations():
    sparse, dense = (hjb.ObservedPath(t, 2 * t) for t in (np.linspace(0, 0.02, n) for n in (2, 60_001)))
    coarse, fine = (
        compute_band(hjb.solve(MODEL, PENALTY, data, times=0.02, grid=24)) for data in (sparse, dense)
    )
    np.testing.assert_allclose(fine, coarse, atol=2e-6)


@parametrize_variants
def test_missing_observations_give_prior_and_forecast(variant):
    first_missing, all_missing = (
        solve(variant, hjb.Samples([0, 0.5, 1], y, 1)) for y in ([None, 1, 2], [None] * 3)
    )
    np.testing.assert_allclose(
        first_missing.mean, integrate_filter_equations(MODEL, first_missing.problem.data)[:, 0]
    )
    # Under this prior, the most distant mean that costs 3 lies √(e^{1/5} − 1) from the model's.
    prior = MODEL.mean + np.array([-1, 1]) * math.sqrt(math.expm1(0.2))
    tolerance = 2e-2 if variant in ("first order", "quadratic") else 1e-3
    np.testing.assert_allclose(
        [compute_band(first_missing)[:, 0], compute_band(all_missing)[:, 0]], [prior] * 2, atol=tolerance
    )
    forecast = solve(variant, hjb.Samples([0], [None], 1)).at(0).forecast(1)
    np.testing.assert_allclose(compute_band(all_missing)[:, 2], compute_band(forecast), atol=tolerance)
    np.testing.assert_allclose(all_missing.mean, MODEL.mean * np.exp(MODEL.alpha * all_missing.times))


@parametrize_variants
def test_gap_equals_same_span_of_missing_values(variant):
    gap = hjb.Samples([0, 3], [1, 2], 1)
    missing = hjb.Samples(np.arange(13) / 4, [1, *[None] * 11, 2], 1)
    gap_band, missing_band = (compute_band(solve(variant, data, times=3)) for data in (gap, missing))
    np.testing.assert_allclose(
        gap_band, missing_band, atol=np.ptp(gap_band) * (3e-2 if variant == "first order" else 2e-3)
    )


@pytest.mark.parametrize("variant", ["grid", "upwind", "direct"])
def test_uneven_times_match_independent_optimization(variant):
    data = hjb.Samples([0, 0.1, 0.11, 2], [0.3, -0.2, 0.4, 1.5], 1)
    penalty = replace(PENALTY, k=2, exponent=2)
    expected = maximize_over_models(
        MODEL,
        data,
        lambda t, a, b: 5 * (a - MODEL.alpha) ** 2 + 10 * (b - MODEL.beta) ** 2,
        lambda q, variance: 15 * (((q - 0.5) ** 2 + 1) / variance - 1 + np.log(variance)),
        lambda q, variance: q,
        k=2,
        exponent=2,
        substep_count=24,
    )
    assert hjb.solve(MODEL, penalty, data, **VARIANTS[variant][1]).upper()[-1] == pytest.approx(
        expected, abs=3e-4
    )


@parametrize_variants
def test_result_includes_current_observation_but_not_next(variant):
    baseline, perturbed = (solve(variant, hjb.Samples([0, 0.3, 0.6, 0.9], [0, 0, y, 0], 1)) for y in (0, 2))
    for change in (perturbed.mean - baseline.mean, *(compute_band(perturbed) - compute_band(baseline))):
        assert np.abs(change[:2]).max() < 2e-3
        assert change[2] > max(0.3, change[3])
    frame = perturbed.to_frame().set_index("time")
    assert frame.loc[0.6, "upper"] == pytest.approx(perturbed.at(0.6).upper(), abs=1e-3)


@pytest.mark.parametrize(
    "beta", [hjb.Piecewise([0, 0.4], [1, 6]), lambda t: 1 + 8 * t], ids=["steps", "ramp"]
)
@pytest.mark.parametrize(
    "settings", [{}, {"scheme": "upwind"}, {"method": "quadratic"}, {"method": "direct"}]
)
@pytest.mark.parametrize("data", [hjb.ObservedPath([0, 1], [0, 2]), hjb.Samples([0, 1], [0, 2], 1)], ids=repr)
def test_beta_may_change_between_observations(beta, settings, data):
    """Only the prior's mean is uncertain, so the band's ends are two ordinary filters."""
    model = replace(MODEL, beta=beta)
    penalty = hjb.Penalty(KNOWN_PARAMETERS, hjb.QuadraticPrior(3, math.inf))
    expected = [integrate_filter_equations(model, data, mean=MODEL.mean + shift)[-1, 0] for shift in (-1, 1)]
    actual = compute_band(hjb.solve(model, penalty, data, **settings))[:, -1]
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.ptp(expected))


def get_global_generator_state():
    """Return the Mersenne Twister's key and position. Most draws advance only the position."""
    _, key, position, has_cached_normal, cached_normal = np.random.get_state()  # noqa: NPY002
    return key.tolist(), position, has_cached_normal, cached_normal


def test_global_generator_state_changes_with_every_draw():
    states = []
    for _ in range(3):
        np.random.random()  # noqa: NPY002
        states.append(get_global_generator_state())
    assert states[0] != states[1] != states[2]


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: hjb.simulate(MODEL, [0, 1], seed=seed).data.y[1],
        lambda seed: hjb.simulate(MODEL, [0, 1], noise_variance=1, seed=seed).data.y[1],
        lambda seed: (
            hjb.recursive_expectation(MODEL, PENALTY, seed=seed, steps=4, paths=100, method="quadratic").value
        ),
        lambda seed: hjb.recursive_expectation(MODEL, PENALTY, seed=seed, steps=4, paths=100, grid=16).value,
    ],
    ids=["path", "samples", "quadratic price", "price"],
)
def test_seed_determines_draw_without_using_global_generator(draw):
    before = get_global_generator_state()
    assert draw(0) == draw(0) != draw(1)
    assert get_global_generator_state() == before


EXTREME_MODEL = hjb.Model(alpha=0, beta=1e-12, c=1e3, variance=1e12)
OFFSET_VALUES = np.array([0.3, 0.1, 0.8, 0.4, 0.9, 0.7]) + 1e3


@pytest.mark.parametrize("variant", ["grid", "upwind", "quadratic", "direct", "learning", "constant"])
def test_extreme_scales_give_running_mean_and_expected_band_width(variant):
    penalty, settings = VARIANTS[variant]
    counts = np.arange(1, 7)
    running = type(penalty.running)(1e6, 1e24)
    data = hjb.Samples(counts / 10, OFFSET_VALUES, 1)
    result = hjb.solve(EXTREME_MODEL, replace(penalty, running=running), data, **settings)
    np.testing.assert_allclose(result.mean, OFFSET_VALUES.cumsum() / counts / 1e3, rtol=1e-9)
    np.testing.assert_allclose(result.variance, 1e-6 / counts, rtol=1e-5)
    # To first order a drift moves the estimate by its integral against the fraction of the data so far.
    fractions = counts[:-1] / 6
    sensitivity = 0.1 * fractions.sum() if variant == "constant" else math.sqrt(0.1 * fractions @ fractions)
    width = np.ptp(compute_band(result)[:, -1])
    expected = 2 * sensitivity * math.sqrt(3 / 1e6)
    if variant == "learning":
        assert 0.8 * expected < width < expected
    else:
        assert width == pytest.approx(expected, 3e-3)


@pytest.mark.parametrize("model", [replace(MODEL, variance=1e12), EXTREME_MODEL], ids=["diffuse", "extreme"])
def test_diffuse_prior_on_path_matches_direct_method(model):
    data = hjb.simulate(replace(model, variance=1), np.linspace(0, 1, 11), seed=0).data
    penalty = replace(PENALTY, running=hjb.QuadraticCost(1e3, 1e3 / model.beta))
    grid, direct = (
        compute_band(hjb.solve(model, penalty, data, times=1, method=method)) for method in ("grid", "direct")
    )
    np.testing.assert_allclose(grid, direct, atol=2e-3 * np.ptp(direct))


def test_penalty_far_from_the_model_scale_is_solved_unless_the_grid_is_fixed():
    data = hjb.Samples([0, 0.1], OFFSET_VALUES[:2], 1)
    with pytest.raises(hjb.SolverError, match="use method='direct'"):
        solve("grid", data, EXTREME_MODEL, grid=32)
    growth = math.exp(math.sqrt(3 / 5 * 0.1))  # all the cost is spent on alpha, since noise would undo it
    expected = (growth * OFFSET_VALUES[0] + growth**2 * OFFSET_VALUES[1]) / (1 + growth**2) / 1e3
    for variant in ("grid", "direct"):
        assert solve(variant, data, EXTREME_MODEL).upper()[-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("learning", [False, True])
def test_driver_is_unsupported_with_uncertain_c(learning):
    state = hjb.solve(MODEL, replace(PENALTY, c_weight=200, learning=learning), SAMPLES, grid=24).at(2)
    with pytest.raises(hjb.UnsupportedError, match=r"the driver g\(z\) is not supported .*c_weight"):
        state.driver(1.0)
