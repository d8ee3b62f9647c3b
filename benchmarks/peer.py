"""Compare the warm time for κ on the `standard` case with that of hj_reachability, at equal error.

With the filter's precision P = 1 / R and scaled mean m = q / R, and a star for the reference filter, the peer
solves in the coordinates

    v = log(P / P*),  u = (m − m*) e^{−v/2}.

The setup favours it: the domain is fitted to this case, the controls are bounded, κ is clipped at a maximum,
and each cell's dissipation comes from its own gradient. Its time excludes the reference filter and the
interpolation of κ between cells. Needs `pip install ".[benchmark]"`.
"""

from functools import partial
from typing import NamedTuple

import hj_reachability as hj
import jax.numpy as jnp
import numpy as np
from common import print_table, time_warm_calls
from scipy.interpolate import RectBivariateSpline

import hjb
from tests.support.cases import create_observations, load_case

MODEL, PENALTY, CASE = load_case("filter", "standard")
DATA = create_observations(CASE)
TIMES = [answer["t"] for answer in CASE["answers"]]
REFERENCE_FILTER = hjb.kalman_filter(MODEL, DATA)
REFERENCE_PRECISIONS = 1 / REFERENCE_FILTER.variance
REFERENCE_SCALED_MEANS = REFERENCE_FILTER.mean / REFERENCE_FILTER.variance

U_LIMITS = (-2.0, 2.4)
V_LIMITS = (-1.8, 2.6)
MAX_KAPPA = 40
A_BOUNDS = (-8, 8)  # of the drift coefficient a, whose reference value is α
B_BOUNDS = (0, 5)  # of the diffusion coefficient b, whose reference value is β

PEER_CELL_COUNTS = (51, 71, 101, 141)
HJB_CELL_COUNTS = (16, 24, 32, 48, 64)
COMPARISON_HEADER = ("Peer's cells", "Error", "Time", "Our cells", "Error", "Time", "Ratio")


class Measurement(NamedTuple):
    """The error of one solve, as `measure_kappa_error` defines it, and its warm time."""

    error: float
    seconds: float


class FilterDynamics(hj.Dynamics):
    """The Kalman–Bucy filter in the coordinates (u, v), with the controls (a − α, b − β)."""

    def __init__(self):
        super().__init__("max", "min", None, None)

    def compute_velocity_fields(self, state, time):
        """Return the velocity of (u, v) at zero controls, and its derivatives with respect to a and b."""
        u, v = state
        reference_precision = jnp.interp(time, DATA.t, REFERENCE_PRECISIONS)
        u_offset = jnp.interp(time, DATA.t, REFERENCE_SCALED_MEANS) * jnp.exp(-v / 2)
        precision = reference_precision * jnp.exp(v)
        information_rate = MODEL.c**2
        excess_decay = MODEL.beta * (precision - reference_precision)
        drift_u = -u_offset * excess_decay - u * (MODEL.beta * precision + information_rate / precision) / 2
        drift_v = information_rate * (1 / precision - 1 / reference_precision) - excess_decay
        velocity_per_a = jnp.array([-u_offset, -2])
        velocity_per_b = -precision * jnp.array([u_offset + u / 2, 1])
        return jnp.array([drift_u, drift_v]), velocity_per_a, velocity_per_b

    def __call__(self, state, control, disturbance, time):
        drift, velocity_per_a, velocity_per_b = self.compute_velocity_fields(state, time)
        a_deviation, b_deviation = control
        return drift + velocity_per_a * a_deviation + velocity_per_b * b_deviation

    def optimal_control_and_disturbance(self, state, time, grad_value):
        _, velocity_per_a, velocity_per_b = self.compute_velocity_fields(state, time)
        cost = PENALTY.running
        a = jnp.clip(MODEL.alpha + velocity_per_a @ grad_value / (2 * cost.alpha_weight), *A_BOUNDS)
        b = jnp.clip(MODEL.beta + velocity_per_b @ grad_value / (2 * cost.beta_weight), *B_BOUNDS)
        return (a - MODEL.alpha, b - MODEL.beta), None

    def hamiltonian(self, state, time, value, grad_value):
        control = self.optimal_control(state, time, grad_value)
        velocity = self(state, control, None, time)
        a_deviation, b_deviation = control
        cost = PENALTY.running
        return grad_value @ velocity - cost.alpha_weight * a_deviation**2 - cost.beta_weight * b_deviation**2

    def partial_max_magnitudes(self, state, time, value, grad_value_box):
        control = self.optimal_control(state, time, (grad_value_box.lo + grad_value_box.hi) / 2)
        return jnp.abs(self(state, control, None, time))


