"""The scalar filter as a compiled function of its controls, and its adjoint."""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.filtering.riccati import Gaussian, IntervalCoefficients, apply_measurement_update
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.solvers.trajectory.adjoints import (
    DifferentiatedStep,
    StepGradient,
    apply_adjoint,
    apply_observation_adjoint,
    compute_observation_cost,
    differentiate_step,
)
from hjb.solvers.trajectory.augmented_lagrangian import Optimizer, StartBatch, build_optimizer
from hjb.solvers.trajectory.lbfgs import ControlDomain, LbfgsWorkspace
from hjb.solvers.trajectory.objectives import TerminalPoint, TrajectoryObjective
from hjb.typing import Array

# The columns of a row of controls. In row 0 the first two are the prior's mean and log precision.
ALPHA, BETA, GAIN = range(3)
LOWER, UPPER = range(2)  # the first axis of an array of bounds on the controls

# The reference model on the step that ends at a node, and the observation `value = gain · X + N(0, 1)` there.
# A scale converts a control to an offset of its parameter.
STEP = np.dtype(
    [
        (name, "f8")
        for name in (
            "duration",
            "alpha",
            "beta",
            "information",
            "information_input",
            "gain",
            "value",
            "alpha_scale",
            "beta_scale",
        )
    ],
    align=True,
)
_GRADIENT = np.dtype([(name, "f8") for name in StepGradient._fields], align=True)
# What the adjoint needs of a step: its controls, the state before the observation, and its derivatives.
TAPE = np.dtype(
    [
        *((name, "f8") for name in ("alpha_offset", "beta_offset", "gain_control", "mean", "variance")),
        *((f"{name}_gradient", _GRADIENT) for name in ("mean", "variance", "cost")),
    ],
    align=True,
)


class ScalarCostWeights(NamedTuple):
    """The built-in costs over the budget. A cost that is a Python function has zero weights here."""

    alpha: float = 0.0
    beta: float = 0.0
    cross: float = 0.0
    shear: float = 0.0  # δα falls by this multiple of δβ, which removes the cross term from the Hessian
    gain_scale: float = 0.0  # converts a control to an offset of an observation's gain
    prior_mean: float = 0.0
    # The weight of `v²`, or for a `SamplePrior` of `eᵛ − 1 − v`, where `v = log(R₀/R)` is the log precision.
    prior_variance: float = 0.0
    is_sample_prior: bool = False
    likelihood: float = 0.0  # zero without learning


class ScalarSystem(NamedTuple):
    """A `STEP` and a `TAPE` record for each time node, and the reference state `start` at the first."""

    steps: Array
    tape: Array
    weights: ScalarCostWeights
    start: Gaussian
    level: float
    cost_offset: float


@inlined
def _perturb_prior(system: ScalarSystem, shift: float, log_precision: float) -> DifferentiatedStep:
    """Return the first state. A `SamplePrior` measures `shift` in the perturbed standard deviation."""
    weights = system.weights
    variance = system.start.variance * math.exp(-log_precision)
    shift_variance = variance if weights.is_sample_prior else system.start.variance
    variance_cost = math.expm1(log_precision) - log_precision if weights.is_sample_prior else log_precision**2
    cost = weights.prior_mean * shift**2 + weights.prior_variance * variance_cost
    zero = StepGradient(0.0, 0.0, 0.0, 0.0)
    return DifferentiatedStep(
        system.start.mean + shift * math.sqrt(shift_variance), variance, cost, zero, zero, zero
    )


