"""Y₀, Z₀ and their errors, from the summed samples of the correction."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bsde.scheme.control_variates import PSEUDOINVERSE_CUTOFF
from bsde.scheme.extrapolation import compute_pair_factors, estimate_order
from bsde.scheme.running_sums import RunningSums, SampleMoments, YTerms
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

# The standard errors of three estimates, each relative to the estimate.
REMAINDER_RELATIVE_ERROR = 0.25  # the remainder is itself only a leading term
UNPAIRED_BIAS_RELATIVE_ERROR = 0.15  # the bias of an odd last step is inferred from the last pair
LOCAL_BIAS_RELATIVE_ERROR = 0.03  # for each pair of steps: these errors need not cancel where the biases do


@dataclass(frozen=True, eq=False)
class InitialValueEstimate:
    """Y₀, Z₀ and their errors. Arrays are (m,) unless stated. Biases are those before any extrapolation.

    Attributes:
        y0: The estimate of Y₀.
        z0: (m, k) the estimate of Z₀.
        without_driver: The mean of the terminal value.
        path_count: The number of paths in the correction.
        sampling_error: The Monte Carlo standard error of `y0`.
        bias: The error in Y₀ from the time grid and from the substeps of the forward process.
        fit_bias: The error in Y₀ that is of second order in the error of the fit.
        fit_uncertainty: The standard error of `fit_bias`, excluding its Monte Carlo error.
        time_error: The standard error of `bias`, excluding its Monte Carlo error.
        order: The estimated order of convergence in time.
        correction: The first-order correction that was added to the fitted Y₀.
        bias_stderr: The Monte Carlo standard error of the time grid's part of `bias`.
        local_bias: (m, J) the statistically significant magnitude of each pair of steps' part of `bias`.
        forward_bias: The statistically significant magnitude of the substeps' part of `bias`.
        unsampled_error: The part of `sampling_error` that bounds a payoff which the paths miss.
    """

    y0: Array
    z0: Array
    without_driver: Array
    path_count: int
    sampling_error: Array
    bias: Array
    fit_bias: Array
    fit_uncertainty: Array
    time_error: Array
    order: Array
    correction: Array
    bias_stderr: Array
    local_bias: Array
    forward_bias: Array | float = 0.0
    unsampled_error: Array | float = 0.0

    @classmethod
    def from_sums(
        cls, fit: SweepFit, sums: RunningSums, max_order: int, *, is_extrapolated: bool
    ) -> InitialValueEstimate:
        """Return the estimate from the `sums` of the corrections to `fit`.

        `max_order` is the scheme's order in time on a smooth problem. The biases are subtracted from Y₀ only
        if it `is_extrapolated`.
        """
        moments = sums.y_terms
        means = YTerms.from_array(moments.mean)
        stderrs = YTerms.from_array(np.sqrt(np.maximum(moments.variance, 0)))
        step_count = len(fit.steps)

        extrapolation = estimate_order(
            sums.level_differences.mean,
            sums.level_differences.covariance,
            max_order,
            has_continuous_exercise=fit.equation.problem.has_continuous_exercise,
        )
        pair_factors = compute_pair_factors(fit.times, extrapolation.order)
        pair_corrections = pair_factors * means.pair_differences
        bias = -pair_corrections.sum(axis=1)
        local_bias = _compute_significant_size(pair_corrections, pair_factors * stderrs.pair_differences)
        local_error = LOCAL_BIAS_RELATIVE_ERROR * local_bias.sum(axis=1)
        if step_count % 2 and step_count > 1:
            last_pair_bias = local_bias[:, -2]  # the last column is the unpaired step's
            local_error += UNPAIRED_BIAS_RELATIVE_ERROR * last_pair_bias

        # The remainder is included even if it is not significant, because it is noisiest where it is large.
        weights = _build_weights(
            moments, correction=1, remainder=is_extrapolated, pair_differences=is_extrapolated * pair_factors
        )
        y0 = sums.fitted_y0 / sums.path_count + np.vecdot(weights, moments.mean)
        remainder_relative_error = REMAINDER_RELATIVE_ERROR if is_extrapolated else 1
        return cls(
            y0=y0,
            z0=sums.fitted_z0 / sums.path_count + _estimate_z0_correction(sums),
            without_driver=sums.fitted_terminal / sums.path_count + _compute_controlled_mean(sums.terminal),
            path_count=sums.path_count,
            sampling_error=moments.compute_stderr(weights) * _compute_tail_factor(sums),
            bias=bias if step_count > 1 else np.full_like(y0, np.nan),
            fit_bias=0.0 - means.remainder,  # unary minus would give −0.0
            fit_uncertainty=_estimate_remainder_uncertainty(moments, remainder_relative_error),
            time_error=np.hypot(extrapolation.relative_error * bias, local_error),
            order=extrapolation.order,
            correction=means.correction,
            bias_stderr=moments.compute_stderr(_build_weights(moments, pair_differences=pair_factors)),
            local_bias=local_bias,
        )

    @classmethod
    def from_uncorrected_fit(cls, fit: SweepFit, path_count: int) -> InitialValueEstimate:
        """Return the fit's own Y₀ and Z₀, with NaN for every error."""
        unknown = np.full(fit.equation.component_count, np.nan)
        return cls(
            y0=fit.initial_values.y[0],
            z0=fit.initial_values.z[0],
            without_driver=fit.terminal_mean,
            path_count=path_count,
            sampling_error=unknown,
            bias=unknown,
            fit_bias=unknown,
            fit_uncertainty=unknown,
            time_error=unknown,
            order=unknown,
            correction=unknown,
            bias_stderr=unknown,
            local_bias=unknown,
        )

    @property
    def stderr(self) -> Array:
        """The total standard error of `y0`."""
        return np.hypot(np.hypot(self.sampling_error, self.fit_uncertainty), self.time_error)

    def with_forward_bias(
        self, samples: SampleMoments, relative_error: float, *, is_subtracted: bool
    ) -> InitialValueEstimate:
        """Include the error from the substeps of the forward process, as a part of `bias`."""
        mean, stderr = _compute_mean_and_stderr(samples)
        return replace(
            self,
            y0=self.y0 - is_subtracted * mean,
            bias=self.bias + mean,
            forward_bias=_compute_significant_size(mean, stderr, stderr_count=2),
            sampling_error=np.hypot(self.sampling_error, stderr),
            time_error=np.hypot(self.time_error, relative_error * mean),
        )

    def with_stopping_loss(
        self, samples: SampleMoments, relative_error: float, *, is_subtracted: bool
    ) -> InitialValueEstimate:
        """Include the loss from the fitted stopping rule, as a negative part of `fit_bias`."""
        mean, stderr = _compute_mean_and_stderr(samples)
        loss = np.maximum(mean, 0)
        if not is_subtracted:
            relative_error += 1  # the whole loss stays in `y0`
        uncertainty = relative_error * _compute_significant_size(loss, stderr, stderr_count=1)
        return replace(
            self,
            y0=self.y0 + is_subtracted * loss,
            fit_bias=self.fit_bias - loss,
            sampling_error=np.hypot(self.sampling_error, stderr),
            fit_uncertainty=np.hypot(self.fit_uncertainty, uncertainty),
        )


