"""The BSDE of the recursive expectation in the form that `bsde` solves, and its fitted solution.

    dξ = −g_t(Z) dt + Z dV

The lower value has the driver −g_t(−Z). `bsde` regresses on the features `x`. Whatever else the driver and
the payoff need on each path is passed to them as `data`.
"""

import math
from typing import NamedTuple

import numpy as np

import bsde
from hjb.recursive.driver import ABOVE, BELOW, DriverSupremum
from hjb.recursive.path_simulation import PathBatch, PathSimulator, PathSummary
from hjb.recursive.payoff import Side
from hjb.recursive.results import DualBound, Trajectory
from hjb.recursive.surrogate import ValueTable
from hjb.typing import Array

# A saved `Price` depends on these indices, and on the order of the columns in `RecursiveBsde.encode`. Its
# file stores regressions in that layout, but not the layout itself. Changing it needs a new file format.
_FEATURE_RADII = slice(-1, None, -3)  # the largest radius, and the second smallest if there are five
_PAYOFF_COLUMN = 0
_FIRST_PROFILE_COLUMN = 1
_SIGN_MARGIN_COLUMN = -1

_DUAL_BOUND_STREAM = 2  # distinguishes its random numbers from others with the same seed


class EncodedPaths(NamedTuple):
    """The `x` and the `data` of some paths at one time, each indexed by path and column."""

    x: Array
    data: Array

    @property
    def payoff(self) -> Array:
        """The robust expectation of the payoff on each path."""
        return self.data[:, _PAYOFF_COLUMN]


class RecursiveBsde:
    """The BSDE for one side.

    Attributes:
        simulator: The source of κ, the driver and the time grid.
        side: The upper or the lower value.
        table: The surrogate's solution, which gives two features and the sign margin. It is None only for a
            saved price that was fitted without it.
        times: The time grid, measured from the start.
    """

    def __init__(self, simulator: PathSimulator, side: Side, table: ValueTable | None) -> None:
        self.simulator = simulator
        self.side = side
        self.table = table
        self.times = simulator.times - simulator.times[0]

    def build_problem(self, forward: bsde.Simulated) -> bsde.Problem:
        """Return the problem, with a `forward` process whose paths come from `encode`."""

        def evaluate_driver(t: float, x: Array, y: Array, z: Array, data: Array) -> Array:
            step = int(np.abs(self.times - t).argmin())
            return self.side.sign * self.maximize_driver(step, z[:, 0], data).value

        def get_payoff(x: Array, data: Array) -> Array:
            return data[:, _PAYOFF_COLUMN]

        def get_obstacle(t: float, x: Array, data: Array) -> Array:
            return data[:, _PAYOFF_COLUMN]

        return bsde.Problem(
            forward=forward,
            horizon=float(self.times[-1]),
            driver=evaluate_driver,
            terminal=get_payoff,
            obstacle=get_obstacle if self.simulator.payoff.stopping else None,
        )

    def encode(self, summary: PathSummary, first_step: int = 0) -> tuple[Array, Array]:
        """Return `x` and `data`, by time, path and column, for a summary whose times start at `first_step`.

        The columns of `x` are the surrogate's ξ and Z, q*, some extents above and below q*, and the observed
        change if the payoff depends on it. Those of `data` are the payoff, the driver's profiles and the sign
        margin. A saved `Price` depends on both orders.
        """
        extents = summary.extents
        features = [summary.mean, extents[..., ABOVE, _FEATURE_RADII], extents[..., BELOW, _FEATURE_RADII]]
        if self.simulator.payoff.observed:
            features.append(summary.observed_change)
        profiles = self.simulator.driver.fit_profiles(extents).reshape(*summary.mean.shape, -1)
        data = [summary.payoff_values[..., self.side], profiles]
        if self.table is not None:
            surrogate = self.table.interpolate(first_step, summary.mean)
            features = [surrogate.value, surrogate.z, *features]
            data.append(surrogate.sign_margin)
        return np.dstack(features), np.dstack(data)

    def encode_steps(self, summary: PathSummary, first_step: int = 0) -> list[EncodedPaths]:
        """Return the result of `encode` separately for each time."""
        return [EncodedPaths(x, data) for x, data in zip(*self.encode(summary, first_step), strict=True)]

    def get_profiles(self, data: Array) -> Array:
        """Return the driver's profiles (path, 2, coefficient) from the `data` of one time."""
        end_column = _FIRST_PROFILE_COLUMN + 2 * len(self.simulator.driver.radii)
        return data[:, _FIRST_PROFILE_COLUMN:end_column].reshape(len(data), 2, -1)

    def maximize_driver(self, step: int, z: Array, data: Array) -> DriverSupremum:
        """Return the supremum g(sign · z) at time index `step`, where `sign` is that of the side.

        Where `z` lies between 0 and minus `ValueTable.sign_margin`, g is continued as an odd function of Z.
        Where the payoff is flat, noise in the fitted Z would otherwise reverse the drift at random.
        """
        margin = 0.0 if self.table is None else data[:, _SIGN_MARGIN_COLUMN]
        is_noise = (z * margin < 0) & (np.abs(z) < np.abs(margin))
        reflections = np.where(is_noise, -1.0, 1.0)
        supremum = self.simulator.driver.maximize(
            self.get_profiles(data), self.simulator.gains[step], self.side.sign * reflections * z
        )
        return supremum._replace(value=reflections * supremum.value)


