"""A surrogate of the recursive expectation, whose only state is x = q* − E q*.

Here q* is the mean of the reference filter, V is its innovation, and ξ and Z solve the BSDE in
`hjb.recursive`. The true driver and payoff depend on the whole observed path, through κ. The surrogate solves
for κ on a few *probe* paths, each of which keeps x at a fixed number of standard deviations, and treats the
results as functions of x alone. It is then solved by dynamic programming on a finer grid of *nodes* in x.

Its solution gives the drifts for importance sampling, a criterion for the number of time steps, two
regression features (its ξ and Z), and the sign of Z where the fitted Z is dominated by regression noise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hjb.errors import SolverError
from hjb.recursive.path_simulation import PathBatch, PathSimulator, PathSummary
from hjb.recursive.payoff import Side
from hjb.typing import Array

# Widths and spacings of the grid are in standard deviations of the state.
_HALF_WIDTHS = (6.0, 12.0, 24.0)  # tried in this order
_FALLBACK_HALF_WIDTH = 3.0  # used if the first of those raises an error
_EDGE_MARGIN = 2.0  # the minimum distance between a drift's noiseless path and the edge of the grid
_PROBE_SPACING = 0.5
_NODE_SPACING = 1 / 16
_SIGN_RADIUS = 1.0  # `ValueTable.sign_margin` is 0 unless Z has one sign within this distance

_SIGN_MARGIN_FRACTION = 0.2  # the magnitude of `ValueTable.sign_margin`, as a fraction of the mean |Z|
_MAX_PAYOFF_SHIFT = 2.5  # limits `payoff_drift` − `worst_drift`, in standard deviations of one increment

# Gauss–Hermite quadrature for a standard normal variable.
_ABSCISSAS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS /= _WEIGHTS.sum()


class MeanDynamics(NamedTuple):
    """The recursion x' = decay · x + volatility · ΔV of the state.

    Attributes:
        durations: The length of each step.
        decay: The factor on x in each step.
        volatility: The factor on ΔV in each step.
        deviation: The standard deviation of x at each time.
    """

    durations: Array
    decay: Array
    volatility: Array
    deviation: Array

    @classmethod
    def from_simulator(cls, simulator: PathSimulator) -> MeanDynamics:
        """Average the reference filter's coefficients over each step."""
        model = simulator.equation.discretized_model
        observation_model = simulator.observation_model
        interval_lengths = np.diff(model.time_nodes)
        durations = np.diff(simulator.times)
        # The geometric mean of the filter's variance at the two ends of each interval.
        variances = np.sqrt(model.variance[:-1]) * np.sqrt(model.variance[1:])
        kalman_gains = observation_model.c * variances / math.sqrt(observation_model.noise_rate)
        step_starts = simulator.node_indices[:-1]
        decay = np.exp(np.add.reduceat(model.alpha * interval_lengths, step_starts))
        volatility = np.add.reduceat(kalman_gains * interval_lengths, step_starts) / durations
        deviation = np.zeros(len(simulator.times))
        for step, duration in enumerate(durations):
            deviation[step + 1] = math.hypot(decay[step] * deviation[step], volatility[step] * duration**0.5)
        return cls(durations, decay, volatility, deviation)

    def advance(self, step: int, state: Array, increment: Array) -> Array:
        """Return x after `step`, in which V changes by `increment`."""
        return self.decay[step] * state + self.volatility[step] * increment

    def compute_unit_innovations(self) -> Array:
        """Return the increments of V that keep x at one standard deviation at every time."""
        # (deviation' − decay · deviation) / volatility, in a form that allows a volatility of zero.
        denominator = self.deviation[1:] + self.decay * self.deviation[:-1]
        return self.volatility * self.durations / np.where(denominator > 0, denominator, 1.0)


class TableValues(NamedTuple):
    """The columns of a `ValueTable` along paths, each indexed by time and path."""

    value: Array
    z: Array
    sign_margin: Array


class ValueTable(NamedTuple):
    """The solution of the surrogate. Each array is indexed by time and node.

    Attributes:
        mean: The value of q*.
        value: The surrogate's ξ.
        z: Its Z.
        sign_margin: A threshold with the sign of the true Z, or zero where that is unknown. A fitted Z
            between zero and `−sign_margin` is regression noise.
    """

    mean: Array
    value: Array
    z: Array
    sign_margin: Array

    def interpolate(self, first_step: int, means: Array) -> TableValues:
        """Interpolate at `means`, which is indexed by time, starting at `first_step`, and by path."""

        def interpolate_column(column: Array) -> Array:
            rows = enumerate(means, first_step)
            return np.array([np.interp(row, self.mean[step], column[step]) for step, row in rows])

        return TableValues(*map(interpolate_column, (self.value, self.z, self.sign_margin)))


