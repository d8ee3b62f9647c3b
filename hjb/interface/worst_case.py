"""The worst-case model: the prior and the parameter paths that attain a bound."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from hjb.data.base import Labels
from hjb.data.times import build_time_frame
from hjb.errors import SolverError
from hjb.expectations.bounds import detect_truncation
from hjb.expectations.family import Family
from hjb.expectations.objective import build_queries
from hjb.expectations.payoffs import Phi, identity
from hjb.expectations.piecewise_polynomial import compute_phi_expectations
from hjb.solvers.cutoff import check_cutoff
from hjb.solvers.problem import DEFAULT_TOLERANCE, FilterProblem
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import require_capabilities
from hjb.solvers.trajectory.family import TrajectoryFamily, WorstModel
from hjb.solvers.trajectory.solver import create_trajectory_family
from hjb.typing import Array

if TYPE_CHECKING:
    from pandas import DataFrame

type Side = Literal["upper", "lower"]

_MAX_DISCREPANCY = 3.0  # the allowed difference between the model's value and the bound, in tolerances
_MIN_BAND_WIDTH = 0.05  # in standard deviations; a grid's error does not shrink with a narrower band
_ROUNDING_ERROR = 1e-9  # relative to the bound


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase:
    """A model that attains a bound, with the values that the ordinary filter gives for it.

    Attributes:
        model: The worst-case model, with its prior and piecewise constant coefficients.
        times: The times at which the coefficients change, from the start of the data to the bound's time.
        alpha: α from each of `times` to the next.
        beta: β from each of `times` to the next.
        cost: The model's cost under the penalty.
        mean: The mean of the model's filter at the last time.
        variance: The variance of that filter.
        expectation: `E φ` under that filter.
        value: `expectation`, less the aversion penalty of `cost` for an upper bound, or plus it for a lower.
        bound: The bound that `value` should equal.
        side: "upper" or "lower".
        labels: The names and calendar of the data.
        data: The observations, on which the model can be run again.
    """

    model: Any
    times: Array
    alpha: Array
    beta: Array
    cost: float
    mean: float
    variance: float
    expectation: float
    value: float
    bound: float
    side: str
    labels: Labels = field(default_factory=Labels)
    data: Any = None

    def to_frame(self) -> DataFrame:
        """Tabulate the coefficients over time.

        Returns:
            A row for each of `times`, with the `alpha`, `beta` and `c` that hold from that time. A matrix has
            a column for each entry, such as `alpha_0_1`.
        """
        coefficients = {
            "alpha": self.alpha,
            "beta": self.beta,
            "c": self.model.sample_coefficient("c", self.times),
        }
        table = {"time": self.times}
        for name, values in coefficients.items():
            for entry in np.ndindex(values.shape[1:]):
                table["_".join([name, *map(str, entry)])] = values[:, *entry]
        return build_time_frame(table, self)

    def __repr__(self) -> str:
        return (
            f"WorstCase({self.side} bound {self.bound:.6g} at t = {self.times[-1]:g}: "
            f"value {self.value:.6g}, cost {self.cost:.4g}, filter N({self.mean:.6g}, {self.variance:.6g}))"
        )


def get_side_sign(side: str) -> float:
    """Return 1 for "upper" and −1 for "lower". Raises `ValueError` for anything else."""
    if side not in ("upper", "lower"):
        raise ValueError(f"side must be 'upper' or 'lower', not {side!r}")
    return 1.0 if side == "upper" else -1.0


def find_worst_case(
    problem: FilterProblem, time: float, family: Family, phi: Phi, side: Side, *, has_error_control: bool
) -> WorstCase:
    """Find the model that attains a bound of `family`, which is the solution of `problem` at `time`.

    With `has_error_control`, it raises `SolverError` unless that model's value agrees with the bound.
    """
    sign = get_side_sign(side)
    require_capabilities(problem, Capability.WORST_CASE)
    # The requested bound, and the opposite one, which gives the band's width.
    queries = build_queries(family.cutoff, problem.aversion, np.zeros(2, int), np.array([sign, -sign]))

    def check_bound(answers: Array) -> float:
        check_cutoff(problem, detect_truncation(answers[:1], family.cutoff, problem.aversion), np.array(time))
        return float(sign * answers["value"][0])

    if family.is_local and not has_error_control:  # the direct method, whose bound is this same optimum
        worst_model = cast(TrajectoryFamily, family).find_worst_model(phi, queries[:1])
        return _evaluate_model(problem, time, worst_model, phi, check_bound(worst_model.answers), side)

    answers = family.build_functional(phi).find_suprema(queries)
    bound = check_bound(answers)
    tolerance = problem.settings.effective_tolerance
    guide: Any = None if family.is_local else family.guide or family
    refined_family = create_trajectory_family(problem, time, guide, min(tolerance, DEFAULT_TOLERANCE) / 2)
    worst_model = refined_family.find_worst_model(phi, queries[:1])
    worst_case = _evaluate_model(problem, time, worst_model, phi, bound, side)
    if has_error_control:
        error_scale = max(float(answers["value"].sum()), _estimate_sensitivity(family, queries, worst_model))
        max_difference = _MAX_DISCREPANCY * tolerance * error_scale + _ROUNDING_ERROR * abs(bound)
        if abs(worst_case.value - bound) > max_difference:
            raise SolverError(
                f"at t = {time:g} the grid's {side} bound is {bound:.6g}, but the worst model found "
                f"gives {worst_case.value:.6g}: solve again with a smaller tolerance"
            )
    return worst_case


def _estimate_sensitivity(family: Family, queries: Array, worst_model: WorstModel) -> float:
    """Return the change in `E φ` over the signal's band, at the slope that it has at the worst model.

    An error in κ moves the boundary of the set, and a φ that is steep there magnifies that error.
    """
    signal_width = family.build_functional(identity).find_suprema(queries)["value"].sum()
    deviation = math.sqrt(family.variance[0])
    slope = abs(worst_model.mean_derivative) + abs(worst_model.log_variance_derivative) / deviation
    return slope * max(signal_width, _MIN_BAND_WIDTH * deviation)


def _evaluate_model(
    problem: FilterProblem, time: float, worst_model: WorstModel, phi: Phi, bound: float, side: Side
) -> WorstCase:
    """Run the ordinary filter on the optimised model, as a check that is independent of the optimiser."""
    model = worst_model.model
    data = problem.data
    filtered = model.run_filter(data, np.array([time]), problem.until)
    mean, variance = model.project_to_signal(filtered.mean, filtered.variance)
    expectation = compute_phi_expectations(phi, mean, variance).item()
    times = np.union1d(model.breakpoints, [data.t[0], time])
    times = times[(times >= data.t[0]) & (times <= time)]
    return WorstCase(
        model=model,
        times=times,
        alpha=model.sample_coefficient("alpha", times),
        beta=model.sample_coefficient("beta", times),
        cost=worst_model.cost,
        mean=mean.item(),
        variance=variance.item(),
        expectation=expectation,
        value=expectation - get_side_sign(side) * problem.aversion.evaluate_penalty(worst_model.cost),
        bound=bound,
        side=side,
        labels=data.labels,
        data=data,
    )
