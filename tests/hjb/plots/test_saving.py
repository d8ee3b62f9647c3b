"""Saved figures are reproducible, embed their fonts and are written atomically."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hjb
from hjb import plots
from tests.support.cases import MODEL, PENALTY, SAMPLES


@pytest.mark.parametrize("suffix", ["pdf", "svg", "png"])
def test_saved_figure_is_reproducible_and_embeds_fonts(result, tmp_path, suffix):
    first, second = (plots.plot_profile(result.at(1.0)) for _ in range(2))
    saved = set()
    for ax in (first, first, second):
        plots.save_figure(ax, tmp_path / f"figure.{suffix}", dpi=100)
        saved.add((tmp_path / f"figure.{suffix}").read_bytes())
    (content,) = saved
    if suffix == "pdf":
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
    elif suffix == "svg":
        assert b"<text" not in content
    else:
        assert plt.imread(tmp_path / "figure.png").shape[1] == 340


def test_failed_save_keeps_previous_file(tmp_path):
    path = tmp_path / "figure.pdf"
    path.write_text("old")
    ax = plots.new_axes()
    ax.set_title(r"$\bad{$")
    with pytest.raises(ValueError, match="bad"):
        plots.save_figure(ax, path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_loaded_result_draws_same_figures(tmp_path):
    result = hjb.solve(replace(MODEL, beta=lambda t: 1 + t), PENALTY, SAMPLES)
    hjb.save(result, tmp_path / "result.hjb")
    pixels = []
    for candidate in (result, hjb.load(tmp_path / "result.hjb")):
        axes = plots.new_axes("double", 2, 2).ravel()
        state = candidate.at(1.0)
        plots.plot_bands(candidate, ax=axes[0])
        plots.plot_kappa(state, "w", axes[1])
        plots.plot_profile(state, axes[2])
        plots.plot_driver(state, ax=axes[3])
        plots.save_figure(axes, tmp_path / "figure.png", dpi=60)
        pixels.append(plt.imread(tmp_path / "figure.png"))
    np.testing.assert_allclose(*pixels, atol=0.02)
