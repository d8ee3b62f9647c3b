"""The loss in Y₀ from a fitted stopping rule that is not optimal.

The correction estimates the value of the fitted rule, which is a lower bound. Nested simulation measures the
loss: at states of outer paths near the rule's boundary, inner paths estimate the true continuation value, and
the loss is the sum of what the better decision would gain. A `Simulated` process cannot start inner paths, so
its loss is estimated from the disagreement between two fits.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bsde.forward.importance_sampling import MixtureSampler
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_path_likelihood
from bsde.method import Theta
from bsde.scheme.adjoint import sum_residuals
from bsde.scheme.step import PathValues
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

INNER_PATH_COUNT = 32  # for each sampled state
MAX_DECISION_TIME_COUNT = 8
MAX_INNER_STEP_COUNT = 400  # over all the decision times of a batch
# The width of the sampled region around the boundary, in local standard deviations of Y up to the horizon.
BOUNDARY_WIDTH = 0.02
# The standard errors of the two estimates of the loss, relative to the loss.
NESTED_RELATIVE_ERROR = 0.5  # the estimate is a first-order term
FOLD_RELATIVE_ERROR = 1.5  # two fits do not show the error that they have in common


class _StoppingDecisions(NamedTuple):
    """The decisions of M outer paths at one time.

    Attributes:
        state: The paths.
        margins: (M,) the fitted continuation value minus the obstacle. A path stops where it is negative.
        weights: (M,) the discount factor times the likelihood ratio, or 0 on a path that stopped earlier.
        importances: (M,) proportional to the probability that inner paths start from this state.
    """

    state: PathState
    margins: Array
    weights: Array
    importances: Array


def sample_stopping_loss(
    fit: SweepFit,
    theta: Theta,
    forward: MarkovProcess,
    path_count: int,
    sampler: MixtureSampler | None,
    rng: np.random.Generator,
) -> Array:
    """Sample the loss (n, 1) by nested simulation, with `path_count` outer paths and as many inner ones."""
    decisions = _simulate_decisions(fit, forward, path_count, sampler, rng)
    time_count = int(np.clip(MAX_INNER_STEP_COUNT // len(fit.steps), 2, MAX_DECISION_TIME_COUNT))
    sample_count = max(path_count // INNER_PATH_COUNT // time_count, 2)
    losses = np.zeros(sample_count)
    time_importances = np.array([decision.importances.sum() for decision in decisions])
    if not time_importances.any():
        return losses[:, None]
    # Systematic sampling of the times bounds the work on a fine grid.
    quantiles = (np.arange(time_count) + rng.uniform()) / time_count
    for index in np.searchsorted(time_importances.cumsum(), quantiles * time_importances.sum()):
        state, margins, weights, importances = decisions[index]
        rows = rng.choice(path_count, sample_count, p=importances / time_importances[index])
        gains = _estimate_gains(fit, theta, forward, state[rows], margins[rows], rng)
        losses += gains * weights[rows] / importances[rows]
    return losses[:, None] * time_importances.sum() / (path_count * time_count)


def sample_fold_loss(fit: SweepFit, other_fit: SweepFit, fold_count: int, states: list[PathState]) -> Array:
    """Sample the loss (M, 1) from two fits that each leave out one of `fold_count` folds of the `states`.

    The loss is half the mean squared error of the fit, times the density of paths at the boundary. The
    error is unknown, so the difference between the two fits replaces it: summing |difference| over the paths
    on which their decisions differ estimates the same product for that difference.
    """
    path_count = len(states[0])
    weights = np.ones(path_count)
    losses = np.zeros(path_count)
    for earlier_state, state in pairwise(states[:-1]):
        values = fit.evaluate(state)
        weights *= _compute_step_weights(values, state.t - earlier_state.t)
        if fit.equation.evaluate_active_obstacle(state) is not None:
            other_values = other_fit.evaluate(state)
            differences = np.abs(values.continuation_value - other_values.continuation_value)[:, 0]
            losses += weights * differences * (values.is_stopped != other_values.is_stopped)
            weights *= ~values.is_stopped
    # The difference has 2 / (fold_count − 1) times the variance of one fit's error.
    return losses[:, None] * (fold_count - 1) / 4


def _compute_step_weights(values: PathValues, h: float) -> Array:
    """Return the likelihood ratio times the discount factor of the step of length h that led to `values`."""
    return compute_path_likelihood([values.state]) * np.exp(h * values.f_y[:, 0, 0])


def _simulate_decisions(
    fit: SweepFit,
    forward: MarkovProcess,
    path_count: int,
    sampler: MixtureSampler | None,
    rng: np.random.Generator,
) -> list[_StoppingDecisions]:
    """Simulate outer paths, and return their decisions at each interior time at which they can stop."""
    state = forward.create_initial_state(path_count)
    weights = np.ones(path_count)
    decisions = []
    for t in fit.times[1:-1]:
        h = t - state.t
        state = forward.sample_step(state, t, rng, sampler=sampler)
        values = fit.evaluate(state)
        weights = weights * _compute_step_weights(values, h)
        obstacle = fit.equation.evaluate_active_obstacle(state)
        if obstacle is None:
            continue
        margins = (values.continuation_value - obstacle)[:, 0]
        widths = BOUNDARY_WIDTH * np.linalg.norm(values.z[:, 0], axis=1) * np.sqrt(fit.times[-1] - t)
        widths += widths.mean() / 10 + 1e-9 * fit.y_scale[0] + np.finfo(float).tiny  # positive where Z = 0
        importances = weights * widths / (1 + (margins / widths) ** 2)
        # Continuing cannot be wrong where the obstacle is below every value at the next time.
        importances *= (margins < 0) | (obstacle[:, 0] > fit.steps[state.step].min_mean)
        position = PathState(state.step, state.t, state.x)  # frees the increments
        decisions.append(_StoppingDecisions(position, margins, weights, importances))
        weights = weights * ~values.is_stopped
    return decisions


def _estimate_gains(
    fit: SweepFit,
    theta: Theta,
    forward: MarkovProcess,
    state: PathState,
    margins: Array,
    rng: np.random.Generator,
) -> Array:
    """Estimate by inner paths what the better decision gains over the fitted one, on each path of `state`."""

    def advance_paths(values: PathValues) -> PathState:
        return forward.sample_step(values.state, fit.times[values.state.step + 1], rng)

    inner_start = state[np.repeat(np.arange(len(state)), INNER_PATH_COUNT)]
    corrections = sum_residuals(fit, theta, inner_start, advance_paths)
    half_sample_means = corrections.reshape(len(state), 2, -1).mean(axis=2)
    # The advantage of the opposite decision, from each half of the inner paths.
    advantages = np.where(margins < 0, 1, -1)[:, None] * (margins[:, None] + half_sample_means)
    # Inner noise biases the mean of a positive part upwards. The jackknife removes that to first order.
    return 2 * np.maximum(advantages.mean(axis=1), 0) - np.maximum(advantages, 0).mean(axis=1)
