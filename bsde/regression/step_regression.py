"""The regressions of one time step, for one component of Y.

A target that is known at the end of the step is decomposed as

    target = mean(X) + slope(X) · noise + curvature(X, noise) + residual,    noise = ΔW / √h.

The slope is a linear combination of the feature map's directions. The mean and each direction's weight are
the sum of a base margin, which is linear in a smooth basis, and a regressor that is fitted to its residual.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsde.forward.paths import compute_rms
from bsde.method import SchemeSettings
from bsde.regression.curvature import Curvature
from bsde.regression.feature_transformer import RegressionInputs
from bsde.regression.linear import Ridge, fit_if_significant
from bsde.regression.regressors import FittedRegressor
from bsde.typing import Array

_MIN_PENALTY = 1e-3
# One step changes Y by less than its standard deviation, so the slope's columns are scaled down, which
# strengthens their ridge penalty.
_SLOPE_COLUMN_SCALE = 0.3
_MIN_ACCUMULATED_FRACTION = 0.02  # of the accumulated residual that its fit must explain to be used
# The Fourier terms have a large variance, so they and the base margin are fitted alternately.
_MAX_BACKFITTING_COUNT = 2


class RegressionTargets(NamedTuple):
    """The right-hand sides of the θ-scheme: mean = E[y], and √h Z = E[z · noise] − E[carried_z].

    Attributes:
        y: The target for Y, (M,).
        z: The target for Z, (M,).
        carried_z: The term in Z at the end of the step, (M, k), or None if θ₃ = 1.
        accumulated_residual: The residuals of the later steps, summed along each path, (M,). Any
            significant dependence on X is added to the mean.
    """

    y: Array
    z: Array
    carried_z: Array | None
    accumulated_residual: Array


class Prediction(NamedTuple):
    """The value of a `StepRegression` on M paths.

    Attributes:
        mean: The conditional mean of the target for Y, (M,).
        slope_weights: The weights of the directions in its slope, (R, M).
        z_weights: The weights of the directions in √h Z, (R, M).
    """

    mean: Array
    slope_weights: Array
    z_weights: Array


class BaseMargin(NamedTuple):
    """The linear part of a `StepRegression`, as coefficients on the basis.

    Attributes:
        mean: The coefficients of the mean, (p,).
        slope: Those of each direction's weight in the slope, (R, p).
        z: Those of each direction's weight in √h Z, (R, p).
        curvature: The control variates of the target for Y.
    """

    mean: Array
    slope: Array
    z: Array
    curvature: Curvature


@dataclass(frozen=True, eq=False)
class StepRegression:
    """The fitted mean, slope and curvature of the target for Y, and the fitted √h Z.

    Attributes:
        margin: The linear part.
        mean_residual_model: The regressor's correction to the mean.
        slope_residual_models: For each direction, its correction to both the slope and √h Z.
    """

    margin: BaseMargin
    mean_residual_model: FittedRegressor
    slope_residual_models: tuple[FittedRegressor, ...]

    def predict(self, inputs: RegressionInputs) -> Prediction:
        """Evaluate the fit on `inputs`."""
        mean = self.margin.mean @ inputs.basis + self.mean_residual_model(inputs.features)
        corrections = np.array(
            [
                direction.divide_by_length(model(inputs.features))
                for direction, model in zip(inputs.directions, self.slope_residual_models, strict=True)
            ]
        )
        return Prediction(
            mean=mean,
            slope_weights=self.margin.slope @ inputs.basis + corrections,
            z_weights=self.margin.z @ inputs.basis + corrections,
        )


def fit_step_regressions(
    inputs: RegressionInputs, noise: Array, targets: list[RegressionTargets], scheme: SchemeSettings
) -> tuple[StepRegression, ...]:
    """Fit one regression for each component of Y. They share the factorisation of the design."""
    joint_regression = _JointRegression(inputs, noise) if scheme.method.base_margin else None
    regressions = []
    for component_targets in targets:
        if joint_regression is None:
            zeros = np.zeros((len(inputs.directions), len(inputs.basis)))
            margin = BaseMargin(mean=zeros[0], slope=zeros, z=zeros, curvature=Curvature())
            residuals = component_targets
        else:
            margin, residuals = joint_regression.fit_margin(component_targets, scheme.method.curvature)
        mean_model = FittedRegressor.fit(scheme.regressor, inputs.features, residuals.y)
        slope_models = _fit_slope_residual_models(inputs, noise, residuals, scheme)
        regressions.append(StepRegression(margin, mean_model, slope_models))
    return tuple(regressions)


def _fit_slope_residual_models(
    inputs: RegressionInputs, noise: Array, residuals: RegressionTargets, scheme: SchemeSettings
) -> tuple[FittedRegressor, ...]:
    """Fit the regressor's part of √h Z along each direction in turn."""
    method = scheme.method
    z = residuals.z
    if method.centring and not method.base_margin:
        mean_model = FittedRegressor.fit(scheme.regressor, inputs.features, z)
        z = z - mean_model(inputs.features)
    models = []
    for direction in inputs.directions:
        directed_noise = direction.project(noise)
        target = z * directed_noise
        if residuals.carried_z is not None:
            target = target - direction.project(residuals.carried_z)
        model = FittedRegressor.fit(scheme.regressor, inputs.features, target)
        models.append(model)
        if method.features:  # learned directions are not orthogonal, so each fits the others' residual
            z = z - model(inputs.features) * directed_noise
    return tuple(models)


