"""Merging, searching and subdividing time nodes."""

import numpy as np

from hjb.numerics.time_grid import find_parent_intervals, merge_breakpoints, subdivide_intervals

TIME_NODES = np.array([0.0, 1.0, 4.0])


def test_breakpoints_outside_span_are_omitted():
    assert merge_breakpoints(TIME_NODES, np.array([-1, 1, 2, 5])).tolist() == [0, 1, 2, 4]


def test_subdivided_steps_map_to_parent_intervals():
    fine_nodes = subdivide_intervals(TIME_NODES, np.array([2, 3]))
    assert fine_nodes.tolist() == [0, 0.5, 1, 2, 3, 4]
    assert find_parent_intervals(TIME_NODES, fine_nodes).tolist() == [0, 0, 1, 1, 1]


def test_subdivision_stops_at_floating_point_resolution():
    fine_nodes = subdivide_intervals(np.array([1e9, 1e9 + 1e-3]), 10**6)
    assert 2 < len(fine_nodes) < 1000
    assert (np.diff(fine_nodes) > 0).all()
