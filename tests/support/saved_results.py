"""New computations on a loaded result, which need all of its data and not only its stored table."""

from contextlib import suppress

import numpy as np

import hjb


def use_state(state):
    values = {
        "upper_sine": state.upper(np.sin),
        "lower_square": state.lower(np.square),
        "minimax": state.minimax(),
        "less_averse_upper": state.with_aversion(k=0.5).upper(),
    }
    # A sampled coefficient is unknown after the last time. The expected values say which results have one.
    with suppress(ValueError):
        values["forecast_upper"] = state.forecast(state.time + 0.05).upper()
    return values


def use_result(result):
    return {"upper_cosine": result.upper(np.cos), **use_state(result.at(result.times[-1]))}


def use_price(price):
    path = hjb.ObservedPath([0, 0.1, 0.25], [0, 0.3, 0.2])
    trajectory = price.along(path)
    return {"value": trajectory.value, "z": trajectory.z, "drift": trajectory.drift, "static": price.static}


def use_fit(fit):
    filtered = hjb.kalman_filter(fit.model, fit.data)
    return {"last_mean": filtered.mean[-1], "alpha_weight": fit.constant_penalty().running.alpha_weight}


def use_worst_case(worst_case):
    times = np.linspace(0.05, 0.95, 5)
    data = hjb.Samples(times, np.cos(times), 1)
    return {"mean": hjb.kalman_filter(worst_case.model, data).mean}


def use_simulation(simulation):
    if isinstance(simulation.data, hjb.Events):
        return {"probabilities": hjb.wonham_filter(hjb.Chain(1, [1, 2]), simulation.data).probabilities}
    return {"mean": hjb.kalman_filter(hjb.VectorModel(alpha=[-1, -2]), simulation.data).mean}


def use_loaded_result(result):
    """Return named values that are computed from `result`. A result that is only a table has none."""
    match result:
        case hjb.State():
            return use_state(result)
        case hjb.Result():
            return use_result(result)
        case hjb.Bands():
            return use_result(result.result)
        case hjb.Price():
            return use_price(result)
        case hjb.Fit():
            return use_fit(result)
        case hjb.WorstCase():
            return use_worst_case(result)
        case hjb.Simulation():
            return use_simulation(result)
        case hjb.Evolution():
            axis = result.problem.axes[0]
            return {"interpolated": result.at(result.times[-1], np.linspace(axis.low, axis.high, 7)[1:-1])}
    return {}
