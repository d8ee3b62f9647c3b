"""Calibration of a model by maximum likelihood, with a penalty from the likelihood's curvature."""

import math
from typing import NamedTuple, Self

import numpy as np

from hjb.calibration.result import INFORMATION_NAMES, Fit, attach_information
from hjb.calibration.search import (
    FitParameters,
    compute_observed_information,
    evaluate_negative_log_likelihood,
    maximize_likelihood,
)
from hjb.data.observations import ScalarObservations
from hjb.filtering.likelihood import ObservationSteps, extract_observation_steps
from hjb.models.costs import QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import SamplePrior
from hjb.models.scalar import Model
from hjb.typing import Array
from hjb.validation import validate_instance, validate_number, validate_positive

_DIFFUSE_VARIANCE_FACTOR = 1e6  # the fitted model's diffuse prior variance, over the variance of the data


class _Standardization(NamedTuple):
    """The units in which the fit runs, so that its result does not depend on the user's units."""

    spacing: float  # the mean time between observations
    center: float  # the mean of the values
    deviation: float  # their standard deviation
    is_averaged: bool

    @classmethod
    def from_steps(cls, steps: ObservationSteps, noise_variance: float) -> Self:
        """Measure the data. If all values are equal, the deviation is that of the given noise."""
        values = steps.values[~np.isnan(steps.values)]
        return cls(
            spacing=float(steps.durations[steps.durations > 0].mean()),
            center=float(values.mean()),
            deviation=float(values.std()) if np.ptp(values) else math.sqrt(noise_variance),
            is_averaged=steps.is_averaged,
        )

    @property
    def parameter_units(self) -> Array:
        variance = self.deviation**2
        units = FitParameters(
            alpha=1 / self.spacing,
            beta=variance / self.spacing,
            level=self.deviation,
            noise_variance=variance * self.spacing if self.is_averaged else variance,
        )
        return np.array(units)

    @property
    def parameter_origin(self) -> Array:
        return np.array(FitParameters(alpha=0, beta=0, level=self.center, noise_variance=0))

    def standardize_steps(self, steps: ObservationSteps) -> ObservationSteps:
        values = (steps.values - self.center) / self.deviation
        return ObservationSteps(steps.durations / self.spacing, values, steps.is_averaged)

    def standardize_parameters(self, parameters: FitParameters) -> FitParameters:
        return FitParameters(*(np.array(parameters) - self.parameter_origin) / self.parameter_units)

    def restore_parameters(self, standardized: FitParameters, fixed: FitParameters) -> FitParameters:
        """Convert back to the user's units. The `fixed` parameters are copied, to avoid rounding."""
        restored = np.array(standardized) * self.parameter_units + self.parameter_origin
        return FitParameters(*np.where(np.isnan(fixed), restored, fixed).tolist())


