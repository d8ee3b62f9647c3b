"""The entry point of the recursive expectation, and its result."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import bsde
from bsde._support.executors import require_executor
from hjb.data.observations import ObservedPath
from hjb.expectations.payoffs import identity
from hjb.interface.state import State, solve_state
from hjb.models.costs import QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import SamplePrior
from hjb.models.scalar import Model
from hjb.recursive.device import require_device
from hjb.recursive.path_simulation import PathSimulator
from hjb.recursive.payoff import RecursivePayoff, Side
from hjb.recursive.planning import MAX_PATH_STEP_COUNT, MAX_STEP_COUNT
from hjb.recursive.recursive_bsde import FittedBsde, RecursiveBsde
from hjb.recursive.request import ExecutionOptions, PriceRequest
from hjb.recursive.results import DualBound, Trajectory
from hjb.recursive.solver import PriceSolver
from hjb.recursive.surrogate import ValueTable
from hjb.recursive.training import restore_bsde
from hjb.solvers.cutoff import retry_with_wider_cutoff
from hjb.solvers.problem import MethodName, ScalarProblem, Settings
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import create_problem, require_capabilities
from hjb.validation import validate_count, validate_instance, validate_number

if TYPE_CHECKING:
    from pandas import DataFrame

_MIN_PATH_COUNT = 64
_MIN_REQUESTED_STEP_COUNT = 2
_MAX_SEED = 2**63
_DUAL_BOUND_PATH_DIVISOR = 4  # `replayed` simulates `paths` divided by this
_START_TIME_TOLERANCE = 1e-12  # relative, for a path that is passed to `along`
_NOISE_VARIANCE_TOLERANCE = 1e-5  # relative, for the same path
_NO_UNCERTAINTY = Penalty(QuadraticCost(math.inf, math.inf), SamplePrior(math.inf))
_CACHED_VALUE_NAMES = ("classical", "static", "replayed")


class PriceSnapshot(NamedTuple):
    """The state of a `Price` that is saved, except for its `bsde.Solution`.

    Attributes:
        fields: The public fields, by name.
        cached_values: `classical`, and also `static` and `replayed` if they have been computed.
        lower: The lower value of an upper value, if it has been computed.
        request: The arguments of the solve.
        simulated_problem: The problem on the simulated paths, with its final cutoff and initial grid. The
            times of its data are the ends of the linear pieces of each path.
        table: The surrogate's solution, or None if the price was fitted without one.
    """

    fields: dict[str, Any]
    cached_values: dict[str, Any]
    lower: Price | None
    request: PriceRequest
    simulated_problem: ScalarProblem
    table: ValueTable | None


@dataclass(frozen=True, eq=False, repr=False)
class Price:
    """The result of `recursive_expectation`.

    `lower`, `classical`, `static` and `replayed` are computed on first access.

    Attributes:
        value: The recursive expectation ξ₀ at the start.
        stderr: The standard error of `value`. It combines the Monte Carlo error, events too rare to sample,
            and the error of tabulating κ at the start.
        bias: The estimated time discretisation error, which has been subtracted from `value`.
        z0: Z at the start.
        without_driver: The mean of the terminal value ξ_T under the reference model.
        side: Whether this is the "upper" or the "lower" value.
        steps: The number of time steps of the BSDE.
        paths: The number of simulated paths.
        cells: The number of cells along each side of the grid of κ on a path.
        cutoff: The cutoff of κ, after any widening.
    """

    value: float
    stderr: float
    bias: float
    z0: float
    without_driver: float
    side: Literal["upper", "lower"]
    steps: int
    paths: int
    cells: int
    cutoff: float
    _sampled_classical: float  # the Monte Carlo estimate of `classical`
    _solver: PriceSolver
    _get_fit: Callable[[], FittedBsde]  # a loaded price builds its fit only when it is needed

    @cached_property
    def lower(self) -> Price:
        """The lower value, on the same paths."""
        return self if self.side == "lower" else _compute_price(self._solver, Side.LOWER)

    @cached_property
    def classical(self) -> float:
        """The expectation of the payoff at the horizon under the reference model."""
        request = self._solver.request
        if request.payoff.observed:
            return self._sampled_classical
        # Only the reference filter matters, and the quadratic method computes that exactly.
        problem = replace(request.problem, penalty=_NO_UNCERTAINTY, settings=Settings(method="quadratic"))
        return self._solve_forecast(problem).classical(request.payoff.phi)

    @cached_property
    def static(self) -> float:
        """The robust expectation of the payoff at the horizon, under the forecast of κ from the start.

        Raises:
            ValueError: If the payoff depends on future observations.
        """
        request = self._solver.request
        if request.payoff.observed:
            raise ValueError("there is no static expectation of a payoff that depends on future observations")
        compute_bound = State.upper if self.side == "upper" else State.lower

        def compute_at_cutoff(widened: ScalarProblem) -> float:
            problem = self._solver.initial_condition.build_problem(widened.cutoff)
            return compute_bound(self._solve_forecast(problem), request.payoff.phi)

        return retry_with_wider_cutoff(request.problem, compute_at_cutoff)

    @cached_property
    def replayed(self) -> DualBound:
        """The value of the fitted worst case on new paths.

        Up to its standard error and the time discretisation error, it bounds the upper value from below, and
        the lower value from above. With `stopping`, it bounds only the upper value.
        """
        path_count = max(self.paths // _DUAL_BOUND_PATH_DIVISOR, _MIN_PATH_COUNT)
        return self._get_fit().estimate_dual_bound(path_count, self.seed)

    @property
    def seed(self) -> int:
        """The seed of the simulated paths."""
        return self._solver.request.seed

    @property
    def learning_curves(self) -> list[dict[str, Any]]:
        """The learning curves of the BSDE's regressions, as in `bsde.Solution`."""
        return self.get_bsde_solution().learning_curves

    def along(self, path: ObservedPath) -> Trajectory:
        """Evaluate the solution along one observed path.

        Args:
            path: Observations that begin at the start of the price, with the noise variance that was priced.
                They may end before the horizon.

        Returns:
            ξ, Z, the worst-case drift and the stopping rule, at the BSDE's times that `path` covers.

        Raises:
            ValueError: If `path` is not an `ObservedPath`, or has another start time or noise variance.
        """
        fit = self._get_fit()
        simulator = fit.equation.simulator
        start_time = simulator.times[0]
        noise_rate = simulator.problem.data.noise_rate
        description = f"an hjb.ObservedPath whose first time is the start, {start_time:g}"
        validate_instance("path", path, ObservedPath, description)
        if not math.isclose(path.t[0], start_time, rel_tol=_START_TIME_TOLERANCE):
            raise ValueError(f"path must be {description}, but its first time is {path.t[0]:g}")
        if not math.isclose(path.noise_variance, noise_rate, rel_tol=_NOISE_VARIANCE_TOLERANCE):
            raise ValueError(
                f"path must have the noise_variance that was priced, {noise_rate:.6g}, "
                f"not {path.noise_variance:g}"
            )
        aligned_path = ObservedPath(np.append(start_time, path.t[1:]), path.y, noise_rate, path.unobserved)
        return fit.evaluate_trajectory(simulator.summarize_path(aligned_path))

    def to_frame(self) -> DataFrame:
        """Convert the price to a table, without computing anything.

        Returns:
            One row with the attributes, `classical` and `static` if they have been computed, and `seed`.
        """
        from pandas import DataFrame

        computed = {name: value for name, value in vars(self).items() if name in ("classical", "static")}
        return DataFrame([{**self._get_public_fields(), **computed, "seed": self.seed}])

    def get_request(self) -> PriceRequest:
        """Return the arguments of the solve. If the start was solved again, it is the latest version.

        :meta private:
        """
        return replace(self._solver.request, start=self._solver.initial_condition.state)

    def get_bsde_solution(self) -> bsde.Solution:
        """Return the solution of the BSDE.

        :meta private:
        """
        return self._get_fit().solution

    def to_snapshot(self) -> PriceSnapshot:
        """Return the state to save. This computes `classical`, which a loaded price may be unable to.

        :meta private:
        """
        cached_values = {name: value for name, value in vars(self).items() if name in _CACHED_VALUE_NAMES}
        cached_values["classical"] = self.classical
        equation = self._get_fit().equation
        return PriceSnapshot(
            fields=self._get_public_fields(),
            cached_values=cached_values,
            lower=vars(self).get("lower") if self.side == "upper" else None,
            request=self.get_request(),
            simulated_problem=equation.simulator.problem,
            table=equation.table,
        )

    @classmethod
    def from_snapshot(
        cls, snapshot: PriceSnapshot, load_solution: Callable[[bsde.Problem], bsde.Solution]
    ) -> Price:
        """Invert `to_snapshot`. `load_solution` returns the stored solution, given its problem.

        It is called only when the fit is first needed, because that may need the user's functions.

        :meta private:
        """

        @cache
        def get_fit() -> FittedBsde:
            payoff = snapshot.request.payoff
            simulator = PathSimulator(snapshot.simulated_problem, payoff, snapshot.fields["cells"])
            side = Side[snapshot.fields["side"].upper()]
            return restore_bsde(RecursiveBsde(simulator, side, snapshot.table), load_solution)

        price = cls(
            **snapshot.fields,
            _sampled_classical=snapshot.cached_values["classical"],
            _solver=PriceSolver(snapshot.request, ExecutionOptions()),
            _get_fit=get_fit,
        )
        # A `cached_property` finds its value in the instance's dictionary.
        vars(price).update(snapshot.cached_values)
        if snapshot.lower is not None:
            vars(price)["lower"] = snapshot.lower
        return price

    def __repr__(self) -> str:
        return (
            f"Price({self.side} value {self.value:.6g} ± {self.stderr:.2g}, z0 {self.z0:.4g}, "
            f"{self.paths:,} paths of {self.steps} steps)"
        )

    def _get_public_fields(self) -> dict[str, Any]:
        names = (field.name for field in fields(self))
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def _solve_forecast(self, problem: ScalarProblem) -> State:
        """Return the state at the horizon, with no observations after the start."""
        horizon_time = problem.data.t[-1]
        start = self._solver.initial_condition.state
        if start and problem.initial_grid and problem.penalty == start.problem.penalty:
            past = start.problem
            if replace(past.model, mean=start.mean, variance=start.variance) == problem.model:
                # Trajectory refinement can then start in the past, which is more accurate than the grid.
                return solve_state(replace(past, until=min(start.time, past.until)), horizon_time)
        return solve_state(replace(problem, until=problem.data.t[0]), horizon_time)


