"""One fit of the BSDE, and the estimates that need its training paths."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import bsde
from hjb.errors import UnsupportedError
from hjb.recursive.importance_sampling import InnovationSample, sample_innovations
from hjb.recursive.path_simulation import PathSimulator, PathSummary
from hjb.recursive.payoff import CLASSICAL_COLUMN, Side
from hjb.recursive.recursive_bsde import FittedBsde, RecursiveBsde
from hjb.recursive.surrogate import Surrogate
from hjb.typing import Array

_TRUNCATION_PATH_COUNT = 1000  # paths on which the driver's maximiser is compared with the cutoff


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A fitted BSDE, with the innovations that it was fitted on and the summary of κ along them."""

    fit: FittedBsde
    sample: InnovationSample
    summary: PathSummary

    @property
    def driver_contribution(self) -> float:
        """The magnitude of the driver's effect on ξ₀."""
        return abs(self.fit.solution.y0 - self.fit.solution.without_driver)

    def compute_value(self) -> float:
        """Return ξ₀, clipped to the range of the payoff, which the noise in a rare payoff can exceed."""
        equation = self.fit.equation
        payoffs = self.summary.payoff_values[..., equation.side]
        if not equation.simulator.payoff.stopping:
            payoffs = payoffs[-1]
        return float(np.clip(self.fit.solution.y0, payoffs.min(), payoffs.max()))

    def compute_bias(self) -> float:
        """Return the time discretisation error, which is zero if the payoff is taken immediately."""
        (start,) = self.fit.equation.encode_steps(self.summary.select(times=slice(1), paths=slice(1)))
        is_stopped = self.fit.evaluate_stopping_rule(0, start)[0]
        return 0.0 if is_stopped else float(self.fit.solution.bias)

    def compute_z0(self) -> float:
        """Return Z at the start, to second order.

        The scheme's Z is of second order only if E[dZ] = −E[df dV], where f is the driver, as for a constant
        volatility. The filter's gain changes with time, so the discrepancy over the first step is subtracted.
        """
        equation = self.fit.equation
        (paths,) = equation.encode_steps(self.summary.select(times=slice(1, 2)), first_step=1)
        z = self.fit.evaluate_z(1, paths)
        driver = equation.side.sign * equation.maximize_driver(1, z, paths.data).value
        increments = self.sample.increments[0]
        weights = np.sqrt(self.sample.reference_density[1])
        _, mean_z = np.polyfit(increments, z, 1, w=weights)
        driver_slope, _ = np.polyfit(increments, driver, 1, w=weights)
        fitted_z0 = float(self.fit.solution.z0[0])
        return float(fitted_z0 - (mean_z - fitted_z0 + equation.times[1] * driver_slope) / 2)

    def compute_classical_value(self) -> float:
        """Return the sample mean of the payoff at the horizon under the reference model."""
        return self._average_at_horizon(self.summary.payoff_values[-1, :, CLASSICAL_COLUMN])

    def compute_premium(self) -> float:
        """Return how much uncertainty adds to the value, through the driver and through ξ_T."""
        values = self.summary.payoff_values[-1]
        terminal_premiums = np.abs(values[:, self.fit.equation.side] - values[:, CLASSICAL_COLUMN])
        return self.driver_contribution + self._average_at_horizon(terminal_premiums)

    def compute_scale(self, density: Array) -> float:
        """Return the scale for the price's errors: the driver's contribution plus the deviation of ξ_T.

        The standard deviation is under the distribution with `density`, which is indexed by time and path.
        """
        terminal_values = self.summary.payoff_values[-1, :, self.fit.equation.side]
        return math.sqrt(np.cov(terminal_values, aweights=density[-1], ddof=0)) + self.driver_contribution

    def estimate_truncation_probability(self) -> float:
        """Return the probability, under the worst case, that the cutoff truncates a supremum.

        It is the larger of two: the maximum over time for the payoff, and the mean over time for the driver.
        """
        equation = self.fit.equation
        density = self.sample.worst_density
        is_truncated = self.summary.is_truncated[..., equation.side]
        probabilities = list(np.average(is_truncated, axis=1, weights=density))
        if not equation.simulator.driver.has_hard_bound:
            rows = slice(_TRUNCATION_PATH_COUNT)
            radii = [
                equation.maximize_driver(step, self.fit.evaluate_z(step, paths), paths.data).radius
                for step, paths in enumerate(equation.encode_steps(self.summary.select(paths=rows)))
            ]
            probabilities.append(np.average(np.array(radii) >= 1, weights=density[:, rows]))
        return float(max(probabilities))

    def _average_at_horizon(self, values: Array) -> float:
        return float(np.average(values, weights=self.sample.reference_density[-1]))


def fit_bsde(
    simulator: PathSimulator,
    surrogate: Surrogate,
    side: Side,
    summarize_paths: Callable[[Array], PathSummary],
    *,
    path_count: int,
    seed: int,
    device: str = "cpu",
) -> TrainingResult:
    """Solve the BSDE of one side, on `path_count` paths from the surrogate's sampling distribution.

    `summarize_paths` takes the increments of V by step and path, and returns the summary at every time.
    """
    equation = RecursiveBsde(simulator, side, surrogate.sides[side].table)
    # `bsde.solve` draws the paths through the two callbacks below, which record them here.
    sample: InnovationSample | None = None
    summary: PathSummary | None = None

    def draw_innovations(times: Array, noise: Array) -> bsde.ImportanceSample:
        nonlocal sample
        sample = sample_innovations(surrogate, side, noise[..., 0])
        return bsde.ImportanceSample(
            sample.increments[..., None], sample.step_likelihoods, sample.compute_residual_weights()
        )

    def simulate_paths(times: Array, increments: Array) -> bsde.Paths:
        nonlocal summary
        summary = summarize_paths(increments[..., 0])
        return bsde.Paths(*equation.encode(summary))

    forward = bsde.Simulated(simulate_paths, importance_sampler=draw_innovations, detect_events=False)
    regressor = None if simulator.problem.settings.method == "quadratic" else bsde.BoostedTrees()
    solution = bsde.solve(
        equation.build_problem(forward),
        grid=equation.times,
        paths=path_count,
        regressor=regressor,
        seed=seed,
        device=device,
    )
    assert sample is not None
    assert summary is not None
    return TrainingResult(FittedBsde(equation, solution), sample, summary)


def restore_bsde(
    equation: RecursiveBsde, load_solution: Callable[[bsde.Problem], bsde.Solution]
) -> FittedBsde:
    """Return the fit of a saved price. `load_solution` attaches the stored solution to a problem."""

    def reject_simulation(times: Array, increments: Array) -> bsde.Paths:
        raise UnsupportedError("the BSDE of a loaded price has no training paths")

    forward = bsde.Simulated(reject_simulation, detect_events=False)
    return FittedBsde(equation, load_solution(equation.build_problem(forward)))
