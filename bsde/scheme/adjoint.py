"""The adjoint process, which converts the residuals of a fit into their effect on the initial value.

The fitted (Y, Z) leave a residual in each equation of the θ-scheme. With the driver linearised about the fit,
the error in the initial Y is the expected sum of these residuals along a path, weighted by the process Γ:

    Γ₀ = I,    Γ' = Γ (I + h ∂f/∂y + ∂f/∂z · ΔW),

where a prime marks the end of a step. The code splits h ∂f/∂y between the two ends of the step by θ₁, as the
scheme does.
"""

from collections.abc import Sequence

import numpy as np

from bsde.forward.paths import PathState
from bsde.method import Theta
from bsde.scheme.implicit import solve_linear
from bsde.scheme.path_steps import (
    PathStep,
    PathStepper,
    iterate_path_steps,
    multiply_likelihoods,
    sum_increments,
)
from bsde.scheme.remainder import RemainderAccumulator
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array


class Adjoint:
    """Γ along M paths from the state `start`, on the fit's time grid or on a coarser one.

    Attributes:
        weight: (M, m, m) Γ at the current time, times the likelihood ratio of the path so far.
        residual_weight: (M, m, m) the weight that the latest step's residual received.
        remainder: The second-order terms that the linearisation has omitted so far.
    """

    def __init__(self, fit: SweepFit, theta: Theta, start: PathState) -> None:
        self._equation = fit.equation
        self._is_z_dependent = fit.is_z_dependent
        self._theta = theta
        self._first_step_index = start.step
        self._identity = np.eye(fit.equation.component_count)
        self.weight = np.tile(self._identity, (len(start), 1, 1))
        self.residual_weight = self.weight
        self.remainder = RemainderAccumulator(len(start), fit.equation.component_count)

    def advance_over(self, steps: Sequence[PathStep], curvature: Array | None = None) -> Array:
        """Treat consecutive `steps` as one step of the scheme, and return its weighted residual (M, m).

        If the driver's `curvature` (from `estimate_curvatures`) is given, `remainder` is updated too.
        """
        start = steps[0].start
        end = steps[-1].end
        h = end.state.t - start.state.t
        implicit_fraction = self._theta.f_in_y
        driver_integral = h * (implicit_fraction * start.f + (1 - implicit_fraction) * end.f)
        residual = end.y - start.continuation_value + driver_integral
        residual -= sum(step.martingale for step in steps)
        growth = self._identity + (1 - implicit_fraction) * h * end.f_y
        if self._is_z_dependent:
            z_growth, z_residual = self._linearize_in_z(steps, residual)
            growth = growth + z_growth
            residual = residual + z_residual

        implicit_jacobian = self._identity - implicit_fraction * h * start.f_y
        weight = solve_linear(implicit_jacobian.mT, self.weight.mT).mT
        # Whether to stop at the first time is decided later, from the corrected continuation value.
        if start.state.step > self._first_step_index:
            weight[start.is_stopped] = 0
        weight *= multiply_likelihoods(steps)[:, None, None]
        self.residual_weight = weight
        self.weight = weight * growth if len(self._identity) == 1 else weight @ growth

        if curvature is not None and (curvature.any() or self.remainder.has_curvature):
            self._update_remainder(steps, curvature)
        return np.vecdot(weight, residual[:, None])

    def _linearize_in_z(self, steps: Sequence[PathStep], y_residual: Array) -> tuple[Array, Array]:
        """Return ∂f/∂z · ΔW (M, m, m), and ∂f/∂z applied to the residual of the equation for Z (M, m)."""
        start = steps[0].start
        end = steps[-1].end
        h = end.state.t - start.state.t
        theta = self._theta
        dw = sum_increments(steps)[:, None]
        directions = [dw] if len(self._identity) == 1 else [unit[:, None] * dw for unit in self._identity]
        z_growth = np.stack(
            [start.differentiate_in_z(self._equation, direction) for direction in directions], axis=-1
        )
        # The residual for Z is `sampled_part` · ΔW + `known_part`. The martingale increments were subtracted
        # from `y_residual`, so their known covariance with ΔW is added back.
        sampled_part = y_residual + (theta.f_in_y - theta.f_in_z) * h * (end.f - start.f)
        known_part = (-h * theta.z) * start.z
        known_part -= (h * (1 - theta.z)) * end.z
        for step in steps:
            known_part += step.h * step.slope
        z_residual = np.vecdot(z_growth, sampled_part[:, None])
        return z_growth, z_residual + start.differentiate_in_z(self._equation, known_part)

    def _update_remainder(self, steps: Sequence[PathStep], curvature: Array) -> None:
        """Pass the residual with Z frozen at the start of the step to `remainder`."""
        start = steps[0].start
        end = steps[-1].end
        h = end.state.t - start.state.t
        z_change = end.z - start.z
        driver_integral = h * (start.f + end.f - start.differentiate_in_z(self._equation, z_change)) / 2
        residual = end.y - start.continuation_value + driver_integral
        residual -= np.vecdot(start.z, sum_increments(steps)[:, None])
        self.remainder.add_step(curvature, self.weight, residual, z_change, h)


def sum_residuals(fit: SweepFit, theta: Theta, start: PathState, advance: PathStepper) -> Array:
    """Sample the true continuation value minus the fitted one, (M, m), at a `start` at any grid time."""
    adjoint = Adjoint(fit, theta, start)
    return np.sum([adjoint.advance_over([step]) for step in iterate_path_steps(fit, start, advance)], axis=0)
