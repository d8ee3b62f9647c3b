"""Interpolation between the nodes of a mesh over `(q, R)`."""

import numpy as np

from hjb.numerics.mesh_interpolation import interpolate_mesh


def test_interpolation_is_exact_for_bilinear_mean_and_log_variance():
    def compute_state(rows, columns):
        return 1 + 2 * rows - columns + 3 * rows * columns, np.exp(4 * rows)

    nodes = np.mgrid[0:1:4j, 0:1:6j]
    rows = np.array([0, 0.1, 0.55, 1, 1.02])
    columns = np.array([1, 0.3, 0, 0.9, 1.02])
    actual = interpolate_mesh(*compute_state(*nodes), rows, columns)
    np.testing.assert_allclose(actual, compute_state(rows, columns), rtol=1e-13, atol=1e-14)
