"""The steps of the scalar filter on a time mesh, and the starts that are particular to that filter."""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, Gaussian, get_interval_coefficients, propagate_gaussian
from hjb.numerics.jit import borrowed, helper, kernel
from hjb.solvers.trajectory.scalar_simulation import ALPHA, BETA, GAIN, LOWER, UPPER
from hjb.solvers.trajectory.time_mesh import BASE_STEP_EXPONENT, compute_max_exponent
from hjb.typing import Array

# The bounds on the offsets of α and β, and the offsets that spend the budget in unit time.
LIMITS = np.dtype(
    [(f"{name}_{field}", "f8") for name in ("alpha", "beta") for field in ("scale", "lower", "upper")],
    align=True,
)
_MAX_ALPHA_STEP_COUNT = 8
_MAX_WINDOW_EXTENSION = 40.0  # memory times
_PULSE_AGE = 0.25  # memory times
_CLIPPED_FACTOR = 1e3  # a direction this many times its bound stays on the bound when it is scaled


class ScalarCoefficients(NamedTuple):
    """The reference model, the data and the limits on the parameters, along all of the data."""

    discretized: DiscretizedModel
    gains: Array  # by time node: c over the noise's standard deviation
    values: Array  # by time node: the observation over that deviation, or NaN
    ages: Array  # by time node: the memory times since the start of the data
    limit_indices: Array  # by interval: its row of `limits`
    limits: Array  # of the type `LIMITS`


@helper
def _estimate_memory_extension(coefficients: ScalarCoefficients, last_node: int, window: float) -> float:
    """Return the memory times of forgetting that the budget can cancel, with β at its bound or α at zero."""
    reference_nodes = coefficients.discretized.time_nodes
    alpha_cost = 0.0
    alpha_extension = 0.0
    beta_cost = 0.0
    beta_extension = 0.0
    for interval in range(last_node - 1, -1, -1):
        age = coefficients.ages[last_node] - coefficients.ages[interval + 1]
        if age > min(window + max(beta_extension, alpha_extension), _MAX_WINDOW_EXTENSION):
            break
        limits = coefficients.limits[coefficients.limit_indices[interval]]
        duration = reference_nodes[interval + 1] - reference_nodes[interval]
        if limits.beta_lower < 0 < limits.beta_scale and beta_cost < 1:
            cost = duration * (limits.beta_lower / limits.beta_scale) ** 2
            forgetting = coefficients.ages[interval + 1] - coefficients.ages[interval]
            beta_extension += forgetting * min((1 - beta_cost) / cost, 1.0)
            beta_cost += cost
        alpha = coefficients.discretized.alpha[interval]
        if alpha < 0 < limits.alpha_scale and alpha_cost < 1:
            cost = duration * (alpha / limits.alpha_scale) ** 2
            alpha_extension -= alpha * duration * min((1 - alpha_cost) / cost, 1.0)
            alpha_cost += cost
    return min(max(beta_extension, alpha_extension), _MAX_WINDOW_EXTENSION)


@kernel
def build_time_nodes(
    coefficients: ScalarCoefficients, last_node: int, window: float, is_graded: bool, out: Array
) -> int:
    """Write the coarsest mesh into the end of `out`, and return its node count, or -1 if `out` is too short.

    It extends back from `last_node` over `window` memory times and the forgetting that a model can cancel.
    If `is_graded`, its steps lengthen with their age.
    """
    coefficients, out = borrowed((coefficients, out))
    reference_nodes = coefficients.discretized.time_nodes
    window += _estimate_memory_extension(coefficients, last_node, window)
    node_count = 1
    out[-1] = reference_nodes[last_node]
    for interval in range(last_node - 1, -1, -1):
        alpha, beta, information, _ = get_interval_coefficients(coefficients.discretized, interval)
        duration = reference_nodes[interval + 1] - reference_nodes[interval]
        age = coefficients.ages[last_node] - coefficients.ages[interval + 1]
        if age >= window:
            break
        rate = math.sqrt(alpha * alpha + beta * information)
        forgetting_rate = rate if information > 0 else max(-alpha, 0.0)
        # A cheap α changes the filter by many e-foldings, even where the reference is at rest.
        alpha_exponent = coefficients.limits[coefficients.limit_indices[interval]].alpha_scale * math.sqrt(
            duration
        )
        rate = max(rate, min(alpha_exponent / 2, BASE_STEP_EXPONENT * _MAX_ALPHA_STEP_COUNT) / duration)
        remaining = duration
        while remaining > 0 and age < window:
            step_count = math.ceil(min(remaining * rate / compute_max_exponent(age * is_graded), 1e15))
            step = max(remaining / max(step_count, 1), 64 * np.spacing(abs(out[-node_count])))
            remaining = remaining - step if remaining > 1.5 * step else 0.0
            age += step * forgetting_rate
            if node_count == len(out):
                return -1
            node_count += 1
            out[-node_count] = reference_nodes[interval] + remaining
    return node_count