@inlined
def advance_step(
    system: ScalarSystem, row: int, state: Gaussian, alpha_control: float, beta_control: float
) -> tuple[DifferentiatedStep, float, float]:
    """Return the transition over the step that ends at node `row`, and the offsets of α and β.

    Its cost is normalised and includes that of the controls, but its gradient is the likelihood's alone.
    """
    weights = system.weights
    step = system.steps[row]
    alpha_offset = step.alpha_scale * alpha_control
    beta_offset = step.beta_scale * beta_control
    if row == 0:
        return _perturb_prior(system, alpha_offset, beta_offset), alpha_offset, beta_offset
    alpha_offset -= weights.shear * beta_offset
    cost_rate = alpha_offset * (weights.alpha * alpha_offset + 2 * weights.cross * beta_offset)
    cost_rate += weights.beta * beta_offset**2
    interval = IntervalCoefficients(
        step.alpha + alpha_offset, max(step.beta + beta_offset, 0.0), step.information, step.information_input
    )
    mean, variance, likelihood, mean_gradient, variance_gradient, cost_gradient = differentiate_step(
        state, interval, step.duration, weights.likelihood > 0
    )
    cost = step.duration * cost_rate + weights.likelihood * likelihood
    transition = DifferentiatedStep(mean, variance, cost, mean_gradient, variance_gradient, cost_gradient)
    return transition, alpha_offset, beta_offset


@inlined
def apply_observation(
    system: ScalarSystem, row: int, state: Gaussian, gain_control: float
) -> tuple[Gaussian, float]:
    """Return the state after any observation at node `row`, and the normalised cost that it adds."""
    step = system.steps[row]
    if math.isnan(step.value):
        return state, 0.0
    gain = step.gain + system.weights.gain_scale * gain_control
    cost = gain_control**2
    if system.weights.likelihood > 0:
        cost += system.weights.likelihood * compute_observation_cost(state, system.level, gain, step.value)
    return apply_measurement_update(state, gain * gain, gain * (step.value - gain * system.level)), cost


@inlined
def _store_gradient(gradient: StepGradient, record: Any) -> None:
    record["mean"], record["variance"], record["alpha"], record["beta"] = gradient


@inlined
def _load_gradient(record: Any) -> StepGradient:
    return StepGradient(record["mean"], record["variance"], record["alpha"], record["beta"])


@kernel
def simulate_scalar(system: ScalarSystem, controls: Array) -> TerminalPoint:
    """Run the filter under `controls`, fill the tape, and return the terminal point."""
    system, controls = borrowed((system, controls))
    column_count = len(controls) // len(system.steps)
    state = system.start
    cost = -system.cost_offset
    for row in range(len(system.steps)):
        tape = system.tape[row]
        transition, tape.alpha_offset, tape.beta_offset = advance_step(
            system, row, state, controls[row * column_count + ALPHA], controls[row * column_count + BETA]
        )
        _store_gradient(transition.mean_gradient, tape.mean_gradient)
        _store_gradient(transition.variance_gradient, tape.variance_gradient)
        _store_gradient(transition.cost_gradient, tape.cost_gradient)
        tape["mean"] = transition.mean
        tape.variance = transition.variance
        tape.gain_control = controls[row * column_count + GAIN] if column_count > GAIN else 0.0
        state, observation_cost = apply_observation(
            system, row, Gaussian(transition.mean, transition.variance), tape.gain_control
        )
        cost += transition.cost + observation_cost
    return TerminalPoint(state.mean + system.level, math.log(state.variance), cost)