def fit(
    data: ScalarObservations,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    level: float | None = None,
    noise_variance: float | None = None,
    memory: float | None = None,
) -> Fit:
    """Fit a model with `c = 1` by maximum likelihood, and derive a penalty from the observed information.

    A parameter that is given is fixed, and the penalty treats it as known. The signal starts from its
    stationary distribution if `alpha < 0`, and from a diffuse one otherwise. The penalty's prior is a
    `SamplePrior` whose size is the span of the data divided by `memory`.

    Args:
        data: `Samples` or an `ObservedPath`. Their own noise variance is ignored.
        alpha: A fixed growth rate. Zero gives the local level model.
        beta: A fixed variance of the signal's noise per unit time.
        level: A fixed level to which the signal reverts.
        noise_variance: A fixed variance of the observation noise.
        memory: Holding other values of α and β for this time costs their negative log-likelihood. By default
            it is the filter's time constant `1/|α − c² R∞|`, and at most the span of the data.

    Returns:
        The model, the penalty, and the data with the fitted noise variance.

    Raises:
        ValueError: If there are too few observations, the likelihood is highest with no signal or no noise,
            or the data do not identify the free parameters.
    """
    validate_instance("data", data, ScalarObservations, "hjb.Samples or hjb.ObservedPath")
    fixed = FitParameters(
        alpha=math.nan if alpha is None else validate_number("alpha", alpha),
        beta=math.nan if beta is None else validate_positive("beta", beta),
        level=math.nan if level is None else validate_number("level", level),
        noise_variance=math.nan
        if noise_variance is None
        else validate_positive("noise_variance", noise_variance),
    )
    steps = extract_observation_steps(data)
    values = steps.values[~np.isnan(steps.values)]
    _require_enough_data(values, fixed)

    units = _Standardization.from_steps(steps, fixed.noise_variance)
    standard_steps = units.standardize_steps(steps)
    standard_fixed = units.standardize_parameters(fixed)
    if alpha == 0 and level is None:  # the likelihood does not depend on the level
        standard_fixed = standard_fixed._replace(level=0.0)
    standard_best = maximize_likelihood(standard_steps, standard_fixed)
    standard_information = compute_observed_information(
        standard_steps, standard_best, np.isnan(standard_fixed)
    )
    best = units.restore_parameters(standard_best, fixed)

    data = data.with_noise(best.noise_variance)
    span = float(steps.durations.sum())
    if memory is None:
        memory = min(1 / math.sqrt(best.alpha**2 + best.beta / data.noise_rate), span)
    memory = validate_positive("memory", memory)
    log_jacobian = _compute_log_jacobian(steps, units.deviation, is_stationary=best.alpha < 0)
    all_known = Fit(
        model=_create_model(best, units, first_value=float(values[0])),
        penalty=Penalty(QuadraticCost(math.inf, math.inf), SamplePrior(span / memory)),
        data=data,
        memory=memory,
        log_likelihood=-evaluate_negative_log_likelihood(standard_steps, standard_best) - log_jacobian,
        standard_errors={},
        information=np.zeros((len(INFORMATION_NAMES), len(INFORMATION_NAMES))),
    )
    information = standard_information / np.outer(units.parameter_units, units.parameter_units)
    return attach_information(all_known, information)


def _require_enough_data(values: Array, fixed: FitParameters) -> None:
    free_count = int(np.isnan(fixed).sum())
    min_count = 2 + 2 * free_count
    if len(values) < min_count:
        raise ValueError(
            f"fitting {free_count} parameters needs {min_count} observations, but there are {len(values)}"
        )
    if np.ptp(values) == 0 and np.isnan([fixed.alpha, fixed.beta, fixed.noise_variance]).any():
        raise ValueError(
            f"every observation is {values[0]:g}, so there is no noise to fit: "
            "give alpha, beta and noise_variance"
        )


def _create_model(parameters: FitParameters, units: _Standardization, first_value: float) -> Model:
    """Create the fitted model, with a stationary prior if `alpha < 0` and a diffuse one otherwise."""
    if parameters.alpha < 0:
        mean = parameters.level
        variance = -parameters.beta / (2 * parameters.alpha)
    else:
        mean = units.center if units.is_averaged else first_value  # one slope of a path is too noisy
        variance = _DIFFUSE_VARIANCE_FACTOR * units.deviation**2
    return Model(
        parameters.alpha, parameters.beta, c=1.0, mean=mean, variance=variance, level=parameters.level
    )


def _compute_log_jacobian(steps: ObservationSteps, deviation: float, is_stationary: bool) -> float:
    """Compute the log-likelihood of the standardised values minus that of the data in the user's units."""
    durations = steps.durations[~np.isnan(steps.values)]
    if not is_stationary:  # the likelihood is conditional on the first value
        durations = durations[1:]
    # The likelihood of a path is that of its increments, not of its slopes.
    scales = durations if steps.is_averaged else np.ones(len(durations))
    return float(np.log(deviation * scales).sum())