@kernel
def fill_steps(
    coefficients: ScalarCoefficients,
    time_nodes: Array,
    steps: Array,
    ages: Array,
    bounds: Array,
    intervals: Array,
) -> tuple[float, float]:
    """Fill in all but row 0 of `steps` and of the lower and upper `bounds`; return the first node's state.

    `intervals` gets the index of the reference model's interval that contains each step.
    """
    coefficients, time_nodes, steps, bounds = borrowed((coefficients, time_nodes, steps, bounds))
    discretized = coefficients.discretized
    interval = np.searchsorted(discretized.time_nodes, time_nodes[0], side="right") - 1
    start = Gaussian(discretized.mean[interval], discretized.variance[interval])
    if time_nodes[0] > discretized.time_nodes[interval]:
        start = propagate_gaussian(
            start,
            get_interval_coefficients(discretized, interval),
            time_nodes[0] - discretized.time_nodes[interval],
        )
    ages[0] = 0.0
    for row in range(1, len(time_nodes)):
        step = steps[row]
        intervals[row - 1] = interval
        step.duration = time_nodes[row] - time_nodes[row - 1]
        step.alpha, step.beta, step.information, step.information_input = get_interval_coefficients(
            discretized, interval
        )
        limits = coefficients.limits[coefficients.limit_indices[interval]]
        root_duration = math.sqrt(step.duration)
        step.alpha_scale = limits.alpha_scale / root_duration
        step.beta_scale = limits.beta_scale / root_duration
        if limits.alpha_scale > 0:
            bounds[LOWER, row, ALPHA] = limits.alpha_lower / step.alpha_scale
            bounds[UPPER, row, ALPHA] = limits.alpha_upper / step.alpha_scale
        if limits.beta_scale > 0:
            bounds[LOWER, row, BETA] = limits.beta_lower / step.beta_scale
            bounds[UPPER, row, BETA] = limits.beta_upper / step.beta_scale
        fraction = step.duration / (discretized.time_nodes[interval + 1] - discretized.time_nodes[interval])
        ages[row] = ages[row - 1] + fraction * (coefficients.ages[interval + 1] - coefficients.ages[interval])
        step.gain = 0.0
        step.value = math.nan
        if time_nodes[row] == discretized.time_nodes[interval + 1]:
            interval += 1
            step.gain = coefficients.gains[interval]
            step.value = coefficients.values[interval]
        if bounds.shape[2] > GAIN and not math.isnan(step.value):
            bounds[LOWER, row, GAIN] = -math.inf
            bounds[UPPER, row, GAIN] = math.inf
    total = ages[-1]  # so far they count forwards, from the first node
    for row in range(len(ages)):
        ages[row] = total - ages[row]
    return start.mean, start.variance


@kernel
def fill_boundary_directions(lower: Array, ages: Array, cost: float, directions: Array) -> int:
    """Write directions that keep β at its bound in `lower` over a final span, and return their count.

    Such a model averages the data over that span. A pulse of β just before it, which takes the rest of
    `cost`, discards the earlier data. Each length of the span can have its own local optimum. The last two
    directions have no pulse.
    """
    last_row = len(lower) - 1
    affordable_cost = 0.0
    first_row = last_row + 1
    while first_row > 1 and affordable_cost + lower[first_row - 1, BETA] ** 2 <= cost:
        first_row -= 1
        affordable_cost += lower[first_row, BETA] ** 2
    max_length = last_row + 1 - first_row
    if max_length == 0:
        return 0
    pulse_count = min(len(directions) - 2, max_length)
    for index in range(pulse_count + 2):
        has_pulse = index < pulse_count
        length = (max_length + 1) // 2 if index == pulse_count else max_length
        if has_pulse:  # more of the short spans, whose optima are further apart
            fraction = (index + 1) / pulse_count
            length = index + 1 + round((max_length - pulse_count) * fraction**2)
        span_cost = 0.0
        for row in range(last_row + 1 - length, last_row + 1):
            directions[index, row, BETA] = _CLIPPED_FACTOR * lower[row, BETA] / math.sqrt(cost)
            span_cost += lower[row, BETA] ** 2
        pulse_end = last_row - length
        pulse_start = pulse_end
        while pulse_start > 1 and ages[pulse_start - 1] < ages[pulse_end] + _PULSE_AGE:
            pulse_start -= 1
        height = math.sqrt(max(1 - span_cost / cost, 0.0) / (pulse_end + 1 - pulse_start))
        for row in range(pulse_start, pulse_end + 1 if has_pulse else 0):
            directions[index, row, BETA] = height if row else -height  # the prior's control is a precision
    return pulse_count + 2
