"""Forward selection among candidate indices."""

import numpy as np

from bsde.features.feature_maps import FeatureValues
from bsde.features.forward_selection import ForwardSelector
from bsde.features.indices import Dispersion, Projection
from bsde.forward.markov import Volatility


def test_only_relevant_index_is_selected():
    rng = np.random.default_rng(0)
    x, noise, target_noise = rng.standard_normal((3, 1000, 4))
    relevant = Projection(np.array([1.0, -1.0, 0.0, 0.0]))
    irrelevant = Projection(np.array([0.0, 0.0, 1.0, 1.0]))
    target = np.tanh(x @ relevant.weights / 3)[:, None] + 0.1 * target_noise[:, :1]
    no_features = FeatureValues(np.empty((0, 1000)), [], np.ones(1000))
    selector = ForwardSelector(x, Volatility(np.ones((1, 4))), noise, target, no_features)
    selector.add_candidates([irrelevant, Dispersion(), relevant])
    assert selector.select_indices(min_variance_reduction=1e-3) == [relevant]
