"""The result of a solve, and saving and loading it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.atomic_write import FilePath
from bsde._support.validation import validate_finite_array, validate_instance
from bsde._support.versions import get_versions
from bsde.fingerprint import Fingerprint
from bsde.forward.paths import PathState
from bsde.problem import Problem
from bsde.regression.regressors import BoostedTrees
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.step import PathValues
from bsde.scheme.sweep import FittedFunctions, SweepFit
from bsde.serialization import FORMAT, LIBRARIES, decode_solution, encode_solution
from bsde.typing import Array, Mask

if TYPE_CHECKING:
    import pandas as pd

PER_COMPONENT_FIELDS = ("y0", "stderr", "bias", "fit_bias", "without_driver")


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Y and Z at time 0 with their errors, and as functions of (t, x).

    `solve` and `load` return it. The attributes in the units of Y are floats, or arrays (m,) for a vector Y.
    The errors are NaN if `Method.correction` is off.

    Attributes:
        y0: Y at time 0.
        z0: Z at time 0, with shape (k,) or (m, k).
        stderr: The standard error of `y0`: the Monte Carlo error, and the uncertainty of both biases.
        bias: The estimated error in Y₀ from the time grid and from the substeps of a `Diffusion`. Unless
            `theta` was given, it has been subtracted from `y0`. It is NaN on a grid of one step.
        fit_bias: The estimated error in Y₀ from the squared error of the fitted Z, and from the fitted
            stopping rule. Unless `theta` was given, it has been subtracted from `y0`.
        without_driver: The mean of the terminal value, which is Y₀ if the driver is 0 and there is no
            obstacle.
        times: The time grid.
        paths: The number of paths that estimated `y0`.
        settings: The arguments of `solve`, including the seed.
        versions: The versions of the software that produced the solution.
        fit: The regressions behind `y`, `z` and `stop`. It is for internal use.
        fingerprint: The values by which `load` recognises the problem. It is for internal use.
    """

    y0: Any
    z0: Array
    stderr: Any
    bias: Any
    fit_bias: Any
    without_driver: Any
    times: Array
    paths: int
    settings: dict[str, Any]
    versions: dict[str, str]
    fit: FittedFunctions
    fingerprint: Fingerprint

    @classmethod
    def from_estimate(
        cls, fit: SweepFit, estimate: InitialValueEstimate, settings: dict[str, Any]
    ) -> Solution:
        """Return the solution of a finished run.

        :meta private:
        """
        per_component = {name: getattr(estimate, name) for name in PER_COMPONENT_FIELDS}
        z0 = estimate.z0
        if fit.equation.is_scalar:
            per_component = {name: values.item() for name, values in per_component.items()}
            z0 = z0[0]
        return cls(
            **per_component,
            z0=z0,
            times=fit.times,
            paths=estimate.path_count,
            settings=settings,
            versions=get_versions(*LIBRARIES),
            fit=fit,
            fingerprint=Fingerprint.from_fit(fit),
        )

    def __repr__(self) -> str:
        y0 = ", ".join(map(_format_with_error, np.ravel(self.y0), np.ravel(self.stderr), strict=True))
        if np.ndim(self.y0):
            y0 = f"({y0})"
        return (
            f"<bsde.Solution: y0 = {y0}; d = {self.fit.origin.x.shape[1]:,}, horizon {self.times[-1]:g}, "
            f"{len(self.times) - 1} steps, {self.paths:,} paths, seed {self.settings['seed']}>"
        )

    @property
    def learning_curves(self) -> list[dict[str, Array]]:
        """For each time step, the training and validation errors after each tree of its `BoostedTrees`.

        The key "y0" is the regression for component 0 of Y, and "z0.1" is that for direction 1 of its Z.
        """
        curves = []
        for step in self.fit.steps:
            models = {}
            for component, regression in enumerate(step.regressions):
                models[f"y{component}"] = regression.mean_residual_model
                for direction, model in enumerate(regression.slope_residual_models):
                    models[f"z{component}.{direction}"] = model
            curves.append(
                {
                    name: model.regressor.learning_curve
                    for name, model in models.items()
                    if isinstance(model.regressor, BoostedTrees)
                }
            )
        return curves

    def y(self, t: float, x: ArrayLike, data: ArrayLike | None = None) -> Array:
        """Return the fitted Y at time `t` and the points `x`.

        It is linear in `t` between grid times, and accurate only where the training paths went. Unlike `y0`,
        it is not corrected on out-of-sample paths.

        Args:
            t: A time from 0 to the horizon.
            x: The points, with shape (M, d), or (d,) for one point.
            data: The data of a `Simulated` process at these points, if it returns any.

        Returns:
            An array (M,), or (M, m) for a vector Y.

        Raises:
            ValueError: If `t` is out of range, `x` is not finite, or `x` or `data` has the wrong shape.
        """
        state = self._build_state(t, x, data)
        problem = self.fit.equation.problem
        has_exercise_times = problem.exercise_times is not None

        def select_y(values: PathValues) -> Array:
            # Once an exercise time has passed, Y is the continuation value.
            has_passed = t > values.state.t and not problem.is_near(t, [values.state.t])
            return values.continuation_value if has_exercise_times and has_passed else values.y

        initial_y = self.y0
        if has_exercise_times and state.step == 0 and t > 0:
            initial_values = self.fit.evaluate(self.fit.origin)
            if initial_values.is_stopped[0]:
                initial_y = initial_values.continuation_value[0, 0]
        return self._interpolate(select_y, initial_y, state)

    def z(self, t: float, x: ArrayLike, data: ArrayLike | None = None) -> Array:
        """Return the fitted Z at time `t` and the points `x`, interpolated in the same way as `y`.

        Args:
            t: A time from 0 to the horizon.
            x: The points, with shape (M, d), or (d,) for one point.
            data: The data of a `Simulated` process at these points, if it returns any.

        Returns:
            An array (M, k), or (M, m, k) for a vector Y.

        Raises:
            ValueError: If `t` is out of range, `x` is not finite, or `x` or `data` has the wrong shape.
        """
        return self._interpolate(lambda values: values.z, self.z0, self._build_state(t, x, data))

    def stop(self, t: float, x: ArrayLike, data: ArrayLike | None = None) -> Mask:
        """Return whether to stop at time `t` at the points `x`, by the rule at the nearest grid time.

        With `exercise_times`, the result is False at every other time before the horizon.

        Args:
            t: A time from 0 to the horizon.
            x: The points, with shape (M, d), or (d,) for one point.
            data: The data of a `Simulated` process at these points, if it returns any.

        Returns:
            A boolean array (M,).

        Raises:
            ValueError: If the problem has no obstacle, `t` is out of range, `x` is not finite, or `x` or
                `data` has the wrong shape.
        """
        equation = self.fit.equation
        state = self._build_state(t, x, data)
        if equation.problem.obstacle is None:
            raise ValueError("there is no stopping rule, because the problem has no obstacle")
        obstacle = equation.evaluate_active_obstacle(state)
        if obstacle is None:  # not an exercise time
            return np.full(len(state), equation.problem.is_near(t, self.times[-1:]))
        # The fit at time 0 is valid only at x0, where `y0` decides. Other points use the next grid time.
        nearest_index = int(np.argmin(np.abs(self.times - t)))
        is_stopped = self._evaluate_at_grid_time(state, max(nearest_index, 1)).is_stopped
        is_at_x0 = np.isclose(state.x, self.fit.origin.x[0], rtol=1e-9, atol=0).all(axis=1)
        return np.where((nearest_index == 0) & is_at_x0, obstacle[:, 0] >= self.y0, is_stopped)

    def to_frame(self) -> pd.DataFrame:
        """Return the results at time 0 as a table.

        Returns:
            A DataFrame with a row for each component of Y, and the columns `y0`, `stderr`, `bias`,
            `fit_bias`, `without_driver`, `z0_norm` (the Euclidean norm of Z₀), `steps`, `paths` and `seed`.
        """
        import pandas as pd  # slow to load

        columns = {name: np.ravel(getattr(self, name)) for name in PER_COMPONENT_FIELDS}
        columns["z0_norm"] = np.linalg.norm(np.atleast_2d(self.z0), axis=1)
        sizes = {"steps": len(self.times) - 1, "paths": self.paths, "seed": self.settings["seed"]}
        return pd.DataFrame(columns | sizes).rename_axis("component")

    def save(self, path: FilePath) -> None:
        """Write the solution to one file, as `bsde.save` does.

        Args:
            path: The file to write, which `bsde.load(path, problem)` reads.

        Raises:
            ValueError: If the regressor is neither `BoostedTrees` nor None.
            OSError: If the file cannot be written.
        """
        save(self, path)

    def _build_state(self, t: float, x: ArrayLike, data: ArrayLike | None) -> PathState:
        """Validate a query. The state's `step` is the index of the last grid time at or before `t`."""
        origin = self.fit.origin
        points = np.atleast_2d(validate_finite_array("x", x))
        if not 0 <= t <= self.times[-1] * (1 + 1e-12):
            raise ValueError(f"t must lie in [0, {self.times[-1]:g}], but is {t!r}")
        if points.shape[1:] != origin.x.shape[1:]:
            raise ValueError(f"x has shape {np.shape(x)}; expected (M, {origin.x.shape[1]})")
        data_shape = None if data is None else np.shape(data)
        expected_shape = None if origin.data is None else (len(points), *origin.data.shape[1:])
        if data_shape != expected_shape:
            raise ValueError(f"data has shape {data_shape}; this problem's paths need {expected_shape}")
        step = int(np.searchsorted(self.times, t, side="right")) - 1
        return PathState(step, t, points, None if data is None else np.asarray(data))

    def _evaluate_at_grid_time(self, state: PathState, time_index: int) -> PathValues:
        return self.fit.evaluate(replace(state, step=time_index, t=float(self.times[time_index])))

    def _interpolate(
        self, select_field: Callable[[PathValues], Array], initial_value: Array, state: PathState
    ) -> Array:
        """Interpolate one field of the fit linearly in time. It equals `initial_value` at (0, x0)."""

        def evaluate_field(points: PathState, time_index: int) -> Array:
            values = self._evaluate_at_grid_time(points, time_index)
            return self.fit.equation.to_caller_shape(select_field(values))

        # The position of t within its step, from 0 to 1.
        fraction = float(np.interp(state.t, self.times, np.arange(len(self.times)))) - state.step
        if state.step == 0:  # all paths start at x0, so the dependence on x is taken from the next time
            initial_offset = initial_value - evaluate_field(self.fit.origin, 1)[0]
            return evaluate_field(state, 1) + (1 - fraction) * initial_offset
        earlier = evaluate_field(state, state.step)
        if fraction == 0:
            return earlier
        return (1 - fraction) * earlier + fraction * evaluate_field(state, state.step + 1)


