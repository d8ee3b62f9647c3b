"""Plots of κ at one time show the values that the state gives."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import hjb
from hjb import plots
from hjb.expectations.family import KappaTable
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES
from tests.support.figures import get_contour_vertices


@pytest.mark.parametrize("data", [PATH, SAMPLES])
def test_contours_lie_on_their_levels_in_both_coordinates(data):
    state = hjb.solve(replace(MODEL, c=2, level=0.5), PENALTY, data).at(data.t[-1])
    np.testing.assert_allclose(state.kappa(*get_contour_vertices(plots.plot_kappa(state), 2)), 2, atol=0.01)
    w1, w2 = get_contour_vertices(plots.plot_kappa(state, "w", levels=[0.7]), 0.7)
    observed = 2 * (data.y[-1] - data.y[0] - 1 if data is PATH else (data.y - 1).sum())
    np.testing.assert_allclose(state.kappa(0.5 + (w1 + observed) / w2, 1 / w2), 0.7, atol=0.01)


def test_surface_spans_sublevel_set_and_cells_cover_it(result):
    state = result.at(1.0)
    np.testing.assert_allclose(
        plots.plot_kappa_surface(state).get_xlim(), [state.lower(), state.upper()], atol=0.01
    )
    q = np.concatenate([line.get_xdata() for line in plots.plot_cells(state).lines])
    assert q.min() < state.lower() < state.upper() < q.max()


@pytest.mark.parametrize("names", [["p"], ["p1", "p2"], ["q", "R"], ["a", "b", "c"]])
def test_gridless_kappa_is_drawn_or_rejected_by_coordinate_count(result, names):
    def kappa(*state):
        return 10 * sum((coordinate - 1) ** 2 for coordinate in state)

    states = np.random.default_rng(0).uniform(0.3, 1.7, (len(names), 2000))
    columns = dict(zip(names, states, strict=True)) | {"kappa": kappa(*states)}
    table = KappaTable(columns, coordinate_names=tuple(names), axis_labels=tuple(names))
    family = SimpleNamespace(
        cutoff=3.0, mean=[1.0], variance=[1.0], evaluate_kappa=kappa, build_table=lambda: table
    )
    family.tabulate_kappa = lambda: family
    state = replace(result.at(1.0), family=family)
    if len(names) == 2:
        np.testing.assert_allclose(kappa(*get_contour_vertices(plots.plot_kappa(state), 2)), 2, atol=0.01)
    else:
        with pytest.raises(hjb.UnsupportedError, match="cannot be drawn over a plane"):
            plots.plot_kappa(state)
    if len(names) <= 2:
        x, min_kappa = plots.plot_profile(state).lines[0].get_data()
        assert np.nanmax(np.abs(min_kappa - kappa(x))) < 0.01
