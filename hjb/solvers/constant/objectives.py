"""The objectives of the local searches among constant models, and their derivatives."""

import math
from typing import Any

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.expectations.objective import (
    QUERY,
    Objective,
    differentiate_aversion_penalty,
    evaluate_weighted_moment,
)
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.solvers.constant.filter_table import COST, MEAN, VARIANCE, FilterOutput
from hjb.solvers.constant.parameter_space import BETA
from hjb.solvers.constant.trust_region import QuadraticModel
from hjb.typing import Array

DIFFERENCE_STEP = 1e-3

# The kinds of objective. Each but `COORDINATE` is a reward minus the aversion penalty `(cost/k)^exponent`.
MIN_COST = 0  # no reward
COORDINATE = 1  # `weight` times one coordinate of the model
EXPECTATION = 2  # the reward is `weight · E[φ − origin]`
SQUARED_EXPECTATION = 3  # the reward is `weight · E[(φ − origin)²]`
TARGET_STATE = 4  # the reward is minus the squared, whitened distance of `(mean, log variance)` from a target

# The status of a search.
RUNNING = 0
CONVERGED = 1
BLOCKED = 2  # by the edge of the filter table, or by overflow

# One local maximisation, subject to `normalized_cost ≤ limit`: its objective, its settings and its state.
LOCAL_PROBLEM = np.dtype(
    [
        *QUERY.descr,
        ("kind", "i8"),
        ("coordinate", "i8"),
        ("target_mean", "f8"),
        ("target_log_variance", "f8"),
        ("whitening_mean", "f8"),  # these three are the upper triangular whitening matrix, by rows
        ("whitening_cross", "f8"),
        ("whitening_log_variance", "f8"),
        ("min_variance", "f8"),  # a floor for the finite differences of the reward
        ("accuracy", "f8"),  # the search ends when the predicted increase is less
        ("status", "i8"),
        ("radius", "f8"),  # of the trust region
        ("value", "f8"),  # the objective at the current point, whose `FilterOutput` follows
        ("mean", "f8"),
        ("variance", "f8"),
        ("normalized_cost", "f8"),
    ]
)
_DEFAULT_FIELDS = {"k": 1.0, "exponent": math.inf, "limit": 1.0, "min_variance": 1e-100}


def create_local_problems(time_indices: Array, kind: int, **fields: Array | float) -> Array:
    """Return a `LOCAL_PROBLEM` at each of `time_indices`: by default within the cutoff, with no penalty."""
    problems = np.zeros(len(time_indices), LOCAL_PROBLEM)
    problems["time_index"] = time_indices
    problems["kind"] = kind
    for name, values in (_DEFAULT_FIELDS | fields).items():
        problems[name] = values
    return problems


def get_outputs(problems: Array) -> Array:
    """Return a row with the `FilterOutput` at the current point of each problem."""
    return np.column_stack([problems[name] for name in FilterOutput._fields])


@helper
def _evaluate_reward(polynomial: PiecewisePolynomial, problem: Any, mean: float, variance: float) -> float:
    kind = problem["kind"]
    if kind == TARGET_STATE:
        mean_error = mean - problem["target_mean"]
        log_variance_error = math.log(variance) - problem["target_log_variance"]
        first = problem["whitening_mean"] * mean_error + problem["whitening_cross"] * log_variance_error
        second = problem["whitening_log_variance"] * log_variance_error
        return -(first**2 + second**2)
    if kind in (MIN_COST, COORDINATE):
        return 0.0
    # Not `load_objective`: Numba would warn that it treats this record as a subtype of `QUERY`.
    squared = kind == SQUARED_EXPECTATION
    objective = Objective(
        problem["weight"], problem["origin"], problem["k"], problem["exponent"], problem["limit"], squared
    )
    return evaluate_weighted_moment(objective, polynomial, mean, math.sqrt(variance))


@helper
def _differentiate_penalty(problem: Any, cost: float) -> tuple[float, float, float]:
    """Return the aversion penalty, and its first and second derivatives.

    A linear penalty continues below zero, so that a search can find a model cheaper than any so far.
    """
    if problem["exponent"] == 1:
        return cost / problem["k"], 1 / problem["k"], 0.0
    return differentiate_aversion_penalty(cost, problem["k"], problem["exponent"])


