"""A model and its penalty from estimates that were computed by other software."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hjb.calibration.maximum_likelihood import fit
from hjb.calibration.result import FIT_PARAMETER_NAMES, Fit, attach_information, invert_free_block
from hjb.data.observations import Samples, ScalarObservations
from hjb.typing import Array
from hjb.validation import normalize_covariance, validate_numeric

_VARIANCE_INDICES = [FIT_PARAMETER_NAMES.index("beta"), FIT_PARAMETER_NAMES.index("noise_variance")]
_MIN_CORRELATION_EIGENVALUE = 1e-12
_MAX_SPACING_VARIATION = 0.01  # relative, among times that count as evenly spaced
_RELATIVE_STEP = 1e-6  # of the finite differences for the Jacobian of the conversion
_STATE_SPACE_MATRIX_NAMES = (
    "transition",
    "state_intercept",
    "selection",
    "state_cov",
    "design",
    "obs_intercept",
    "obs_cov",
)


def from_estimates(
    data: ScalarObservations,
    estimates: Mapping[str, float],
    covariance: ArrayLike,
    *,
    memory: float | None = None,
) -> Fit:
    """Create a `Fit` from parameter estimates and their covariance.

    The inverse of the covariance replaces the observed information, and the rest is as in `fit`.

    Args:
        data: `Samples` or an `ObservedPath`.
        estimates: The values of "alpha", "beta", "level" and "noise_variance", in any order. The level may be
            omitted if `alpha` is 0.
        covariance: The covariance matrix of the estimates, in their order. A variance of zero marks a
            parameter as known.
        memory: As for `fit`.

    Returns:
        The model with these estimates, its penalty, and the data with this noise variance.

    Raises:
        ValueError: If a name is missing or unknown, or `covariance` is not a covariance matrix of that size.
    """
    names = list(estimates)
    required_names = set(FIT_PARAMETER_NAMES)
    if estimates.get("alpha") == 0:
        required_names.remove("level")
    if not required_names <= set(names) <= set(FIT_PARAMETER_NAMES):
        raise ValueError(
            f"estimates must name {', '.join(FIT_PARAMETER_NAMES)}, not {', '.join(map(str, names))}"
        )
    covariance = np.asarray(validate_numeric("covariance", covariance), float)
    if covariance.shape != (len(names), len(names)):
        raise ValueError(
            f"covariance must be {len(names)} × {len(names)}, with a row for each estimate, not of shape "
            f"{covariance.shape}: for standard errors alone, use np.diag(np.square(errors))"
        )
    indices = [FIT_PARAMETER_NAMES.index(name) for name in names]
    full_covariance = np.zeros((len(FIT_PARAMETER_NAMES), len(FIT_PARAMETER_NAMES)))
    full_covariance[np.ix_(indices, indices)] = covariance
    if not _is_covariance(full_covariance):
        raise ValueError(
            "covariance must be symmetric and positive definite, apart from the zeros of known parameters"
        )
    return attach_information(fit(data, **estimates, memory=memory), invert_free_block(full_covariance))


def _is_covariance(matrix: Array) -> bool:
    """Return whether `matrix` is symmetric and positive definite, apart from rows and columns of zeros."""
    is_free = np.diag(matrix) > 0
    if not np.isfinite(matrix).all() or matrix[~is_free].any() or matrix[:, ~is_free].any():
        return False
    correlations, _ = normalize_covariance(matrix[np.ix_(is_free, is_free)])
    if not np.allclose(correlations, correlations.T):
        return False
    return bool((np.linalg.eigvalsh(correlations) > _MIN_CORRELATION_EIGENVALUE).all())


def from_statsmodels(results: Any, t: ArrayLike | None = None, *, memory: float | None = None) -> Fit:
    """Create a `Fit` from a fitted statsmodels state-space model with one state and one series.

    That covers the local level model, and an AR(1) signal with measurement error. The penalty comes from the
    covariance that statsmodels reports. A scale that was concentrated out of the likelihood is restored in
    the variances and in their covariance.

    Args:
        results: The object that the statsmodels model's `fit` returned.
        t: The evenly spaced times of the observations. By default they are the series' index if it has one,
            and otherwise 0, 1, 2, ….
        memory: As for `fit`.

    Returns:
        The equivalent model in continuous time, its penalty, and the data.

    Raises:
        ValueError: If the model has another form or no measurement error, or the times are not evenly spaced.
    """
    model = getattr(results, "model", None)
    if model is None or not hasattr(model, "ssm") or (model.k_states, model.k_endog) != (1, 1):
        raise ValueError(
            "results must come from fitting a statsmodels state-space model with one state and one series, "
            "such as UnobservedComponents(y, 'llevel') or SARIMAX(y, order=(1, 0, 0), measurement_error=True)"
        )
    series = model.data.orig_endog.squeeze()
    if t is None:
        t = getattr(series, "index", np.arange(len(series)))
    data = Samples(t, series)
    spacing = float(np.diff(data.t).mean())
    if np.abs(np.diff(data.t) / spacing - 1).max() > _MAX_SPACING_VARIATION:
        raise ValueError("statsmodels assumed evenly spaced times, but they are not: pass even ones as t")

    params = np.asarray(results.params, float)
    params_covariance = np.nan_to_num(np.asarray(results.cov_params(), float))  # NaN for a fixed parameter
    is_concentrated = bool(results.filter_results.filter_concentrated)

    def convert_params(trial_params: Array) -> Array:
        converted = _convert_to_continuous_time(model, trial_params, spacing)
        if is_concentrated:
            converted[_VARIANCE_INDICES] *= _compute_scale(model)
        return converted

    try:
        estimates = convert_params(params)
        standard_errors = np.sqrt(np.abs(np.diag(params_covariance)))
        step_sizes = _RELATIVE_STEP * np.minimum(standard_errors, np.abs(params) + 1e-6)
        jacobian = np.transpose(
            [
                (convert_params(params + shift) - estimates) / (shift.sum() or 1)
                for shift in np.diag(step_sizes)
            ]
        )
    finally:
        model.update(params)  # the conversion changes the user's model
    if is_concentrated:
        params_covariance = _fix_redundant_variance(params_covariance, jacobian, params)
    covariance = jacobian @ params_covariance @ jacobian.T
    if is_concentrated:
        covariance += _compute_scale_covariance(results, data, estimates)
    named_estimates = dict(zip(FIT_PARAMETER_NAMES, estimates.tolist(), strict=True))
    return from_estimates(data, named_estimates, covariance, memory=memory)


def _compute_scale_covariance(results: Any, data: Samples, estimates: Array) -> Array:
    """Compute the covariance that a concentrated scale adds to the estimates, which statsmodels omits.

    Given the other parameters, the logarithm of the scale has the variance `2/n` for `n` observations.
    """
    scale_gradient = np.zeros(len(FIT_PARAMETER_NAMES))
    scale_gradient[_VARIANCE_INDICES] = estimates[_VARIANCE_INDICES]
    first_index = max(results.loglikelihood_burn, results.nobs_diffuse)
    observation_count = np.count_nonzero(~np.isnan(data.y[first_index:]))
    return 2 / observation_count * np.outer(scale_gradient, scale_gradient)


def _fix_redundant_variance(covariance: Array, jacobian: Array, params: Array) -> Array:
    """Return the covariance with one variance fixed, if the scale was concentrated with all of them free.

    The likelihood is then flat in one direction, and the reported covariance inverts a singular matrix.
    """
    is_free = np.diag(covariance) != 0
    is_variance = is_free & ~np.delete(jacobian, _VARIANCE_INDICES, axis=0).any(axis=0)
    if np.count_nonzero(is_variance) < len(_VARIANCE_INDICES):
        return covariance
    information = np.linalg.pinv(covariance, hermitian=True)
    is_free[np.argmax(np.abs(params) * is_variance)] = False
    reduced = np.zeros_like(covariance)
    reduced[np.ix_(is_free, is_free)] = np.linalg.inv(information[np.ix_(is_free, is_free)])
    return reduced


def _compute_scale(model: Any) -> float:
    """Compute the maximum-likelihood scale at the model's current parameters."""
    was_concentrated = model.ssm.filter_concentrated
    model.ssm.filter_concentrated = True
    try:
        return float(model.ssm.filter().scale)
    finally:
        model.ssm.filter_concentrated = was_concentrated


