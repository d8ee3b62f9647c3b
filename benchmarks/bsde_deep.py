"""Train the deep BSDE solver deep-fbsde-nn on one problem, for bsde_peer.py.

    python benchmarks/bsde_deep.py PROBLEM SECONDS [SEED]

This script runs under a separate interpreter: Python 3.12 or later, with PyTorch and deep-fbsde-nn. Its last
line of output is a JSON list of pairs: the elapsed training time in seconds, and Y₀ at that time.
"""

import json
import math
import sys
import time

import torch
from deep_fbsde_nn.equations.base import BaseEquation, EquationConfig
from deep_fbsde_nn.solvers import SolverConfig, StepwiseSolver

# The package recommends these settings for 100 dimensions, and `StepwiseSolver` for nonlinear drivers.
SOLVER_SETTINGS = {"batch_size": 256, "num_timesteps": 20, "learning_rate": 5e-4, "use_mlmc": False}
ITERATIONS_PER_SAMPLE = 10


class BrownianEquation(BaseEquation):
    """A BSDE whose forward process is X = x0 + σ W.

    The argument `driver(y, z)` takes Z = σ∇u, as in `bsde.problems`. The package passes ∇u as `z`.
    """

    def __init__(self, x0, sigma, horizon, driver, terminal):
        super().__init__(EquationConfig("benchmark", len(x0), horizon))
        self.x0 = x0
        self.sigma = sigma
        self.driver_function = driver
        self.terminal_function = terminal

    def drift(self, t, x, y, z):
        return 0.0

    def diffusion(self, t, x, y):
        return self.sigma

    def driver(self, t, x, y, z):
        return self.driver_function(y, self.sigma * z)

    def terminal(self, x):
        return self.terminal_function(x)

    def sample_initial_condition(self, batch_size=1):
        return self.x0.expand(batch_size, -1)


def compute_squared_norms(rows):
    return (rows * rows).sum(dim=1, keepdim=True)


def compute_row_maxima(rows):
    return rows.amax(dim=1, keepdim=True)


EQUATIONS = {
    "allen_cahn": BrownianEquation(
        x0=torch.zeros(100),
        sigma=math.sqrt(2),
        horizon=0.3,
        driver=lambda y, z: y - y**3,
        terminal=lambda x: torch.atan(compute_row_maxima(x)),
    ),
    "hjb": BrownianEquation(
        x0=torch.full((100,), 0.5),
        sigma=math.sqrt(2),
        horizon=1.0,
        driver=lambda y, z: -10 * compute_squared_norms(z),
        terminal=lambda x: torch.log((1 + compute_squared_norms(x)) / 2),
    ),
    "maxquad": BrownianEquation(
        x0=torch.linspace(0, 1, 50),
        sigma=1.0,
        horizon=1.0,
        driver=lambda y, z: compute_squared_norms(z),
        terminal=compute_row_maxima,
    ),
}


def main(problem_name, time_limit, seed=0):
    torch.manual_seed(int(seed))
    # The first optimiser imports much of PyTorch, which must not count as training time.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    start_time = time.perf_counter()
    history = []
    solver = StepwiseSolver(EQUATIONS[problem_name], SolverConfig(**SOLVER_SETTINGS), device="cpu")
    while (elapsed_seconds := time.perf_counter() - start_time) < float(time_limit):
        history.append((elapsed_seconds, solver.predict().item()))
        solver.train(ITERATIONS_PER_SAMPLE)
    print(json.dumps(history))


if __name__ == "__main__":
    main(*sys.argv[1:])
