"""The adjoint of the matrix filter, against finite differences of the filter itself."""

import numpy as np
import pytest

import hjb
from hjb.filtering.matrix_riccati import SeriesWorkspace, compute_filter_states
from hjb.solvers.trajectory.matrix_adjoints import run_matrix_adjoint
from hjb.solvers.trajectory.matrix_costs import symmetrize_matrices

MODEL = hjb.VectorModel(
    alpha=[[-0.6, 0.8, 0], [-0.3, -0.4, 0.2], [0.1, 0, -1]],
    beta=[[1, 0.3, 0], [0.3, 0.6, 0.1], [0, 0.1, 0.8]],
    c=[[1, 0.5, 0], [0, -0.4, 1]],
    mean=[0.5, -0.2, 0.1],
)
TIMES = np.array([0, 0.2, 0.5, 0.6])
SAMPLES = hjb.VectorSamples(TIMES, [[0.9, 0.2], [np.nan, np.nan], [-0.7, np.nan], [0.1, 0.4]], 0.5)
PATH = hjb.VectorPath(TIMES, [[0, 0], [0.3, -0.1], [0.1, 0.2], [0.4, 0.3]])
STEP = 1e-5


@pytest.mark.parametrize("data", [SAMPLES, PATH], ids=["samples", "path"])
@pytest.mark.parametrize("name", ["alpha", "beta", "start"])
def test_adjoint_matches_finite_differences(data, name):
    discretized = MODEL.discretize(data, TIMES).discretized
    workspace = SeriesWorkspace.allocate(3, 1e-14)
    arguments = {
        "alpha": discretized.alpha,
        "beta": discretized.beta,
        "start": np.vstack([MODEL.variance, MODEL.mean]),
    }

    def run_filter(alpha, beta, start):
        update_count = 2 * len(discretized.time_nodes) - 1
        return compute_filter_states(
            discretized._replace(alpha=alpha, beta=beta), 0, update_count, start, workspace
        )

    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, 3))
    weights[:-1] = symmetrize_matrices(weights[:-1])
    direction = rng.standard_normal(arguments[name].shape)
    if name != "alpha":  # a covariance
        direction[..., :3, :] = symmetrize_matrices(direction[..., :3, :])

    def evaluate_output(step):
        states, _ = run_filter(**arguments | {name: arguments[name] + step * direction})
        return np.vdot(weights, states[-1])

    gradients = {
        "alpha": np.empty_like(discretized.alpha),
        "beta": np.empty_like(discretized.beta),
        "start": weights.copy(),
    }
    states, inverses = run_filter(**arguments)
    run_matrix_adjoint(
        discretized, states, inverses, workspace, gradients["start"], gradients["alpha"], gradients["beta"]
    )
    expected = (evaluate_output(STEP) - evaluate_output(-STEP)) / (2 * STEP)
    assert np.vdot(gradients[name], direction) == pytest.approx(expected, rel=1e-6)