def save(solution: Solution, path: FilePath) -> None:
    """Write a solution to one file.

    The file is a zip archive with no pickle. The problem's functions are not saved. A failed or interrupted
    write leaves an existing file unchanged.

    Args:
        solution: The solution to save.
        path: The file to write.

    Raises:
        TypeError: If `solution` is not a `Solution`.
        ValueError: If its regressor is neither `BoostedTrees` nor None.
        OSError: If the file cannot be written.
    """
    FORMAT.save(to_tree(solution), path)


def load(path: FilePath, problem: Problem) -> Solution:
    """Read a solution that `save` wrote.

    Args:
        path: The file to read.
        problem: The problem that was solved, since its functions are not in the file. They are compared with
            saved values at a few points. The `simulate` function of a `Simulated` process is not checked.

    Returns:
        The solution.

    Raises:
        TypeError: If `problem` is not a `Problem`.
        ValueError: If the file is not a saved solution that this version can read, or if `problem` differs
            from the one that was solved.
        OSError: If the file cannot be read.
    """
    return from_tree(FORMAT.load(path).tree, problem)


def to_tree(solution: Solution) -> dict[str, Any]:
    """Return the tree that represents `solution` in a file, for embedding in another archive."""
    validate_instance("solution", solution, Solution, "a bsde.Solution")
    return encode_solution(vars(solution))


def from_tree(tree: dict[str, Any], problem: Problem) -> Solution:
    """Return the solution of `problem` that `to_tree` encoded."""
    validate_instance("problem", problem, Problem, "a bsde.Problem")
    return Solution(**decode_solution(tree, problem))


def _format_with_error(value: float, stderr: float) -> str:
    """Format "value ± stderr", rounded to the second significant digit of `stderr`."""
    if not stderr > 0:
        return f"{value:.6g}"
    digit_count = np.floor(np.log10(max(abs(value), stderr))) - np.floor(np.log10(stderr)) + 2
    return f"{value:#.{min(int(digit_count), 16)}g} ± {stderr:#.2g}"