@kernel
def compute_scalar_gradient(
    system: ScalarSystem, point_weights: TerminalPoint, gradient: Array, curvature: Array
) -> None:
    """Run the adjoint backwards along the tape.

    The terminal point is roughly linear in `log R`. So the curvature in a control is estimated as its
    derivative times the relative change of `R` that a unit of it causes.
    """
    system, gradient, curvature = borrowed((system, gradient, curvature))
    weights = system.weights
    last_row = len(system.steps) - 1
    column_count = len(gradient) // len(system.steps)
    mean_adjoint, variance_adjoint, cost_weight = point_weights
    likelihood_weight = cost_weight * weights.likelihood
    for row in range(last_row, -1, -1):
        step = system.steps[row]
        tape = system.tape[row]
        state = Gaussian(tape["mean"], tape.variance)
        is_observed = not math.isnan(step.value)
        gain = step.gain + weights.gain_scale * tape.gain_control if is_observed else 0.0
        if row == last_row:  # from the log variance to the variance
            variance_adjoint *= 1 / state.variance + gain * gain
        gain_derivative = 0.0
        if is_observed:
            mean_adjoint, variance_adjoint, gain_derivative = apply_observation_adjoint(
                state, system.level, gain, step.value, (mean_adjoint, variance_adjoint, likelihood_weight)
            )
        if column_count > GAIN:
            gain_derivative *= weights.gain_scale
            gradient[row * column_count + GAIN] = gain_derivative + 2 * cost_weight * tape.gain_control
            curvature[row * column_count + GAIN] = 0.0
        if row == 0:
            _differentiate_prior(system, (mean_adjoint, variance_adjoint, cost_weight), gradient, curvature)
            break

        transition = DifferentiatedStep(
            0.0,
            0.0,
            0.0,
            _load_gradient(tape.mean_gradient),
            _load_gradient(tape.variance_gradient),
            _load_gradient(tape.cost_gradient),
        )
        adjoint = apply_adjoint(transition, mean_adjoint, variance_adjoint, likelihood_weight)
        mean_adjoint = adjoint.mean
        variance_adjoint = adjoint.variance
        factor = 2 * cost_weight * step.duration
        alpha_total = adjoint.alpha + factor * (
            weights.alpha * tape.alpha_offset + weights.cross * tape.beta_offset
        )
        beta_total = adjoint.beta + factor * (
            weights.cross * tape.alpha_offset + weights.beta * tape.beta_offset
        )
        gradient[row * column_count + ALPHA] = step.alpha_scale * alpha_total
        gradient[row * column_count + BETA] = step.beta_scale * (beta_total - weights.shear * alpha_total)
        sensitivity = transition.variance_gradient
        precision = 1 / state.variance
        curvature[row * column_count + ALPHA] = (
            abs(adjoint.alpha * sensitivity.alpha) * step.alpha_scale**2 * precision
        )
        curvature[row * column_count + BETA] = (
            abs(adjoint.beta * sensitivity.beta) * step.beta_scale**2 * precision
        )


@inlined
def _differentiate_prior(
    system: ScalarSystem, adjoints: tuple[float, float, float], gradient: Array, curvature: Array
) -> None:
    """Fill in row 0. `adjoints` are the weights on the prior's mean, on its variance and on the cost."""
    mean_adjoint, variance_adjoint, cost_weight = adjoints
    weights = system.weights
    step = system.steps[0]
    tape = system.tape[0]
    shift = tape.alpha_offset
    log_precision = tape.beta_offset
    precision_derivative = -variance_adjoint * tape.variance
    if weights.is_sample_prior:
        shift_derivative = mean_adjoint * math.sqrt(tape.variance)
        precision_derivative -= shift_derivative * shift / 2
        cost_derivative = weights.prior_variance * math.expm1(log_precision)
    else:
        shift_derivative = mean_adjoint * math.sqrt(system.start.variance)
        cost_derivative = weights.prior_variance * 2 * log_precision
    gradient[ALPHA] = step.alpha_scale * (shift_derivative + 2 * cost_weight * weights.prior_mean * shift)
    gradient[BETA] = step.beta_scale * (precision_derivative + cost_weight * cost_derivative)
    curvature[ALPHA] = 0.0
    curvature[BETA] = abs(precision_derivative) * step.beta_scale**2


# A closure misses Numba's cache, but a module-level kernel that calls one does not.
_minimize, _scale_to_cost = build_optimizer(simulate_scalar, compute_scalar_gradient, helper)


@kernel
def _minimize_scalar(
    system: ScalarSystem,
    domain: ControlDomain,
    workspace: LbfgsWorkspace,
    objective: TrajectoryObjective,
    batch: StartBatch,
    accuracy: float,
) -> None:
    system, domain, workspace, objective, batch = borrowed((system, domain, workspace, objective, batch))
    _minimize(system, domain, workspace, objective, batch, accuracy)


@kernel
def _scale_scalar_to_cost(
    system: ScalarSystem,
    domain: ControlDomain,
    directions: Array,
    target_cost: float,
    tolerance: float,
    controls: Array,
    points: Array,
) -> None:
    system, domain, directions, controls = borrowed((system, domain, directions, controls))
    _scale_to_cost(system, domain, directions, target_cost, tolerance, controls, points)


COMPILED_OPTIMIZER = Optimizer(_minimize_scalar, _scale_scalar_to_cost)
