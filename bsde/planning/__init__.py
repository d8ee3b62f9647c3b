"""Choosing the time grid and the number of paths, and running the scheme with them.

`preparation` probes the problem and creates the `planner`, which starts runs (`markov_run`, `simulated_run`)
on `grids` until one meets the targets in `accuracy`, within the limits of the `budget`.
"""