def _compute_mean_and_stderr(moments: SampleMoments) -> tuple[Array, Array]:
    """Return the mean (m,) of a single quantity, and its standard error."""
    return moments.mean.squeeze(axis=1), moments.compute_stderr(np.ones_like(moments.mean))


def _compute_significant_size(mean: Array, stderr: Array, stderr_count: int = 3) -> Array:
    """Return the amount by which |mean| exceeds `stderr_count` standard errors, or 0."""
    return np.maximum(np.abs(mean) - stderr_count * stderr, 0)


def _compute_tail_factor(sums: RunningSums) -> Array:
    """Return the factor on a standard error that adds two standard errors of the variance to the variance.

    The sample variance has the relative standard error √((kurtosis − 1) / path count). The margin is needed
    because a sample that misses a heavy tail has both a large error and a small variance.
    """
    return np.sqrt(1 + 2 * np.sqrt((sums.kurtosis - 1) / sums.path_count))


def _build_weights(moments: SampleMoments, **term_weights: ArrayLike) -> Array:
    """Return weights (m, n) on the `YTerms` in `moments`, given by field name. The others are 0."""
    weights = np.zeros_like(moments.sums)
    views = YTerms.from_array(weights)
    for name, weight in term_weights.items():
        getattr(views, name)[...] = weight
    return weights


