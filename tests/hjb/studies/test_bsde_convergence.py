"""Convergence studies of a BSDE."""

import math

import numpy as np
import pytest

import bsde
from hjb.studies import converge_bsde


def test_bsde_converges_at_scheme_and_monte_carlo_orders():
    growth = bsde.Problem(bsde.Brownian(0, 1), 1.0, lambda t, x, y, z: y, lambda x: 1 + np.cos(3 * x[:, 0]))
    settings = {"exact": math.e * (1 + math.exp(-4.5)), "regressor": None, "seeds": range(2)}
    steps = converge_bsde(growth, "steps", [8, 16], paths=4000, theta=(1, 1, 1), **settings)
    assert steps.fitted_orders["Y₀"] == pytest.approx(1, abs=0.2)
    paths = converge_bsde(growth, "paths", [1000, 4000], steps=4, **settings | {"exact": None})
    assert (steps.against, paths.against) == ("exact", "fine")
    assert paths.fitted_orders["standard error"] == pytest.approx(0.5, abs=0.15)
