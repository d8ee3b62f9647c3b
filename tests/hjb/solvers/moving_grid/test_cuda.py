"""The GPU's integration against the CPU's: in the simulator, in the compiler, and on any GPU present."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda, typeof

import bsde
import hjb
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE
from hjb.pde.status import SublevelSetLostError
from hjb.recursive import path_simulation, pricing
from hjb.solvers.equation_factory import create_equation
from hjb.solvers.moving_grid.cuda import MAX_CELL_COUNT, batch, block
from hjb.solvers.moving_grid.cuda.state_record import STATE_RECORD
from hjb.solvers.moving_grid.geometry.coordinate_map import Centerline, LogWidth
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem
from tests.support.cases import MODEL, PENALTY

HAS_GPU = bool(find_spec("numba_cuda")) and cuda.is_available()
CELL_COUNT = 12
TIMES = np.linspace(0, 0.12, 4)
OUTPUT_NODES = np.array([1, 3])

# The simulator runs Python, so the functions that the kernel calls must be left uncompiled.
SIMULATOR_ENVIRONMENT = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
SIMULATOR_SCRIPT = """
import pickle, sys
from hjb.solvers.moving_grid.cuda import batch, block
sys.setswitchinterval(1e-4)  # the simulator waits at barriers by polling
block._STEPS_PER_LAUNCH = 2
pickle.dump(batch._integrate_on_gpu(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""


def integrate_in_simulator(*arguments):
    output = subprocess.check_output(
        [sys.executable, "-c", SIMULATOR_SCRIPT],
        input=pickle.dumps(arguments),
        env=os.environ | SIMULATOR_ENVIRONMENT,
        timeout=300,
    )
    return pickle.loads(output)


@pytest.fixture(params=["simulator", "gpu"])
def final_states(request, monkeypatch):
    """Select where the kernel runs, and return a list that collects the final state record of each block."""
    if request.param == "gpu" and not HAS_GPU:
        pytest.skip("there is no GPU")
    integrate = batch._integrate_on_gpu if request.param == "gpu" else integrate_in_simulator
    states = []

    def integrate_and_record(*arguments):
        results = integrate(*arguments)
        states.extend(results.states)
        return results

    monkeypatch.setattr(batch, "_integrate_on_gpu", integrate_and_record)
    return states


def create_equations(datasets, model=MODEL, penalty=PENALTY, **settings):
    problems = (create_problem(model, penalty, data, Settings(**settings)) for data in datasets)
    return [create_equation(problem, TIMES) for problem in problems]


def create_linear_paths(*slopes):
    return [hjb.ObservedPath(TIMES, slope * TIMES) for slope in slopes]


def advance_on_gpu(equations, origin):
    information_input = np.array([equation.discretized_model.information_input for equation in equations])
    mean = np.array([equation.discretized_model.mean for equation in equations])
    return batch.advance_paths_on_gpu(equations[0], origin, information_input, mean, OUTPUT_NODES)


def assert_gpu_matches_cpu(equations, origin):
    """Compare the grids of both, and return the CPU's step count for each path."""
    actual = advance_on_gpu(equations, origin)
    solutions = [equation.advance(origin, OUTPUT_NODES, OUTPUT_NODES[-1]) for equation in equations]
    expected = ValueGrids.concatenate([grids for grids, _ in solutions])
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_field, expected_field, rtol=0, atol=1e-4)
    assert np.abs(actual.values[-1] - origin.values).max() > 1e-2
    return [end.state.step_count for _, end in solutions]


def assert_blocks_finished(final_states, step_counts):
    assert not any(state["is_halted"] for state in final_states)
    assert [state["step_count"] for state in final_states] == step_counts


def test_blocks_take_same_steps_as_cpu_across_change_of_bounds(final_states):
    model = replace(MODEL, beta=hjb.Piecewise([0, TIMES[2]], [1, 0.05]), level=0.2)
    equations = create_equations(create_linear_paths(3, -8), model)
    step_counts = assert_gpu_matches_cpu(equations, equations[0].create_initial_checkpoint(CELL_COUNT))
    assert_blocks_finished(final_states, step_counts)


def test_block_removes_offset_and_rejects_unstable_step(final_states):
    penalty = hjb.Penalty(hjb.QuadraticCost(1, 1), hjb.SamplePrior(30))
    equations = create_equations(create_linear_paths(1), penalty=penalty, scheme="upwind")
    start = equations[0].create_initial_checkpoint(CELL_COUNT)
    origin = start._replace(
        values=np.minimum(start.values + 0.1, MAX_VALUE), state=start.state._replace(cell_crossing_time=1.0)
    )
    assert_blocks_finished(final_states, assert_gpu_matches_cpu(equations, origin))


def test_block_widens_degenerate_set(final_states):
    equations = create_equations(create_linear_paths(0), hjb.Model(mean=0))
    start = equations[0].create_initial_checkpoint(CELL_COUNT)
    thin_map = start.state.coordinate_map._replace(
        centerline=Centerline(0.0, 0.0, 0.0, 0.0), log_width=LogWidth(-20.0, 0.0, 0.0)
    )
    origin = start._replace(state=start.state._replace(coordinate_map=thin_map))
    assert_blocks_finished(final_states, assert_gpu_matches_cpu(equations, origin))


def test_cpu_finishes_path_from_observation(final_states):
    equations = create_equations([hjb.Samples(TIMES, [np.nan, np.nan, 1.0, np.nan], 1.0)])
    assert_gpu_matches_cpu(equations, equations[0].create_initial_checkpoint(CELL_COUNT))
    assert [(state["is_halted"], state["node"]) for state in final_states] == [(1, 1)]


def test_cpu_finishes_path_whose_set_nears_edge(final_states):
    equations = create_equations(create_linear_paths(1))
    start = equations[0].create_initial_checkpoint(CELL_COUNT)
    bounds = equations[0].cost_schedule.get_step_cost(0, CELL_COUNT).bounds
    # The grid control does not expire, so the grid stays where it is.
    control = start.state.grid_control._replace(
        min_step_rate=1e-3, cells_until_update=100.0, time_until_update=100.0
    )
    state = start.state._replace(grid_control=control, allowed_bounds=bounds, active_bounds=bounds)
    values = start.values * (1.05 / start.values[[GHOST_WIDTH + 1, -GHOST_WIDTH - 2]].min())
    assert_gpu_matches_cpu(equations, start._replace(values=values, state=state))
    assert final_states[0]["is_halted"]
    assert final_states[0]["step_count"] > 0


def test_lost_set_raises_same_error_as_on_cpu(final_states):
    equations = create_equations(create_linear_paths(1))
    start = equations[0].create_initial_checkpoint(CELL_COUNT)
    with pytest.raises(SublevelSetLostError, match="12 × 12 cells lost the set"):
        advance_on_gpu(equations, start._replace(values=np.minimum(start.values + 0.95, MAX_VALUE)))


@pytest.mark.parametrize(("capability", "scheme"), [((8, 0), "upwind"), ((9, 0), "lax-friedrichs")])
def test_largest_kernel_compiles_and_fits_in_shared_memory(capability, scheme, monkeypatch):
    """The simulator checks no types. The linker rejects a kernel that has too much shared memory."""
    pytest.importorskip("numba_cuda")
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices, nvvm

    if not nvvm.is_available():
        pytest.skip("there is no NVVM")
    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    monkeypatch.setattr(devices, "get_context", lambda: SimpleNamespace(device=device))
    (equation,) = create_equations(create_linear_paths(1), scheme=scheme)
    cost = equation.cost_schedule.get_step_cost(0, MAX_CELL_COUNT)
    paths = block.PathArrays(
        states=np.zeros(2, STATE_RECORD),
        values=np.zeros((2, 2, 2), np.float32),
        information_input=np.zeros((2, 2)),
        mean=np.zeros((2, 2)),
        output_values=np.zeros((2, 2, 2, 2), np.float32),
        output_maps=np.zeros((2, 2, 2)),
    )
    parameters = block.LaunchParameters(
        equation.discretized_model,
        OUTPUT_NODES,
        stop=3,
        step_limit=100,
        weights=cost.weights,
        bounds=cost.bounds,
    )
    kernel = block.get_kernel(MAX_CELL_COUNT, equation.scheme)
    compiled = dispatcher._Kernel(kernel.py_func, (typeof(paths), typeof(parameters)), **kernel.targetoptions)
    assert b"integrate_paths" in bytes(compiled.library.get_cubin().code)


def compute_price(**settings):
    defaults = {"steps": 4, "paths": 200, "grid": 16}
    return hjb.recursive_expectation(MODEL, PENALTY, hjb.call(0.5), 0.25, **defaults | settings)


def test_device_argument_is_passed_to_batches_and_trees(monkeypatch):
    """With the CPU substituted for the GPU, the price must be identical."""
    batch_sizes = []
    bsde_devices = []
    solve_bsde = bsde.solve

    def advance_paths_on_cpu(equation, origin, information_input, mean, nodes):
        batch_sizes.append(len(mean))
        states = equation.create_path_states(origin, len(mean))
        return equation.advance_paths(
            states, origin.state.node, nodes, information_input, mean, keep_states=False
        )

    def solve_bsde_on_cpu(*arguments, device, **options):
        bsde_devices.append(device)
        return solve_bsde(*arguments, **options)

    expected = compute_price()
    monkeypatch.setattr(batch, "advance_paths_on_gpu", advance_paths_on_cpu)
    monkeypatch.setattr(path_simulation, "_CHUNKS_PER_LAUNCH", 3)
    monkeypatch.setattr(pricing, "require_device", lambda device, problem: None)
    monkeypatch.setattr(bsde, "solve", solve_bsde_on_cpu)
    assert compute_price(device="cuda").value == expected.value
    assert batch_sizes == [75, 75, 50]
    assert bsde_devices == ["cuda"]
    with pytest.raises(hjb.UnsupportedError, match="96 × 96 cells is too large"):
        compute_price(device="cuda", grid=96)  # as when the trial paths choose such a grid


@pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
@pytest.mark.parametrize("grid", [24, MAX_CELL_COUNT])
def test_price_on_gpu_matches_price_on_cpu(grid):
    actual = compute_price(device="cuda", grid=grid, paths=1000)
    expected = compute_price(device="cpu", grid=grid, paths=1000)
    assert actual.without_driver == pytest.approx(expected.without_driver, abs=1e-4)
    assert actual.value == pytest.approx(expected.value, abs=3 * expected.stderr)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "device must be 'cpu' or 'cuda', not 'gpu'"),
        ({"method": "quadratic"}, "method='quadratic' is not supported together with device='cuda'"),
        (
            {"penalty": replace(PENALTY, running=lambda t, a, b: a**2 + b**2)},
            "a function as the running cost is not",
        ),
        ({"grid": MAX_CELL_COUNT + 1}, "65 × 65 cells is too large for shared memory"),
        pytest.param({}, "device='cuda' needs", marks=pytest.mark.skipif(HAS_GPU, reason="there is a GPU")),
    ],
)
def test_unsupported_settings_are_rejected_before_pricing_starts(settings, message, monkeypatch):
    monkeypatch.setattr(pricing, "_compute_price", lambda *_: pytest.fail("pricing has started"))
    with pytest.raises(ValueError, match=message):
        hjb.recursive_expectation(**{"model": MODEL, "penalty": PENALTY, "device": "cuda", **settings})


def test_cpu_code_does_not_import_cuda():
    code = "import sys, hjb.recursive.pricing; from hjb import *; print('numba.cuda' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