def _convert_to_continuous_time(model: Any, params: Array, spacing: float) -> Array:
    """Return the parameters in `FIT_PARAMETER_NAMES` that match a statsmodels model at these `params`.

    Its state follows `x' = growth · x + intercept + loading · noise`, and is observed as
    `design · x + offset + noise`.
    """
    model.update(params)
    matrices = [np.real(model.ssm[name]) for name in _STATE_SPACE_MATRIX_NAMES]
    if any(np.ptp(matrix) for matrix in matrices):
        raise ValueError("the statsmodels model changes over time, as with a trend or with regressors")
    growth, intercept, loading, state_variance, design, offset, noise_variance = (
        float(matrix.flat[0]) for matrix in matrices
    )
    if growth <= 0 or (growth == 1 and intercept):
        feature = (
            "a drift on a random walk" if growth == 1 else f"an autoregressive coefficient of {growth:.3g}"
        )
        raise ValueError(f"no signal of the form dX = α (X − level) dt + √β dB has {feature}")
    if noise_variance <= 0:
        raise ValueError("the statsmodels model has no measurement error, so there is nothing to filter")
    alpha = math.log(growth) / spacing
    variance_per_beta = math.expm1(2 * alpha * spacing) / (2 * alpha) if alpha else spacing  # over one step
    beta = (design * loading) ** 2 * state_variance / variance_per_beta
    level = offset + (design * intercept / (1 - growth) if intercept else 0.0)
    return np.array([alpha, beta, level, noise_variance])
