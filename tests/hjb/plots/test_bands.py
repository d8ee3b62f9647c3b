"""The plot of the bands."""

from dataclasses import replace

import numpy as np
import pandas as pd

import hjb
from hjb import plots
from tests.support.cases import MODEL, PENALTY, SAMPLES


def test_bands_show_dates_plain_names_and_plausible_state():
    name = r"_$\bad{ 5%$"
    days = pd.date_range("2020-01-31", periods=9, freq="ME")
    data = hjb.Samples(pd.Series(SAMPLES.y, days, name=name), noise_variance=1)
    learning_result = hjb.solve(MODEL, replace(PENALTY, learning=True), data, grid=32)
    for ax in (plots.plot_bands(learning_result), plots.plot_bands(learning_result.to_frame(), data)):
        ax.figure.canvas.draw()
        lines = {line.get_label(): line.get_data() for line in ax.lines}
        np.testing.assert_array_equal(lines["observations"][0], days)
        np.testing.assert_array_equal(lines["most plausible"][1], learning_result.plausible["mean"])
        assert ax.get_ylabel() == name


def test_long_band_is_downsampled_but_never_narrowed():
    upper = np.ones(100_000)
    upper[54_321] = 9
    ax = plots.plot_bands({"time": np.arange(100_000), "lower": -upper, "upper": upper})
    vertices = ax.collections[0].get_paths()[0].vertices
    assert len(vertices) < 11_000
    np.testing.assert_allclose(vertices[vertices[:, 1] == 9][:, 0], 54_321, atol=40)
