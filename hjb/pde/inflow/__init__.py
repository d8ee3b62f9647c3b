"""Padding of the grid beyond its open sides, so that data that flow in are exact.

An open side is one with the boundary `"extrapolated"`. In this package, `index` numbers an axis, and `end`
is 0 for its low side and 1 for its high side. Arrays of widths and distances are indexed `[index, end]`.
"""
