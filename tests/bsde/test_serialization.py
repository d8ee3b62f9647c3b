"""A saved solution loads unchanged, and only with its own problem."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import bsde
from bsde import problems
from bsde._support.archive import ArchiveFormat
from bsde.schema import SOLUTION_SCHEMAS
from bsde.solution import from_tree, to_tree
from tests.support import bsde_cases

SMALL_RUN = {"steps": 4, "paths": 600}
PUT = bsde.Problem(
    bsde.GeometricBrownian(1.0, 0.05, 0.3),
    horizon=1.0,
    driver=lambda t, x, y, z: -0.05 * y,
    terminal=lambda x: np.maximum(1 - x[:, 0], 0),
    obstacle=lambda t, x: np.maximum(1 - x[:, 0], 0),
)
CASES = {
    "stopping": (PUT, {}),
    "vector": (problems.vector().problem, {"grid": "graded"}),
    "symmetric": (problems.maxquad().problem, {"regressor": None}),
    "diffusion": (bsde_cases.build_local_volatility(2).problem, {"grid": [0, 0.1, 0.2, 0.5, 1]}),
    "plain": (bsde_cases.build_sine(2).problem, {"method": bsde.PLAIN, "theta": (0.5, 0.5, 0.5)}),
    "simulated": (bsde_cases.build_walk_with_data(), {}),
}


@cache
def solve_case(name):
    problem, settings = CASES[name]
    return bsde.solve(problem, seed=7, **SMALL_RUN, **settings)


def collect_outputs(solution):
    """Return every output of a solution, at points near its start."""
    start = solution.fit.origin
    x = start.x[0] + 0.3 * np.random.default_rng(0).standard_normal((40, start.x.shape[1]))
    point = (x,) if start.data is None else (x, np.cos(x[:, 0]))
    functions = [solution.y, solution.z] + [solution.stop] * bool(solution.fit.equation.problem.obstacle)
    values = [function(t, *point) for function in functions for t in (0, 0.1, 0.5, 0.9, 1)]
    records = solution.learning_curves, solution.settings, solution.versions, repr(solution)
    return [values, solution.z0, solution.times, solution.to_frame().to_dict(), *records]


@pytest.mark.parametrize("name", CASES)
def test_loaded_solution_is_identical(name, tmp_path):
    solve_case(name).save(tmp_path / "first")
    bsde.save(bsde.load(tmp_path / "first", CASES[name][0]), tmp_path / "second")
    np.testing.assert_equal(
        collect_outputs(bsde.load(tmp_path / "second", CASES[name][0])), collect_outputs(solve_case(name))
    )


def test_saved_settings_reproduce_the_run(tmp_path):
    problem = CASES["diffusion"][0]
    solve_case("diffusion").save(tmp_path / "saved")
    loaded = bsde.load(tmp_path / "saved", problem)
    assert loaded.settings["seed"] == 7
    assert loaded.versions["numpy"] == np.__version__
    assert bsde.solve(problem, **loaded.settings).y0 == loaded.y0


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("stopping", {"horizon": 2}, "horizon is 2, and the saved one's is 1"),
        ("stopping", {"forward": bsde.GeometricBrownian([1, 1], 0.05, 0.3)}, "dimension is 2"),
        ("stopping", {"forward": bsde.GeometricBrownian(1, 0.05, [[0.3, 0]])}, "number of noises is 2"),
        ("stopping", {"forward": bsde.GeometricBrownian(1.1, 0.05, 0.3)}, "x0 differs"),
        ("stopping", {"forward": bsde.GeometricBrownian(1, 0.06, 0.3)}, "drift or volatility differs"),
        ("stopping", {"forward": bsde.Simulated(print)}, "forward process is simulated"),
        ("stopping", {"terminal": lambda x: np.maximum(1.01 - x[:, 0], 0)}, "terminal differs"),
        ("stopping", {"terminal": lambda x: x}, "fail at the saved points.*terminal returned shape"),
        ("stopping", {"driver": lambda t, x, y, z: -0.05 * y + t * z[:, 0] ** 2}, "driver differs"),
        ("stopping", {"obstacle": None}, "function for obstacle"),
        ("stopping", {"obstacle": lambda t, x: t - x[:, 0]}, "obstacle differs"),
        ("vector", {"terminal_gradient": None}, "function for terminal_gradient"),
        ("simulated", {"driver": lambda t, x, y, z, data: data}, "driver differs"),
    ],
)
def test_load_rejects_different_problem(name, change, message, tmp_path):
    solve_case(name).save(tmp_path / "saved")
    with pytest.raises(ValueError, match=f"not the problem.*{message}"):
        bsde.load(tmp_path / "saved", replace(CASES[name][0], **change))


def test_save_rejects_custom_regressor(tmp_path):
    class Pruned(bsde.BoostedTrees):
        pass

    with pytest.raises(ValueError, match="regressor Pruned cannot be saved"):
        bsde.solve(PUT, steps=2, paths=100, regressor=Pruned()).save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_solution_nests_in_another_archive(tmp_path):
    outer = ArchiveFormat("outer", 5, SOLUTION_SCHEMAS)
    path = tmp_path / "saved"
    outer.save({"inner": to_tree(solve_case("simulated"))}, path)
    problem = replace(CASES["simulated"][0], forward=bsde.Simulated(pytest.fail))
    tree = outer.load(path).tree["inner"]
    np.testing.assert_equal(
        collect_outputs(from_tree(tree, problem)), collect_outputs(solve_case("simulated"))
    )
    with pytest.raises(ValueError, match="newer release"):
        from_tree(tree | {"version": 99}, problem)
    with pytest.raises(ValueError, match=r"open it with outer\.load"):
        bsde.load(path, problem)


def test_format_1_file_loads():
    """The file has warped indices and trees. It must never be written again."""
    solution = bsde.load(
        Path(__file__).parents[1] / "data" / "saved" / "format-1.bsde", bsde_cases.build_worst_of(5).problem
    )
    x = np.linspace(-0.5, 0.9, 10).reshape(2, 5)
    assert (solution.y0, solution.stderr) == (-0.8581995955510607, 0.008848476161437304)
    assert solution.y0 == pytest.approx(bsde_cases.build_worst_of(5).y0, abs=solution.stderr)
    assert solution.y(0.1, x) == pytest.approx([-1.3493405, -0.4966452], abs=1e-6)
    assert solution.y(0.8, x) == pytest.approx([-0.7377051, 0.0680322], abs=1e-6)
    assert solution.z(0.7, x)[0] == pytest.approx([0.187464, 0.22453, 0.185161, 0.165231, 0.11881], abs=1e-6)
    assert (solution.settings["seed"], solution.versions["xgboost"]) == (6, "3.2.0")


def test_records_absent_from_fixture_keep_their_stored_fields():
    schemas = {schema.stored_name: schema for schema in SOLUTION_SCHEMAS}
    for name, fields in {"Coordinates": ["noises", "trends"], "Cumulant": ["tilt"], "Dispersion": []}.items():
        assert sorted(schemas[f"bsde.{name}"].attributes) == fields


def test_frame_and_repr():
    vector = solve_case("vector")
    frame = vector.to_frame()
    assert list(frame["y0"]) == list(vector.y0)
    assert frame.loc[1, "z0_norm"] == pytest.approx(np.linalg.norm(vector.z0[1]))
    assert frame.loc[1, ["steps", "paths", "seed"]].tolist() == [4, 600, 7]
    text = repr(replace(solve_case("stopping"), y0=21.17003, stderr=0.0073))
    assert text == "<bsde.Solution: y0 = 21.1700 ± 0.0073; d = 1, horizon 1, 4 steps, 600 paths, seed 7>"
    assert "±" not in repr(solve_case("plain"))
    assert repr(vector).count("±") == 2
