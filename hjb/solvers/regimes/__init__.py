"""The solver for a hidden Markov chain with uncertain jump rates.

κ is solved on a grid of `δ_j = log(p_j / p_0) − log(p*_j / p*_0)` for `j ≥ 1`: the log-odds of a filter `p`
relative to the reference filter `p*`. Data change the log-odds of every filter equally, so they enter only
through `p*`. The grid has one axis fewer than the chain has regimes, and `hjb.pde` integrates on it.
A normalised cost is κ divided by the cutoff.
"""