def recursive_expectation(
    model: Model,
    penalty: Penalty,
    phi: Callable[..., ArrayLike] = identity,
    horizon: float = 1.0,
    *,
    start: State | None = None,
    seed: int = 0,
    observed: bool = False,
    stopping: bool = False,
    steps: int | None = None,
    paths: int | None = None,
    grid: int | None = None,
    method: MethodName = "grid",
    executor: Executor | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    progress: bool = False,
) -> Price:
    """Compute the time-consistent upper expectation of a future payoff.

    It is `ξ₀` of the BSDE `dξ = −g_t(Z) dt + Z dV` with `ξ_T = upper(φ)`, where `V` is the innovation of the
    reference filter. Both `g` and `ξ_T` depend on κ, which is solved along every simulated path.

    Args:
        model: The reference model.
        penalty: The cost of other models.
        phi: The payoff, as a vectorised function of the signal.
        horizon: The time from the start to the payment.
        start: A state after data, such as `result.at(t)`. Its distribution and its κ replace the model's
            prior and `penalty.initial`, and future observations are as informative as those data. With None,
            the start is the model's prior at time 0, and the observed path has unit noise.
        seed: The seed of the simulated paths.
        observed: Whether the payoff is `phi(x, y)`, where `y` is the change in the observed path since the
            start.
        stopping: Whether the payoff may be taken at any of the BSDE's times. It is then taken optimally.
        steps: The number of time steps of the BSDE. With None, it follows from the filter's memory time and
            the size of the worst-case drift.
        paths: The number of simulated paths. With None, it follows from the cost of a path, and is raised
            if the standard error is large.
        grid: The number of cells along each side of the grid of κ. With None, it is chosen on trial paths.
        method: How κ is solved on each path: "grid" or "quadratic", as in `solve`.
        executor: Where κ is solved on the paths. With None, it is a thread for each core. The result is
            bit-identical on every executor.
        device: "cuda" solves κ on the paths, and grows the BSDE's trees, on an NVIDIA GPU.
        progress: Whether to show a progress bar.

    Returns:
        The upper value, whose `lower` is the lower value.

    Raises:
        ValueError: If an argument is invalid, or the numbers of steps and paths exceed the limits.
        UnsupportedError: If the model, the penalty, the method or the device does not support it.
        CutoffError: If a supremum reaches every default cutoff that is tried, and so may be infinite.
        SolverError: If κ is not resolved, the BSDE does not converge, or the standard error stays large.
    """
    horizon = validate_number("horizon", horizon, above=0)
    validate_count("seed", seed, 0, _MAX_SEED)
    require_executor(executor)
    if paths is not None:
        validate_count("paths", paths, _MIN_PATH_COUNT, MAX_PATH_STEP_COUNT)
    if steps is not None:
        validate_count("steps", steps, _MIN_REQUESTED_STEP_COUNT, MAX_STEP_COUNT)
    start_time = 0.0
    noise_rate = 1.0
    if start is not None:
        validate_instance("start", start, State, "a state, such as result.at(t)")
        require_capabilities(start.problem, Capability.RECURSIVE)
        start_time = start.time
        noise_rate = start.problem.data.noise_rate
    placeholder = ObservedPath([start_time, start_time + horizon], [0, 0], noise_rate)
    problem = create_problem(
        model, penalty, placeholder, Settings(method=method, grid=grid), Capability.RECURSIVE
    )
    require_device(device, problem)
    if start is not None:
        problem = replace(problem, model=replace(model, mean=start.mean, variance=start.variance))
    request = PriceRequest(problem, start, RecursivePayoff(phi, observed, stopping), steps, paths, seed)
    solver = PriceSolver(request, ExecutionOptions(executor, device, progress))
    price = _compute_price(solver, Side.UPPER)
    solver.release_executor()
    return price


def _compute_price(solver: PriceSolver, side: Side) -> Price:
    result = solver.solve(side)
    fit = result.fit
    simulator = fit.equation.simulator
    # The error of the initial grid is relative to upper − lower. The premium over the classical value
    # corresponds to half of that difference.
    initial_error = 2 * solver.initial_condition.error * result.compute_premium()
    return Price(
        value=result.compute_value(),
        stderr=math.hypot(fit.solution.stderr, simulator.estimate_resolution(), initial_error),
        bias=result.compute_bias(),
        z0=result.compute_z0(),
        without_driver=fit.solution.without_driver,
        side="upper" if side is Side.UPPER else "lower",
        steps=simulator.step_count,
        paths=fit.solution.paths,
        cells=simulator.cell_count,
        cutoff=simulator.problem.cutoff,
        _sampled_classical=result.compute_classical_value(),
        _solver=solver,
        _get_fit=lambda: fit,
    )
