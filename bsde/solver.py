"""The entry point, `solve`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.validation import ArgumentTypeError, validate_count, validate_instance, validate_positive
from bsde.method import Method, SchemeSettings, Theta
from bsde.planning.budget import WorkBudget
from bsde.planning.grids import GRID_SHAPES, validate_grid
from bsde.planning.preparation import SizeRequest, plan_and_run
from bsde.problem import Problem
from bsde.regression.regressors import BoostedTrees, Regressor
from bsde.solution import Solution
from bsde.typing import Array

MIN_PATH_COUNT = 64
DEFAULT_REGRESSOR = BoostedTrees()
DEFAULT_METHOD = Method()


def solve(
    problem: Problem,
    *,
    seed: int = 0,
    tolerance: float | None = None,
    steps: int | None = None,
    paths: int | None = None,
    grid: str | ArrayLike | None = None,
    theta: tuple[float, float, float] | None = None,
    regressor: Regressor | None = DEFAULT_REGRESSOR,
    method: Method = DEFAULT_METHOD,
    device: str | None = None,
) -> Solution:
    """Solve a BSDE. The solver chooses every size that is omitted.

    Args:
        problem: The BSDE.
        seed: The seed of the random numbers. It determines the result, whatever the number of threads.
        tolerance: A bound, in the units of Y, on three standard errors and on the bias. With `theta` it
            bounds their sum. Without it, the solver targets 0.1% of the standard deviation of Y, stops after
            a fixed amount of work, and reports the errors that it reached.
        steps: The number of time steps. The grid also includes the problem's breakpoints and exercise times
            and the events that the solver detects, which can add steps.
        paths: The number of paths that estimate Y₀, at least 64.
        grid: "uniform", "graded" (fine at both ends), or the times from 0 to the horizon. The default is
            uniform if `steps` is given or the process is `Simulated`, and otherwise graded and adapted to the
            errors of a pilot run.
        theta: The weights (θ₁, θ₂, θ₃) of the scheme, each in [0, 1] and with θ₃ > 0. If they are given, the
            biases are reported but not subtracted. The default is (½, ½, ½) with Richardson extrapolation.
        regressor: Fits the residual of the base margin: any object with `fit` and `predict`, or None.
        method: Switches parts of the method off. `PLAIN` gives the published algorithm.
        device: Where `BoostedTrees` are trained: "cpu", or "cuda" or "cuda:1" for a GPU. The default is the
            regressor's own.

    Returns:
        The solution, with its error estimates.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is invalid, the device is unavailable, or the job exceeds 2,048 steps or
            about one core-hour.
        MemoryError: If the fit would exceed the machine's memory.
        CallbackError: If a function of the problem returns the wrong shape, or values that are not finite.
        ConvergenceError: If the scheme is unstable, the fit is too inaccurate, an event in time cannot be
            resolved, or `tolerance` cannot be met.
    """
    validate_instance("problem", problem, Problem, "a bsde.Problem")
    validate_instance("method", method, Method, "a bsde.Method")
    validate_count("seed", seed, minimum=0)
    if tolerance is not None:
        validate_positive("tolerance", tolerance)
    if paths is not None:
        validate_count("paths", paths, minimum=MIN_PATH_COUNT)
    if steps is not None:
        validate_count("steps", steps, minimum=1)
    regressor = _validate_regressor(regressor, device)
    scheme = SchemeSettings(method, regressor, None if theta is None else Theta.from_weights(theta))
    rng = np.random.Generator(np.random.SFC64(seed))

    with np.errstate(all="ignore"):  # values that are not finite raise errors that name their source
        # This check comes first, because the grid alone can exceed the memory.
        WorkBudget.from_problem(problem).require_memory(steps or 1, MIN_PATH_COUNT)
        grid_shape, times = _parse_grid(grid, problem.horizon, steps)
        request = SizeRequest(tolerance, steps, paths, grid_shape, times)
        is_size_fixed = request.fixed_step_count is not None and paths is not None and tolerance is None
        if not method.correction and not is_size_fixed:
            raise ValueError(
                "method.correction is False, so there is no error estimate: "
                "give steps and paths, and no tolerance"
            )
        fit, estimate = plan_and_run(problem, scheme, request, rng)
        settings = {
            "seed": int(seed),
            "tolerance": None if tolerance is None else float(tolerance),
            "steps": steps,
            "paths": paths,
            "grid": grid_shape if times is None else times,
            "theta": None if scheme.theta is None else tuple(scheme.theta),
            "regressor": regressor,
            "method": method,
        }
        return Solution.from_estimate(fit, estimate, settings)


def _validate_regressor(regressor: Regressor | None, device: str | None) -> Regressor | None:
    """Return the `regressor` on the requested `device`, after checking that the device is available."""
    if regressor is not None and (isinstance(regressor, type) or not isinstance(regressor, Regressor)):
        raise ArgumentTypeError(
            f"regressor must be None or an object with fit and predict, not {regressor!r}"
        )
    if isinstance(regressor, BoostedTrees):
        trees = regressor if device is None else replace(regressor, device=device)
        trees.require_device()
        return trees
    if device not in (None, "cpu"):
        raise ValueError(f"device={device!r} is for BoostedTrees, but the regressor is {regressor!r}")
    return regressor


def _parse_grid(
    grid: str | ArrayLike | None, horizon: float, step_count: int | None
) -> tuple[str | None, Array | None]:
    """Return the shape that `grid` names and the times that it lists. At least one of them is None."""
    if grid is None or isinstance(grid, str):
        if grid not in (None, *GRID_SHAPES):
            raise ValueError(f"grid must be one of {GRID_SHAPES} or an array of times, not {grid!r}")
        return grid, None
    times = validate_grid(grid, horizon)
    if step_count not in (None, len(times) - 1):
        raise ValueError(f"steps is {step_count}, but the grid has {len(times) - 1}; give only one of them")
    return None, times