class FittedBsde:
    """A `RecursiveBsde` with its solution, which can be evaluated on any paths."""

    def __init__(self, equation: RecursiveBsde, solution: bsde.Solution) -> None:
        self.equation = equation
        self.solution = solution

    def evaluate_value(self, step: int, paths: EncodedPaths) -> Array:
        """Return ξ at time index `step`."""
        return self.solution.y(self.equation.times[step], paths.x, paths.data)

    def evaluate_z(self, step: int, paths: EncodedPaths) -> Array:
        """Return Z at time index `step`."""
        return self.solution.z(self.equation.times[step], paths.x, paths.data)[:, 0]

    def evaluate_stopping_rule(self, step: int, paths: EncodedPaths) -> Array:
        """Return whether each path takes the payoff at time index `step`. Without stopping, none does."""
        if not self.equation.simulator.payoff.stopping:
            return np.zeros(len(paths.x), dtype=bool)
        return self.solution.stop(self.equation.times[step], paths.x, paths.data)

    def evaluate_trajectory(self, summary: PathSummary) -> Trajectory:
        """Return the solution along the single path of `summary`, which begins at the start."""
        simulator = self.equation.simulator
        times = simulator.times[: len(summary.mean)]
        trajectory = Trajectory(
            times=times,
            value=np.empty(len(times)),
            z=np.empty(len(times)),
            drift=np.empty(len(times)),
            stop=np.empty(len(times), dtype=bool),
        )
        for step, path in enumerate(self.equation.encode_steps(summary)):
            z = self.evaluate_z(step, path)
            trajectory.value[step] = self.evaluate_value(step, path)[0]
            trajectory.z[step] = z[0]
            trajectory.drift[step] = self.equation.maximize_driver(step, z, path.data).drift[0]
            trajectory.stop[step] = step == simulator.step_count or self.evaluate_stopping_rule(step, path)[0]
        return trajectory

    def estimate_dual_bound(self, path_count: int, seed: int) -> DualBound:
        """Estimate the mean payoff, net of the penalty, on new paths that follow the fitted worst case.

        The radius of the worst q, and whether it is above q*, are constant over each step. That is one of the
        models over which the supremum ranges, however inaccurate the fitted Z is. The control variate Z dW
        has mean zero, and removes most of the noise.
        """
        equation = self.equation
        simulator = equation.simulator
        sign = equation.side.sign
        rng = np.random.default_rng([seed, _DUAL_BOUND_STREAM])
        batch = PathBatch(simulator, path_count, rng, stepwise=True)
        (paths,) = equation.encode_steps(batch.summarize_start())
        z = self.evaluate_z(0, paths)
        totals = np.zeros(path_count)
        is_active = np.ones(path_count, dtype=bool)
        for step, duration in enumerate(np.diff(equation.times)):
            is_stopping = is_active & self.evaluate_stopping_rule(step, paths)
            totals[is_stopping] += paths.payoff[is_stopping]
            is_active &= ~is_stopping

            supremum = equation.maximize_driver(step, z, paths.data)
            is_above = sign * z * simulator.gains[step] >= 0
            noise = math.sqrt(duration) * rng.standard_normal(path_count)
            control_variate = z * noise
            innovations = supremum.drift * duration + noise
            (paths,) = equation.encode_steps(batch.advance(innovations[None]), step + 1)
            z = self.evaluate_z(step + 1, paths)

            # The simulation held the drift constant. Correct for its change, by the trapezoidal rule.
            end_drift = simulator.driver.compute_drift(
                equation.get_profiles(paths.data), simulator.gains[step + 1], is_above, supremum.radius
            )
            rate = z * (end_drift - supremum.drift) / 2 - sign * supremum.cost
            totals += is_active * (rate * duration - control_variate)
        totals[is_active] += paths.payoff[is_active]
        return DualBound(float(totals.mean()), float(totals.std(ddof=1) / math.sqrt(path_count)))
