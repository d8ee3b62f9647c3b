"""Time the moving grid per cell and Runge–Kutta stage: with SIMD, without it, and at the CPU's peak rate.

Numba reads its settings from the environment on import, so the measurements that change them run this
script again in a subprocess.
"""

import json
import sys
import tempfile
from functools import partial
from typing import Any

import numba
import numpy as np
from common import format_number, print_table, run_python, time_warm_calls

import hjb
from hjb.pde.finite_differences import compute_weno_slopes
from hjb.pde.runge_kutta import MAX_STAGE_COUNT
from hjb.pde.schemes import DEFAULT_ORDER
from hjb.solvers.moving_grid.scheme.controls import CellAxis, ControlBounds
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import ScaledCost, evaluate_lax_friedrichs
from hjb.solvers.moving_grid.scheme.time_step import update_cell
from tests.support.cases import create_observations, load_case

# The cell counts to time, and the precision that the solver selects for each.
GRID_PRECISIONS = {32: np.float32, 64: np.float32, 112: np.float32, 128: np.float64}
WENO_DIFFERENCE_COUNT = 5

# The size of the loop that measures the peak rate.
PEAK_PASS_COUNT = 1000
PEAK_ARRAY_LENGTH = 2048
PEAK_CHAIN_LENGTH = 16
PEAK_OPERATIONS_PER_ITERATION = 6  # a multiplication and an addition in each of three chains


def measure_cell_times():
    """Return, for each grid, the nanoseconds of a whole solve divided by its cell updates in all stages."""
    model, penalty, case = load_case("filter", "standard")
    data = create_observations(case)
    cell_times = []
    for cell_count in GRID_PRECISIONS:
        solve = partial(hjb.solve, model, penalty, data, times=data.t[-1], grid=cell_count)
        result, seconds = time_warm_calls(solve, min_seconds=0.5)
        update_count = MAX_STAGE_COUNT * result.step_count * cell_count**2
        cell_times.append(1e9 * seconds / update_count)
    return cell_times


class OperationCounter:
    """A stand-in for a float that counts the operations on it. Kernels accept it with NUMBA_DISABLE_JIT=1."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    def __init__(self):
        self.operation_count = 0

    def _count_arithmetic(self, other=None):
        self.operation_count += 1
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = __abs__ = _count_arithmetic

    def _count_multiplication(self, other):
        """Count a product, unless `other` is the constant 1, in which case the compiler removes it."""
        return self if other == 1 else self._count_arithmetic()

    __mul__ = __rmul__ = _count_multiplication

    def _count_comparison(self, other):
        """Count a `min` or a `max` as one operation. Returning False makes it select its first argument."""
        self.operation_count += 1
        return False

    __lt__ = __gt__ = __le__ = _count_comparison


def count_operations():
    """Return the number of floating-point operations per cell and stage in the default scheme."""
    value: Any = OperationCounter()

    def compute_slopes():
        differences = [value - value for _ in range(WENO_DIFFERENCE_COUNT)]
        return compute_weno_slopes(*differences)

    def interpolate_velocity():
        return value + value * value

    # The velocities along a row are affine in the column index. Those across the rows are constant in a row.
    x_axis = CellAxis(
        interpolate_velocity(), interpolate_velocity(), interpolate_velocity(), *compute_slopes()
    )
    y_axis = CellAxis(value, value, value, *compute_slopes())
    cost = ScaledCost(value, value, ControlBounds(value, value, value, value))
    hamiltonian, speed = evaluate_lax_friedrichs(x_axis, y_axis, cost, is_monotone=False)
    update_cell(value, value, hamiltonian, speed, weight=value, order=DEFAULT_ORDER, has_source=False)
    return value.operation_count


@numba.njit(fastmath=True)
def run_fused_multiply_adds(values, factor):
    """Apply three independent chains of fused multiply-adds to each element, to hide their latency."""
    for _ in range(PEAK_PASS_COUNT):
        for i in range(len(values)):
            first = values[i]
            second = values[i] + factor
            third = values[i] - factor
            for _ in range(PEAK_CHAIN_LENGTH):
                first = first * factor + factor
                second = second * factor + factor
                third = third * factor + factor
            values[i] = max(first, max(second, third))


def measure_peak_rate(dtype):
    """Return the operations per nanosecond of a loop that has only fused multiply-adds."""
    values = np.ones(PEAK_ARRAY_LENGTH, dtype)
    seconds = time_warm_calls(partial(run_fused_multiply_adds, values, dtype(0.5)), min_seconds=0.3).seconds
    iteration_count = PEAK_PASS_COUNT * PEAK_ARRAY_LENGTH * PEAK_CHAIN_LENGTH
    return PEAK_OPERATIONS_PER_ITERATION * iteration_count / (1e9 * seconds)


def run_in_subprocess(function, **environment):
    """Return `function()`, evaluated in a new process with the additional variables in `environment`."""
    return json.loads(run_python(__file__, function.__name__, **environment).stdout)


def print_kernel_table():
    operation_count = run_in_subprocess(count_operations, NUMBA_DISABLE_JIT="1")
    with tempfile.TemporaryDirectory() as cache_directory:
        scalar_times = run_in_subprocess(
            measure_cell_times, NUMBA_LOOP_VECTORIZE="0", NUMBA_CACHE_DIR=cache_directory
        )
    simd_times = measure_cell_times()
    rows = []
    for (cell_count, dtype), simd_time, scalar_time in zip(
        GRID_PRECISIONS.items(), simd_times, scalar_times, strict=True
    ):
        peak_time = operation_count / measure_peak_rate(dtype)
        times = [f"{format_number(time)} ns" for time in (simd_time, scalar_time, peak_time)]
        rows.append((f"{cell_count}²", dtype.__name__, *times))
    peak_label = f"{operation_count} operations at the core's peak"
    print_table(("Cells", "Precision", "Time", "Without SIMD", peak_label), rows)


def main():
    match sys.argv[1:]:
        case []:
            print_kernel_table()
        case [count_operations.__name__]:
            print(json.dumps(count_operations()))
        case [measure_cell_times.__name__]:
            print(json.dumps(measure_cell_times()))
        case _:
            sys.exit("usage: kernel.py [count_operations | measure_cell_times]")


if __name__ == "__main__":
    main()
