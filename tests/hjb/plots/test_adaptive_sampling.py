"""Adaptive sampling of an expensive κ."""

import numpy as np
import pytest

from hjb.plots.adaptive_sampling import sample_adaptively


def test_thin_curved_set_is_found_from_few_evaluations():
    evaluation_counts = []

    def kappa(x, y):
        evaluation_counts.append(x.size)
        cost = x * x + ((y - x * x + 0.5) / 0.1) ** 2
        return np.where(cost <= 1, cost, np.inf)

    x, y = np.meshgrid(*[np.linspace(-1.1, 1.1, 201)] * 2)
    is_seed = (abs(x) < 1) & (abs(y - x * x + 0.5) < 0.005)
    sampled = sample_adaptively(kappa, x, y, is_seed)
    assert sum(evaluation_counts) < x.size / 10
    exact = kappa(x, y)
    assert (np.isfinite(sampled) != np.isfinite(exact)).sum() < 0.01 * np.isfinite(exact).sum()
    is_inside = np.isfinite(sampled) & np.isfinite(exact)
    assert sampled[is_inside] == pytest.approx(exact[is_inside], abs=0.03)
