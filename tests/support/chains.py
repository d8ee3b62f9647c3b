"""Hidden Markov chains and their data, for tests."""

import numpy as np

import hjb

TWO_REGIMES = hjb.Chain([[0, 0.5], [1, 0]], [1, 3], [0.7, 0.3])
THREE_REGIMES = hjb.Chain([[0, 0.5, 0.2], [0.4, 0, 0.6], [0.3, 0.8, 0]], [1, 2, 3.5])
CHAIN_PENALTY = hjb.Penalty(hjb.RateCost(8), hjb.OddsPrior(3))
SIMULATION_OPTIONS = {"samples": {"noise_variance": 1.0}, "path": {}, "events": {"events": True}}


def simulate_chain_data(chain, data_type="samples", seed=0):
    """Return data on six intervals from 0 to 2. `data_type` is a key of `SIMULATION_OPTIONS`."""
    return hjb.simulate(chain, np.linspace(0, 2, 7), seed=seed, **SIMULATION_OPTIONS[data_type]).data