def _estimate_remainder_uncertainty(moments: SampleMoments, relative_error: float) -> Array:
    """Return the uncertainty (m,) of the remainder, as the sum of the significant parts of two terms.

    They are `relative_error` times the remainder, and half the difference between its estimates from the two
    directions in which the curvature is measured.
    """

    def compute_significant_sum(**term_weights: float) -> Array:
        weights = _build_weights(moments, **term_weights)
        return _compute_significant_size(np.vecdot(weights, moments.mean), moments.compute_stderr(weights))

    truncation_error = compute_significant_sum(remainder=relative_error)
    direction_error = compute_significant_sum(remainder=0.5, random_remainder=-0.5)
    return truncation_error + direction_error


def _compute_controlled_mean(moments: SampleMoments) -> Array:
    """Return the mean (m,) of the first quantity, with the others as control variates of mean 0."""
    target = 0
    controls = slice(1, None)
    covariance = moments.covariance
    scales = np.sqrt(np.maximum(moments.variance[:, controls], 0))
    scales[scales == 0] = 1
    correlation = covariance[:, controls, controls] / scales[..., None] / scales[:, None]
    scaled_covariance = covariance[:, target, controls] / scales
    inverse = np.linalg.pinv(correlation, PSEUDOINVERSE_CUTOFF)
    coefficients = np.vecdot(inverse, scaled_covariance[:, None]) / scales
    return moments.mean[:, target] - np.vecdot(coefficients, moments.mean[:, controls])


def _estimate_z0_correction(sums: RunningSums) -> Array:
    """Return the mean correction to Z₀ (m, k), with James–Stein shrinkage against its sampling noise.

    The components parallel and orthogonal to the fitted Z₀ are shrunk separately. In many dimensions the
    noise in the second would otherwise hide the first.
    """
    mean = sums.z0_correction / sums.path_count
    variance = (sums.z0_correction_squares / sums.path_count - mean**2) / sums.path_count
    unit = sums.fitted_z0 / (np.linalg.norm(sums.fitted_z0, axis=1, keepdims=True) + np.finfo(float).tiny)
    parallel = np.vecdot(mean, unit)[:, None] * unit
    parallel_variance = np.vecdot(variance, unit**2)
    # The mean of the squared norm of the orthogonal noise, plus three of its standard deviations.
    orthogonal_threshold = (
        variance.sum(axis=1) - parallel_variance + 3 * np.sqrt(2 * np.vecdot(variance, variance))
    )
    orthogonal = mean - parallel
    return _shrink_vectors(parallel, 2 * parallel_variance) + _shrink_vectors(
        orthogonal, orthogonal_threshold
    )


def _shrink_vectors(vectors: Array, thresholds: Array) -> Array:
    """Multiply each row by max(1 − threshold / its squared norm, 0)."""
    squared_norms = np.vecdot(vectors, vectors)
    factors = np.maximum(squared_norms - thresholds, 0) / np.where(squared_norms > 0, squared_norms, 1)
    return vectors * factors[:, None]