@inlined
def evaluate_local_objective(
    polynomial: PiecewisePolynomial, problem: Any, output: FilterOutput, point: Array
) -> float:
    """Return the objective of `problem` at `point`, whose filter gives `output`. φ is `polynomial`."""
    if problem["kind"] == COORDINATE:
        value = point[problem["coordinate"]]
        return problem["weight"] * (abs(value) if problem["coordinate"] == BETA else value)
    reward = _evaluate_reward(polynomial, problem, output.mean, output.variance)
    return reward - _differentiate_penalty(problem, output.normalized_cost)[0]


@helper
def differentiate_local_objective(
    polynomial: PiecewisePolynomial,
    problem: Any,
    output: FilterOutput,
    basis: Array,
    gradients: Array,
    hessians: Array,
    out: QuadraticModel,
) -> None:
    """Set `out` to the objective's derivatives along the rows of `basis`.

    `gradients` and `hessians` are those of each field of `output`. The reward is differenced in `q`, the
    mean, and `v`, the log variance, and the chain rule does the rest, so φ is integrated only six times.
    """
    mean = output.mean
    variance = max(output.variance, problem["min_variance"])
    mean_step = DIFFERENCE_STEP * math.sqrt(variance)
    larger_variance = variance * math.exp(DIFFERENCE_STEP)
    center = _evaluate_reward(polynomial, problem, mean, variance)
    right = _evaluate_reward(polynomial, problem, mean + mean_step, variance)
    left = _evaluate_reward(polynomial, problem, mean - mean_step, variance)
    above = _evaluate_reward(polynomial, problem, mean, larger_variance)
    below = _evaluate_reward(polynomial, problem, mean, variance**2 / larger_variance)
    corner = _evaluate_reward(polynomial, problem, mean + mean_step, larger_variance)

    reward_q = (right - left) / (2 * mean_step)
    reward_qq = (right - 2 * center + left) / mean_step**2
    reward_v = (above - below) / (2 * DIFFERENCE_STEP)
    reward_vv = (above - 2 * center + below) / DIFFERENCE_STEP**2 - reward_v  # R² ∂²/∂R², not ∂²/∂v²
    reward_qv = (corner - right - above + center) / (mean_step * DIFFERENCE_STEP)
    _, penalty_slope, penalty_curvature = _differentiate_penalty(problem, output.normalized_cost)

    for i in range(len(basis)):
        q_i = gradients[MEAN, i]
        v_i = gradients[VARIANCE, i] / variance
        if problem["kind"] == COORDINATE:
            out.gradient[i] = problem["weight"] * basis[i, problem["coordinate"]]
        else:
            out.gradient[i] = reward_q * q_i + reward_v * v_i - penalty_slope * gradients[COST, i]
        for j in range(len(basis)):
            q_j = gradients[MEAN, j]
            v_j = gradients[VARIANCE, j] / variance
            reward_term = reward_qq * q_i * q_j + reward_qv * (q_i * v_j + v_i * q_j) + reward_vv * v_i * v_j
            filter_term = (
                reward_q * hessians[MEAN, i, j]
                + reward_v * hessians[VARIANCE, i, j] / variance
                - penalty_slope * hessians[COST, i, j]
            )
            penalty_term = penalty_curvature * gradients[COST, i] * gradients[COST, j]
            out.hessian[i, j] = reward_term + filter_term - penalty_term


@kernel
def evaluate_sample(
    polynomial: PiecewisePolynomial, problems: Array, outputs: Array, rewards: Array, values: Array
) -> None:
    """Set the reward and the objective of each problem at each model of its time's `outputs`.

    The objective is −∞ at a model that costs more than the problem's limit.
    """
    polynomial = borrowed(polynomial)
    for row in range(len(problems)):
        problem = problems[row]
        time_index = problem["time_index"]
        for model in range(outputs.shape[1]):
            mean = outputs[time_index, model, MEAN]
            variance = outputs[time_index, model, VARIANCE]
            cost = outputs[time_index, model, COST]
            rewards[row, model] = _evaluate_reward(polynomial, problem, mean, variance)
            values[row, model] = -math.inf
            if cost <= problem["limit"]:
                values[row, model] = rewards[row, model] - _differentiate_penalty(problem, cost)[0]
