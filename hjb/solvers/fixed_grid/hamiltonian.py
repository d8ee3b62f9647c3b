"""The Hamiltonian of κ in the coordinates `w`, as a batch function for `hjb.pde`.

With the slopes `p = ∇κ`, and the convex conjugate γ* of the running cost over the parameters `(a, b)`,

    ℋ = c² p₂ + γ*(A, B),    A = −(m p₁ + 2 P p₂),    B = −P (m p₁ + P p₂)

Here `c²` stands for the field `information` of `PARAMETERS`, which includes the noise rate.
The controls are the offsets of `(a, b)` from the reference `(α, β)`, scaled so that both weights of the
cost are one.
"""

import math

import numpy as np

from hjb.numerics.jit import kernel
from hjb.pde.jit_callbacks import unpack_batch
from hjb.solvers.moving_grid.scheme.controls import CellAxis, ControlBounds, StepCost, compute_velocity
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import ScaledCost, find_optimal_control
from hjb.typing import Array

# The layout of the batch function's float64 `parameters`, which are constant between two time nodes.
PARAMETERS = np.dtype(
    [
        ("alpha", "f8"),
        ("beta", "f8"),
        ("information", "f8"),  # the rate at which the data raise P: c² over the noise rate
        ("information_input", "f8"),  # the rate of ∫c dY
        ("input_integral", "f8"),  # ∫c dY at t = 0, the start of the interval
        ("a_scale", "f8"),  # the offset of `a` for a unit control; zero if α is known
        ("b_scale", "f8"),
        ("correlation", "f8"),  # of the cost's quadratic form
        ("a_low", "f8"),  # the bounds on the scaled controls
        ("a_high", "f8"),
        ("b_low", "f8"),
        ("b_high", "f8"),
    ]
)
PARAMETER_COUNT = PARAMETERS.itemsize // np.dtype("f8").itemsize


def store_cost(cost: StepCost, record: np.void) -> None:
    """Set the fields of a `PARAMETERS` record that describe a quadratic running cost."""
    a_weight, b_weight, correlation = cost.weights
    a_low, a_high, b_low, b_high = cost.bounds
    a_scale = 1 / math.sqrt(a_weight)
    b_scale = 1 / math.sqrt(b_weight)
    record["a_scale"] = a_scale
    record["b_scale"] = b_scale
    record["correlation"] = correlation
    record["a_low"] = a_low / a_scale if a_scale else 0.0
    record["a_high"] = a_high / a_scale if a_scale else 0.0
    record["b_low"] = b_low / b_scale if b_scale else 0.0
    record["b_high"] = b_high / b_scale if b_scale else 0.0


@kernel
def evaluate_hamiltonian(t: float, precision: float, batch: Array, count: int, parameters: Array) -> None:
    """Evaluate ℋ on a batch. The grid's `x` is `w₂`, the precision, and its `y` is `w₁`."""
    w1, p2, p1, out = unpack_batch(batch)
    # The loop vectorises only if it reads every parameter from a local variable.
    record = parameters.view(PARAMETERS)[0]
    alpha = record["alpha"]
    beta = record["beta"]
    information_input = record["information_input"]
    input_integral = record["input_integral"]
    a_scale = record["a_scale"]
    b_scale = record["b_scale"]
    correlation = record["correlation"]
    bounds = ControlBounds(record["a_low"], record["a_high"], record["b_low"], record["b_high"])
    cost = ScaledCost(correlation, 0.5 / (1 - correlation**2), bounds)

    # An axis holds its velocity under the reference model, and the derivatives of that in both controls.
    # Its one-sided slopes are not used here.
    w2_velocity = record["information"] - precision * (2 * alpha + beta * precision)
    w2_axis = CellAxis(w2_velocity, -2 * precision * a_scale, -precision * precision * b_scale, 0.0, 0.0)
    for i in range(count):
        m = w1[i] + input_integral + information_input * t
        w1_axis = CellAxis(-m * (alpha + beta * precision), -m * a_scale, -m * precision * b_scale, 0.0, 0.0)
        a, b = find_optimal_control(w1_axis, w2_axis, p1[i], p2[i], cost)
        advection = compute_velocity(w1_axis, a, b) * p1[i] + compute_velocity(w2_axis, a, b) * p2[i]
        out[i] = advection - a * (a + 2 * correlation * b) - b * b
