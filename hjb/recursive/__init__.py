"""The recursive expectation: a BSDE whose driver and terminal value come from κ on simulated observations.

    dξ = −g_t(Z) dt + Z dV,        ξ_T = upper(φ) at T

V is the innovation of the reference filter, and q* is its mean. κ(q, R) is the cost of the filter state with
mean q and variance R, φ is the payoff, and g is defined in `driver`.

`pricing` is the entry point. `planning` chooses the initial numbers of cells, steps and paths, and `solver`
increases them until the errors are small. Each attempt draws innovations (`surrogate`,
`importance_sampling`), solves for κ along them (`path_simulation`), and fits the BSDE (`recursive_bsde`,
`training`).
"""
