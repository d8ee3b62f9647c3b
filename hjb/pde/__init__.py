"""Finite-difference schemes for Hamilton–Jacobi equations, `u_t + H(t, x, ∇u) = 0`.

Every grid solver shares `schemes`, `status`, `runge_kutta`, `cfl`, `finite_differences`, `ghost_cells` and
`interpolation`. The other modules solve the equation for any H on a fixed Cartesian grid in one or two
dimensions. From the top down, they are `solver` (the public `evolve`), `inflow`, `integrator` and
`numerical_hamiltonians`.
"""
