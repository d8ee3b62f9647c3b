"""Plots of κ at several times."""

import numpy as np
from PIL import Image

from hjb import plots
from tests.support.figures import get_contour_vertices


def test_panels_and_frames_follow_the_times(result, tmp_path):
    axes = plots.plot_evolution(result, [0, 0.2, 0.4, 0.6, 1])
    assert [ax.get_title() for ax in axes] == ["t = 0", "t = 0.2", "t = 0.4", "t = 0.6", "t = 1"]
    assert np.ptp([(np.ptp(ax.get_xlim()), *ax.get_ylim()) for ax in axes], axis=0).max() < 1e-12
    np.testing.assert_allclose(result.at(0.4).kappa(*get_contour_vertices(axes[2], 1)), 1, atol=0.01)
    plots.animate_kappa(result, tmp_path / "kappa.gif", frames=3, dpi=50)
    with Image.open(tmp_path / "kappa.gif") as gif:
        assert gif.n_frames == 3
