"""The exact joint distribution of the signal `dX = α X dt + √β dB` and its integral over one interval."""

import math
from typing import NamedTuple

from hjb.numerics.jit import helper

_MAX_SERIES_EXPONENT = 0.01  # for a smaller `|α · duration|` the closed form loses precision


class SignalTransition(NamedTuple):
    """The distribution of the next value `X'` and of the integral `I = ∫ X dt`, given the initial `X`."""

    growth: float  # the mean of X' is `growth · X`
    integral_weight: float  # the mean of I is `integral_weight · X`
    variance: float  # of X'
    covariance: float  # of X' and I
    integral_variance: float


@helper
def compute_transition(alpha: float, beta: float, duration: float) -> SignalTransition:
    """Compute the transition over an interval of length `duration`."""
    x = alpha * duration
    # `mean_growth` and `mean_squared_growth` are the averages of `e^{αt}` and `e^{2αt}` on the interval.
    mean_growth = 1.0 if abs(x) < 1e-100 else math.expm1(x) / x
    growth = math.exp(x)
    mean_squared_growth = mean_growth * (growth + 1) / 2
    # `integral_factor` is `∫₀¹ ((e^{xs} − 1)/x)² ds`, from its Taylor series or its closed form.
    if abs(x) < _MAX_SERIES_EXPONENT:
        integral_factor = 1 / 3 + x * (1 / 4 + x * (7 / 60 + x * (1 / 24 + x * 31 / 2520)))
    else:
        integral_factor = (mean_squared_growth - 2 * mean_growth + 1) / (x * x)
    integral_weight = duration * mean_growth
    return SignalTransition(
        growth,
        integral_weight,
        beta * duration * mean_squared_growth,
        beta * integral_weight * integral_weight / 2,
        beta * duration**3 * integral_factor,
    )
