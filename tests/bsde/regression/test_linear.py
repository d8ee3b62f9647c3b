"""Ridge regression, against explicit leave-one-out fits."""

import numpy as np
import pytest

from bsde.regression.linear import Ridge


def test_ridge_penalty_minimizes_leave_one_out_error():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((12, 30))
    target = design[0] + rng.standard_normal(30)

    def solve_normal_equations(penalty, paths):
        gram_matrix = design[:, paths] @ design[:, paths].T + penalty * np.eye(12)
        return np.linalg.solve(gram_matrix, design[:, paths] @ target[paths])

    def compute_leave_one_out_error(penalty):
        return sum(
            (target[path] - solve_normal_equations(penalty, np.arange(30) != path) @ design[:, path]) ** 2
            for path in range(30)
        )

    best_penalty = min(np.geomspace(0.01, 300, 12), key=compute_leave_one_out_error)
    assert 0.01 < best_penalty < 300
    coefficients, _ = Ridge(design, min_penalty=0.01).fit(target)
    assert coefficients == pytest.approx(solve_normal_equations(best_penalty, slice(None)))
