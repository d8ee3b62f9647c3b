"""Compare `kalman_filter` and `fit` with statsmodels, on the same model, likelihood and 100,000 samples."""

import math

import numpy as np
from common import format_duration, print_table, time_call, time_warm_calls
from statsmodels.tsa.api import SARIMAX

import hjb

MODEL = hjb.Model(alpha=-0.1, beta=0.5, mean=2, variance=2.5, level=2)
NOISE_VARIANCE = 1.3
DATA = hjb.simulate(MODEL, np.arange(100_000), noise_variance=NOISE_VARIANCE, seed=0).data


def create_peer_model():
    """Return `MODEL` at unit time steps: an AR(1) process with measurement error."""
    autoregression = math.exp(MODEL.alpha)
    intercept = MODEL.level * (1 - autoregression)
    process_variance = MODEL.variance * (1 - autoregression**2)
    peer_model = SARIMAX(DATA.y, order=(1, 0, 0), trend="c", measurement_error=True)
    peer_model.update([intercept, autoregression, NOISE_VARIANCE, process_variance])
    return peer_model


def format_times(peer_seconds, hjb_seconds):
    return format_duration(peer_seconds), format_duration(hjb_seconds), f"{peer_seconds / hjb_seconds:.0f}"


def iterate_rows():
    peer_model = create_peer_model()
    # `ssm.filter` is the low-level filter, which computes no statistics.
    peer_filter, peer_seconds = time_warm_calls(peer_model.ssm.filter)
    hjb_filter, hjb_seconds = time_warm_calls(lambda: hjb.kalman_filter(MODEL, DATA))
    difference = np.abs(hjb_filter.mean - peer_filter.filtered_state[0]).max()
    yield "Filter", *format_times(peer_seconds, hjb_seconds), f"{difference:.0e} in the mean"

    peer_fit, peer_seconds = time_call(lambda: peer_model.fit(disp=False))
    hjb_fit, hjb_seconds = time_warm_calls(lambda: hjb.fit(DATA))
    difference = hjb_fit.log_likelihood - peer_fit.llf
    yield "Fit", *format_times(peer_seconds, hjb_seconds), f"{difference:+.0e} in the log-likelihood"


if __name__ == "__main__":
    print_table(("Job", "statsmodels", "hjb", "Ratio", "Difference"), iterate_rows())
