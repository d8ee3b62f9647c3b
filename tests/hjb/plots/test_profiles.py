"""The plots of κ's profile and of the driver."""

import numpy as np
import pytest

from hjb import plots


def test_profile_and_driver_agree_with_bands(result):
    state = result.at(1.0)
    q, min_kappa = plots.plot_profile(state).lines[0].get_data()
    narrow = state.with_aversion(k=1)
    np.testing.assert_allclose(np.interp([narrow.lower(), narrow.upper()], q, min_kappa), 1, atol=0.01)
    z, g = plots.plot_driver(state).lines[0].get_data()
    assert g[-1] == pytest.approx(z[-1] * (state.upper() - state.mean))
    assert 1.4 < g.max() <= 3
