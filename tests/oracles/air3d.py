"""hj_reachability's Air3d game, restricted exactly to two dimensions by a pursuer that stands still.

An aircraft flies at `SPEED` and turns at a rate `a` within `±MAX_TURN_RATE`. In its frame the pursuer moves
by `x' = −SPEED + a y`, `y' = −a x`, whatever its heading. u is the smallest separation that the aircraft can
guarantee over the remaining time, minus `RADIUS`.
"""

import math

import numpy as np

from hjb import Axis, HamiltonJacobi, evolve

SPEED = 5.0
MAX_TURN_RATE = 1.0
RADIUS = 5.0
HORIZON = 2.0
LOW = (-6.0, -10.0)
HIGH = (20.0, 10.0)


def evaluate_hamiltonian(t, x, y, p, q):
    return max(0.0, SPEED * p - MAX_TURN_RATE * abs(p * y - q * x))


def solve_with_hjb(cell_count, **settings):
    """Return u at `HORIZON`. `settings` are passed to `evolve`."""
    axes = [Axis(low, high, cell_count) for low, high in zip(LOW, HIGH, strict=True)]
    problem = HamiltonJacobi(evaluate_hamiltonian, lambda x, y: np.hypot(x, y) - RADIUS, axes)
    return evolve(problem, HORIZON, **settings).values[0]


def solve_with_hj_reachability(cell_count):
    """Solve hj_reachability's own three-dimensional system, on four headings."""
    import hj_reachability as hj

    box = hj.sets.Box(np.array([*LOW, 0]), np.array([*HIGH, 2 * math.pi]))
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(
        box, (cell_count, cell_count, 4), periodic_dims=2
    )
    settings = hj.SolverSettings.with_accuracy(
        "very_high", hamiltonian_postprocessor=hj.solver.backwards_reachable_tube
    )
    initial_values = np.linalg.norm(grid.states[..., :2], axis=-1) - RADIUS
    dynamics = hj.systems.Air3d(evader_speed=SPEED, pursuer_speed=0.0, evader_max_turn_rate=MAX_TURN_RATE)
    return np.asarray(hj.step(settings, dynamics, grid, 0.0, initial_values, -HORIZON, False))[..., 0]


def compute_exact_solution(cell_count):
    """Return u for a turn at the maximum rate until the pursuer is abeam, or NaN near the grid's edge."""
    x, y = np.meshgrid(*np.linspace(LOW, HIGH, cell_count).T, indexing="ij")
    turn_radius = SPEED / MAX_TURN_RATE
    distance = np.where(x > 0, np.hypot(x, abs(y) + turn_radius) - turn_radius, np.hypot(x, y))
    return np.where(distance <= 8, distance - RADIUS, np.nan)
