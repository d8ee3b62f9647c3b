"""The reference cases in tests/data/reference, and one small problem that many tests share.

benchmarks/baseline.py imports this module with an older release of `hjb`, so it uses only documented names.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import hjb

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "data" / "reference"
DATASET_DIRECTORY = Path(hjb.__file__).parent / "datasets"
FILTER_CASES = sorted(path.stem for path in (REFERENCE_DIRECTORY / "filter").glob("*.json"))

MODEL = hjb.Model(alpha=-0.3, beta=1, mean=0.5, variance=1)
PENALTY = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(30))
PATH = hjb.simulate(MODEL, np.linspace(0, 1, 51), seed=1).data
SAMPLES = hjb.simulate(MODEL, np.linspace(0, 2, 9), noise_variance=1.0, seed=2).data


def load_case(category, name):
    """Return `read_case` of the case `name`. `category` is "filter", "recursive" or "series"."""
    return read_case(REFERENCE_DIRECTORY / category / f"{name}.json")


def read_case(path):
    """Return the model and the penalty of the case at `path`, and the file's whole parsed content."""
    case = json.loads(path.read_text())
    return _create_model(case["model"]), _create_penalty(case["penalty"]), case


def _create_model(fields):
    coefficients = {
        name: hjb.Piecewise(value["from"], value["values"]) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
    return hjb.Model(**coefficients)


def _create_penalty(fields):
    running = fields["running"]
    initial = fields["initial"]
    if initial["kind"] == "sample":
        prior = hjb.SamplePrior(initial["size"])
    else:
        prior = hjb.QuadraticPrior(initial["mean"], initial["log_variance"])
    # JSON has no infinity, so `alpha` and `exponent` may be strings.
    cost = hjb.QuadraticCost(float(running["alpha"]), running["beta"], running.get("cross", 0))
    return hjb.Penalty(
        cost,
        prior,
        k=fields["k"],
        exponent=float(fields["exponent"]),
        cutoff=fields["cutoff"],
        learning=fields.get("learning", False),
    )


def create_observations(case):
    """Return the observations of `case` as an `ObservedPath` or as `Samples`."""
    fields = case["observations"]
    if fields["kind"] == "path":
        return hjb.ObservedPath(fields["t"], fields["y"])
    return hjb.Samples(fields["t"], fields["y"], fields["noise_variance"])


def check_answers(result, case, tolerance_factor=1):
    """Assert that `result` matches every answer of a filter case.

    `tolerance_factor` multiplies all the tolerances except those of the reference filter.
    """
    relative_tolerance = 1e-3 * tolerance_factor
    for answer in case["answers"]:
        state = result.at(answer["t"])
        expected_mean, expected_variance = answer["filter"]
        assert state.mean == pytest.approx(expected_mean, abs=1e-5 * expected_variance**0.5)
        assert state.variance == pytest.approx(expected_variance, rel=1e-5)

        means, variances, expected_kappa = np.array(answer["kappa"]).T
        is_below_cutoff = expected_kappa < (1 - relative_tolerance) * state.cutoff
        np.testing.assert_allclose(
            state.kappa(means, variances)[is_below_cutoff],
            expected_kappa[is_below_cutoff],
            atol=relative_tolerance * case["penalty"]["k"],
            rtol=0,
        )

        # Each payoff with a strike is checked both as a built-in payoff and as a plain function.
        strike = answer["strike"]
        for name, phi in (
            ("mean", hjb.identity),
            ("call", hjb.call(strike)),
            ("call", lambda x, strike=strike: np.maximum(x - strike, 0)),
            ("exceeds", hjb.exceeds(strike)),
            ("exceeds", lambda x, strike=strike: x > strike),
        ):
            band = [state.lower(phi), state.upper(phi)]
            np.testing.assert_allclose(
                band, answer[name], atol=relative_tolerance * np.ptp(answer[name]), rtol=0
            )

        minimax_tolerance = 1e-2 * tolerance_factor * np.ptp(answer["mean"])
        assert state.minimax() == pytest.approx(answer["minimax"], abs=minimax_tolerance)
        if "z" in answer:
            np.testing.assert_allclose(
                state.driver(answer["z"]), answer["driver"], rtol=2e-3 * tolerance_factor
            )


def measure_band_errors(result, case):
    """Return the error of each bound of a "series" case, as a fraction of the reference band's width.

    An error is positive where the band of `result` is wider than the reference. The width is at least its
    mean over time. The axes are payoff (signal, call), time and side (lower, upper).
    """
    reference = case["bands"]
    indices = reference["index"]
    states = [result.at(time) for time in result.times[indices]]
    calls = [hjb.call(strike) for strike in reference["strike"]]
    signal_bands = np.column_stack([result.lower(), result.upper()])[indices]
    call_bands = [(state.lower(call), state.upper(call)) for state, call in zip(states, calls, strict=True)]
    actual = np.array([signal_bands, call_bands])
    expected = np.array([reference["mean"], reference["call"]])
    widths = np.diff(expected)
    outward_signs = (-1, 1)
    return (actual - expected) * outward_signs / np.maximum(widths, widths.mean(axis=1, keepdims=True))
