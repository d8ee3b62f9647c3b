"""The HJB equation for κ, on a grid that moves with its sublevel set.

κ(q, R) is the least cost of any model whose filter has the mean `q` and the variance `R`; `q*` and `R*`
are those of the reference filter. Cost never decreases along a trajectory, so values up to some
`cost_scale` depend only on earlier values up to it. A grid therefore holds `κ / cost_scale`, truncated at
`MAX_VALUE`, and has to cover only the sublevel set `{values ≤ 1}`, which is called "the set" throughout.
With learning a cost can decrease, so `cost_scale` then exceeds the cutoff by a margin.

A memory time is the time constant of the reference filter. In local names, `deviation` is usually a standard
deviation `√R`, and `shift` a difference of means `q − q*`.

- `equation` is the entry point. It runs the compiled loop of `integrator` in chunks.
- `geometry` maps cells to states, and moves that map with the set.
- `velocities` and `scheme` make up one time step. `semi_lagrangian` replaces many steps by one.
- `measurement` applies observations that add a cost, and `cuda` integrates many paths on a GPU.
- `value_grids`, `family` and `suprema` evaluate κ and its expectations from the stored grids.
"""