class _JointFit(NamedTuple):
    """The coefficients (p,) of a target's mean and (R, p) of its slope, and its unweighted residual (M,)."""

    mean: Array
    slope: Array
    residual: Array


class _JointRegression:
    """The ridge regression of a target on  basis × (1, the noise along each direction)."""

    def __init__(self, inputs: RegressionInputs, noise: Array) -> None:
        self.inputs = inputs
        self.noise = noise
        directed_noises = [np.vecdot(direction.vectors, noise) for direction in inputs.directions]
        slope_scales = [_SLOPE_COLUMN_SCALE / (compute_rms(row) or np.inf) for row in directed_noises]
        self.column_scales = np.array([1.0, *slope_scales])[:, None]
        factors = self.column_scales * np.array([np.ones(len(noise)), *directed_noises])
        design = (factors[:, None] * inputs.basis).reshape(-1, len(noise))
        self.ridge = Ridge(inputs.apply_weights(design), min_penalty=_MIN_PENALTY)

    def fit_margin(
        self, targets: RegressionTargets, use_curvature: bool
    ) -> tuple[BaseMargin, RegressionTargets]:
        """Return the base margin, and the residuals of `targets` for the regressor to fit."""
        inputs = self.inputs
        y, z, carried_z, accumulated_residual = targets
        curvature = Curvature()
        if use_curvature:
            curvature, y, z = self._remove_curvature(y, z)
        y_fit = self._fit_target(y)
        z_fit = self._fit_target(z)

        mean_coefficients = y_fit.mean
        centered_residual = accumulated_residual - inputs.compute_mean(accumulated_residual)
        correction, _ = fit_if_significant(
            inputs.apply_weights(inputs.basis),
            inputs.apply_weights(centered_residual),
            _MIN_ACCUMULATED_FRACTION,
        )
        if correction is not None:
            mean_coefficients = mean_coefficients + correction

        z_coefficients = z_fit.slope
        if carried_z is not None:
            carried_coefficients = self._fit_vector_mean(carried_z)
            z_coefficients = z_coefficients - carried_coefficients
            carried_z = carried_z - inputs.combine_directions(carried_coefficients @ inputs.basis)

        # A regressor accepts no weights, so its targets are scaled by the squared residual weights instead.
        residuals = RegressionTargets(
            y=inputs.apply_weights(inputs.apply_weights(y_fit.residual)),
            z=inputs.apply_weights(inputs.apply_weights(z_fit.residual)),
            carried_z=carried_z,
            accumulated_residual=accumulated_residual,
        )
        return BaseMargin(mean_coefficients, y_fit.slope, z_coefficients, curvature), residuals

    def _fit_target(self, target: Array) -> _JointFit:
        intercept = self.inputs.compute_mean(target)
        solution, residual = self.ridge.fit(self.inputs.apply_weights(target - intercept))
        coefficients = self.column_scales * solution.reshape(len(self.column_scales), -1)
        coefficients[0, 0] += intercept  # the first basis function is the constant
        return _JointFit(coefficients[0], coefficients[1:], self.inputs.remove_weights(residual))

    def _fit_vector_mean(self, vectors: Array) -> Array:
        """Return the coefficients (R, p) of the conditional mean of `vectors` (M, k) along the directions."""
        # For noise that is independent of v, such as another path's, the slope of v · noise is the mean of v.
        independent_noise = np.roll(self.noise, 1, axis=0)
        regression = _JointRegression(self.inputs, independent_noise)
        return regression._fit_target(np.vecdot(vectors, independent_noise)).slope

    def _remove_curvature(self, y: Array, z: Array) -> tuple[Curvature, Array, Array]:
        """Fit the control variates to `y`. Return them, `y` minus them, and `z` minus a fitted multiple."""
        inputs = self.inputs
        control_variate = np.zeros_like(y)
        for _ in range(_MAX_BACKFITTING_COUNT):
            fit = self._fit_target(y - control_variate)
            slope = inputs.combine_directions(fit.slope @ inputs.basis)
            curvature = Curvature.fit(inputs, slope, self.noise, fit.residual + control_variate)
            control_variate = curvature(inputs, slope, self.noise)
            if curvature.fourier_coefficients is None:
                break
        weighted_variate = inputs.apply_weights(control_variate)
        weighted_residual = inputs.apply_weights(self._fit_target(z).residual)
        z_multiple = (weighted_residual @ weighted_variate) / (weighted_variate @ weighted_variate or 1.0)
        return curvature, y - control_variate, z - z_multiple * control_variate