PEER_DYNAMICS = FilterDynamics()
PEER_SETTINGS = hj.SolverSettings.with_accuracy(
    "very_high",
    artificial_dissipation_scheme=hj.artificial_dissipation.local_local_lax_friedrichs,
    value_postprocessor=lambda time, values: jnp.minimum(values, MAX_KAPPA),
)


def compute_initial_cost(u, v):
    """Return κ at time 0."""
    q = (u * np.exp(v / 2) + MODEL.mean / MODEL.variance) * MODEL.variance * np.exp(-v)
    return PENALTY.initial.mean_weight * (q - MODEL.mean) ** 2 + PENALTY.initial.log_variance_weight * v**2


def convert_to_grid_coordinates(time_index, q, R):
    """Return (u, v) for the filter's mean `q` and variance `R`, at `TIMES[time_index]`."""
    reference_mean, reference_variance = CASE["answers"][time_index]["filter"]
    v = np.log(reference_variance / R)
    u = (q / R - reference_mean / reference_variance) * np.exp(-v / 2)
    return u, v


def measure_kappa_error(evaluate_kappa):
    """Return the largest error in κ over the case's reference points, divided by `k`.

    `evaluate_kappa(time_index, q, R)` returns the computed κ at `TIMES[time_index]`.
    """
    errors = []
    for time_index, answer in enumerate(CASE["answers"]):
        q, R, expected_kappa = np.array(answer["kappa"]).T
        errors.append(np.abs(evaluate_kappa(time_index, q, R) - expected_kappa).max())
    return max(errors) / PENALTY.k


def measure_peer(cell_count):
    lower_corner, upper_corner = np.transpose([U_LIMITS, V_LIMITS])
    domain = hj.sets.Box(lower_corner, upper_corner)
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(domain, (cell_count, cell_count))
    u, v = np.moveaxis(grid.states, -1, 0)
    initial_values = jnp.minimum(compute_initial_cost(u, v), MAX_KAPPA)
    times = jnp.array([0, *TIMES])
    solve = partial(hj.solve, PEER_SETTINGS, PEER_DYNAMICS, grid, times, initial_values, progress_bar=False)
    values, seconds = time_warm_calls(lambda: solve().block_until_ready())

    def evaluate_kappa(time_index, q, R):
        # `values` starts with the initial condition.
        spline = RectBivariateSpline(*grid.coordinate_vectors, values[time_index + 1], kx=5, ky=5)
        return spline.ev(*convert_to_grid_coordinates(time_index, q, R))

    return Measurement(measure_kappa_error(evaluate_kappa), seconds)


def measure_hjb(**settings):
    solve = partial(hjb.solve, MODEL, PENALTY, DATA, times=TIMES, **settings)
    result, seconds = time_warm_calls(solve, min_seconds=1)
    error = measure_kappa_error(lambda time_index, q, R: result.at(TIMES[time_index]).kappa(q, R))
    return Measurement(error, seconds)


def iterate_comparison_rows(hjb_measurements, format_seconds):
    """Yield a row for each of the peer's grids, with the fastest grid of `hjb` that is at least as accurate.

    `hjb_measurements` maps cell counts to measurements. If none is as accurate, the row has the finest grid.
    """
    for peer_cell_count in PEER_CELL_COUNTS:
        peer = measure_peer(peer_cell_count)
        accurate_counts = [count for count, own in hjb_measurements.items() if own.error <= peer.error]
        cell_count = min(
            accurate_counts, key=lambda count: hjb_measurements[count].seconds, default=max(hjb_measurements)
        )
        own = hjb_measurements[cell_count]
        yield (
            f"{peer_cell_count}²",
            f"{peer.error:.1e}",
            f"{peer.seconds:.2f} s",
            f"{cell_count}²",
            f"{own.error:.1e}",
            format_seconds(own.seconds),
            f"{peer.seconds / own.seconds:.0f}" if accurate_counts else "less accurate",
        )


def format_milliseconds(seconds):
    return f"{1e3 * seconds:.1f} ms"


def print_measurement(label, measurement):
    print(f"\n{label}: error {measurement.error:.1e} in {format_milliseconds(measurement.seconds)}.")


def main():
    hjb_measurements = {cell_count: measure_hjb(grid=cell_count) for cell_count in HJB_CELL_COUNTS}
    print_table(COMPARISON_HEADER, iterate_comparison_rows(hjb_measurements, format_milliseconds))
    print_measurement("Default settings, with error control", measure_hjb())
    print_measurement("Upwind on 32²", measure_hjb(scheme="upwind", grid=32))


if __name__ == "__main__":
    main()