class SideSolution(NamedTuple):
    """The surrogate of the upper or the lower value.

    Attributes:
        table: Its ξ and Z.
        worst_drift: The worst-case drift of V, by step and node.
        payoff_drift: `worst_drift` plus the drift of Doob's h-transform, for the terminal weight |payoff −
            payoff on the noiseless path|. Paths with this drift reach a payoff that is far out of the money.
    """

    table: ValueTable
    worst_drift: Array
    payoff_drift: Array


class _StepMoments(NamedTuple):
    """At each node, the conditional mean of a function one step later, and its regression slope on ΔV."""

    mean: Array
    slope: Array


class Surrogate:
    """The surrogate on a grid that extends `half_width` standard deviations to each side.

    Attributes:
        dynamics: The recursion of the state.
        sides: The solution for each side.
    """

    def __init__(self, simulator: PathSimulator, half_width: float) -> None:
        self.dynamics = MeanDynamics.from_simulator(simulator)
        self._simulator = simulator
        self._nodes = _build_nodes(half_width, _NODE_SPACING)
        self._probe_nodes = _build_nodes(half_width, _PROBE_SPACING)
        batch = PathBatch(simulator, len(self._probe_nodes), np.random.default_rng(0))
        innovations = np.outer(self.dynamics.compute_unit_innovations(), self._probe_nodes)
        self._probes = PathSummary.concatenate([batch.summarize_start(), batch.advance(innovations)], axis=0)
        self._profiles = self._resample(simulator.driver.fit_profiles(self._probes.extents))
        self.sides = {side: self._solve_side(side) for side in Side}

    def is_wide_enough(self) -> bool:
        """Return whether the payoff varies on the grid, and each drift's noiseless path avoids its edges."""
        terminal_values = self._probes.payoff_values[-1]
        if any(np.ptp(terminal_values[:, side]) == 0 for side in Side):
            return False
        limits = (self._nodes[-1] - _EDGE_MARGIN) * self.dynamics.deviation
        return all(
            np.all(np.abs(self._compute_noiseless_path(drift)) <= limits)
            for solution in self.sides.values()
            for drift in (solution.worst_drift, solution.payoff_drift)
        )

    def estimate_weight_error(self) -> float:
        """Return E Σ θ⁴ h² under the worst-case drift θ, on the side where it is larger.

        The correction in `bsde` weights a step of length h by 1 + θ ΔV. The ratio of that weight to
        Girsanov's density has variance θ⁴ h² / 2, so a large result means that the steps are too long.
        """
        durations = self.dynamics.durations[:, None]
        drifts = (solution.worst_drift for solution in self.sides.values())
        return max(self._integrate_over_time(drift**4 * durations, drift) for drift in drifts)

    def interpolate(self, step: int, values: Array, state: Array) -> Array:
        """Interpolate the node `values` of time index `step` at x = `state`, constant beyond the grid."""
        return np.interp(state / (self.dynamics.deviation[step] or 1.0), self._nodes, values)

    def _solve_side(self, side: Side) -> SideSolution:
        payoffs = self._resample(self._probes.payoff_values[..., side])
        table, worst_drift = self._solve_worst_case(payoffs, side.sign)
        typical_payoff = self.interpolate(-1, payoffs[-1], self._compute_noiseless_path(worst_drift)[-1:])
        payoff_drift = self._compute_reweighted_drift(worst_drift, np.abs(payoffs[-1] - typical_payoff))
        return SideSolution(table, worst_drift, payoff_drift)

    def _solve_worst_case(self, payoffs: Array, sign: float) -> tuple[ValueTable, Array]:
        """Return the table and the worst-case drift for `payoffs` by time and node, by backward induction."""
        simulator = self._simulator
        value = payoffs.copy()
        z = np.empty_like(payoffs)
        drifts = np.zeros_like(payoffs[1:])
        for step, duration in reversed(list(enumerate(self.dynamics.durations))):
            z[step] = self._integrate_step(step, value[step + 1], np.zeros_like(self._nodes)).slope
            supremum = simulator.driver.maximize(self._profiles[step], simulator.gains[step], sign * z[step])
            drifts[step] = supremum.drift
            value[step] = self._integrate_step(step, value[step + 1], supremum.drift).mean
            value[step] -= sign * supremum.cost * duration
            if simulator.payoff.stopping:
                value[step] = np.maximum(value[step], payoffs[step])
        # No step follows the horizon, so Z there is copied from the previous time.
        z[-1] = z[-2]
        # The central probe has zero innovations, so its q* stands for E q*.
        central_means = self._probes.mean[:, len(self._probe_nodes) // 2, None]
        means = central_means + np.outer(self.dynamics.deviation, self._nodes)
        return ValueTable(means, value, z, self._compute_sign_margin(z, drifts)), drifts

    def _compute_sign_margin(self, z: Array, drifts: Array) -> Array:
        """Return the `sign_margin` of a `ValueTable`, which is zero near a change in the sign of `z`."""
        if self._simulator.payoff.observed:  # x does not determine such a payoff
            return np.zeros_like(z)
        radius = round(_SIGN_RADIUS / _NODE_SPACING)
        windows = sliding_window_view(np.pad(z, ((0, 0), (radius, radius)), "edge"), 2 * radius + 1, axis=1)
        # +1 where Z ≥ 0 throughout the window, −1 where Z ≤ 0, and 0 if neither or both hold.
        signs = (windows.min(axis=-1) >= 0).astype(float) - (windows.max(axis=-1) <= 0)
        mean_magnitude = self._integrate_over_time(np.abs(z), drifts) / self.dynamics.durations.sum()
        return _SIGN_MARGIN_FRACTION * mean_magnitude * signs

    def _integrate_over_time(self, rates: Array, drifts: Array) -> float:
        """Return E ∫ `rates` dt from x = 0, when V has `drifts`. Both are indexed by step and node."""
        total = np.zeros_like(self._nodes)
        for step, duration in reversed(list(enumerate(self.dynamics.durations))):
            total = self._integrate_step(step, total, drifts[step]).mean + rates[step] * duration
        return float(total[len(total) // 2])

    def _compute_reweighted_drift(self, drifts: Array, terminal_weight: Array) -> Array:
        """Return the drift of V after its distribution under `drifts` is reweighted by `terminal_weight`.

        This is Doob's h-transform: it adds the slope of h in ΔV over h, where h = E[`terminal_weight` | x].
        """
        reweighted_drifts = drifts.copy()
        weight = terminal_weight
        for step, duration in reversed(list(enumerate(self.dynamics.durations))):
            weight, slope = self._integrate_step(step, weight, drifts[step])
            limit = _MAX_PAYOFF_SHIFT / math.sqrt(duration)
            reweighted_drifts[step] += np.clip(slope / np.where(weight > 0, weight, 1.0), -limit, limit)
        return reweighted_drifts

    def _integrate_step(self, step: int, next_values: Array, drift: Array) -> _StepMoments:
        """Integrate `next_values`, on the nodes after `step`, over an increment of V with this `drift`."""
        duration = self.dynamics.durations[step]
        states = self.dynamics.deviation[step] * self._nodes[:, None]
        increments = drift[:, None] * duration + math.sqrt(duration) * _ABSCISSAS
        samples = self.interpolate(step + 1, next_values, self.dynamics.advance(step, states, increments))
        antisymmetric = (samples - samples[:, ::-1]) / 2  # so that a constant has a slope of exactly zero
        return _StepMoments(samples @ _WEIGHTS, antisymmetric @ (_WEIGHTS * _ABSCISSAS) / math.sqrt(duration))

    def _compute_noiseless_path(self, drifts: Array) -> Array:
        """Return x at each time, when V has `drifts` and no noise."""
        states = np.zeros(len(drifts) + 1)
        for step, duration in enumerate(self.dynamics.durations):
            increment = self.interpolate(step, drifts[step], states[step]) * duration
            states[step + 1] = self.dynamics.advance(step, states[step], increment)
        return states

    def _resample(self, values: Array) -> Array:
        """Interpolate `values` by time and probe to values by time and node."""
        return np.apply_along_axis(lambda row: np.interp(self._nodes, self._probe_nodes, row), 1, values)


def _build_nodes(half_width: float, spacing: float) -> Array:
    return np.linspace(-half_width, half_width, 2 * round(half_width / spacing) + 1)


def solve_surrogate(simulator: PathSimulator) -> Surrogate:
    """Return the surrogate on the narrowest grid that suffices, or else on the widest that can be solved."""
    surrogate = None
    for half_width in _HALF_WIDTHS:
        try:
            surrogate = Surrogate(simulator, half_width)
        except SolverError, ValueError:  # κ or φ can fail on a probe that is far beyond every sampled path
            break
        if surrogate.is_wide_enough():
            break
    return surrogate or Surrogate(simulator, _FALLBACK_HALF_WIDTH)
