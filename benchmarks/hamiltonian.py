"""Compare `hjb.evolve` with hj_reachability: agreement on that package's Air3d game, and speed on κ.

The package's Air3d has three dimensions, so the first table uses an exact restriction of it to two.
In the second, both solve the `standard` case with the coordinates, domain and control bounds of peer.py.
`evolve` receives H, the cutoff as `level` and ten times the cutoff as `ceiling`, and estimates the speeds.
Needs `pip install ".[benchmark]"`.
"""

import math
from functools import partial

import numpy as np
from common import print_table, time_warm_calls
from peer import (
    A_BOUNDS,
    B_BOUNDS,
    COMPARISON_HEADER,
    DATA,
    MODEL,
    PENALTY,
    REFERENCE_PRECISIONS,
    REFERENCE_SCALED_MEANS,
    TIMES,
    U_LIMITS,
    V_LIMITS,
    Measurement,
    compute_initial_cost,
    convert_to_grid_coordinates,
    iterate_comparison_rows,
    measure_kappa_error,
)

import hjb
from tests.oracles import air3d

AIR3D_CELL_COUNTS = (51, 101, 201)
EVOLVE_CELL_COUNTS = (41, 51, 61, 71, 81, 101, 121, 141, 161, 201)

# Numba compiles the Hamiltonian, so the globals that it reads must be numbers, tuples or arrays.
ALPHA = MODEL.alpha
BETA = MODEL.beta
INFORMATION_RATE = MODEL.c**2
A_WEIGHT = PENALTY.running.alpha_weight
B_WEIGHT = PENALTY.running.beta_weight
SAMPLING_INTERVAL = DATA.t[1] - DATA.t[0]


def interpolate_series(series, t):
    """Interpolate linearly in `series`, which has one value for each observation."""
    index = min(int(t / SAMPLING_INTERVAL), len(series) - 2)
    return series[index] + (t / SAMPLING_INTERVAL - index) * (series[index + 1] - series[index])


def evaluate_hamiltonian(t, v, u, slope_v, slope_u):
    """Return the Hamiltonian of `peer.FilterDynamics`. `v` is the first axis, so `exp` runs once per row."""
    reference_precision = interpolate_series(REFERENCE_PRECISIONS, t)
    u_scale = math.exp(v / 2)
    u_offset = interpolate_series(REFERENCE_SCALED_MEANS, t) / u_scale
    precision = reference_precision * u_scale * u_scale
    excess_decay = BETA * (precision - reference_precision)
    drift_u = -u_offset * excess_decay - u * (BETA * precision + INFORMATION_RATE / precision) / 2
    drift_v = INFORMATION_RATE * (1 / precision - 1 / reference_precision) - excess_decay
    # The derivatives of velocity · slopes with respect to the controls.
    gradient_a = -u_offset * slope_u - 2 * slope_v
    gradient_b = -precision * ((u_offset + u / 2) * slope_u + slope_v)
    a_deviation = min(max(gradient_a / (2 * A_WEIGHT), A_BOUNDS[0] - ALPHA), A_BOUNDS[1] - ALPHA)
    b_deviation = min(max(gradient_b / (2 * B_WEIGHT), B_BOUNDS[0] - BETA), B_BOUNDS[1] - BETA)
    return (
        drift_u * slope_u
        + drift_v * slope_v
        + a_deviation * (gradient_a - A_WEIGHT * a_deviation)
        + b_deviation * (gradient_b - B_WEIGHT * b_deviation)
    )


def evaluate_initial_condition(v, u):
    return compute_initial_cost(u, v)


def evolve_kappa(cell_count):
    axes = [hjb.Axis(*limits, cell_count, "exploding") for limits in (V_LIMITS, U_LIMITS)]
    problem = hjb.HamiltonJacobi(
        evaluate_hamiltonian,
        evaluate_initial_condition,
        axes,
        ceiling=10 * PENALTY.cutoff,
        level=PENALTY.cutoff,
    )
    return hjb.evolve(problem, TIMES)


def measure_evolve(cell_count):
    solution, seconds = time_warm_calls(partial(evolve_kappa, cell_count), min_seconds=1)

    def evaluate_kappa(time_index, q, R):
        u, v = convert_to_grid_coordinates(time_index, q, R)
        return solution.at(TIMES[time_index], v, u)

    return Measurement(measure_kappa_error(evaluate_kappa), seconds)


def format_differences(differences):
    magnitudes = np.abs(differences)
    return f"{magnitudes.mean():.1e} ({magnitudes.max():.1e})"


def iterate_air3d_rows():
    for cell_count in AIR3D_CELL_COUNTS:
        hjb_values = air3d.solve_with_hjb(cell_count)
        peer_values = air3d.solve_with_hj_reachability(cell_count)
        exact_values = air3d.compute_exact_solution(cell_count)
        has_exact_value = ~np.isnan(exact_values)
        yield (
            f"{cell_count}²",
            format_differences((hjb_values - peer_values)[has_exact_value]),
            format_differences((hjb_values - exact_values)[has_exact_value]),
            format_differences((peer_values - exact_values)[has_exact_value]),
        )


def main():
    print_table(("Cells", "Mean (largest) difference", "Our error", "Peer's error"), iterate_air3d_rows())
    measurements = {cell_count: measure_evolve(cell_count) for cell_count in EVOLVE_CELL_COUNTS}
    print_table(COMPARISON_HEADER, iterate_comparison_rows(measurements, lambda seconds: f"{seconds:.3f} s"))


if __name__ == "__main__":
    main()
