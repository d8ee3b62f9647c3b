"""The default solver for a scalar model: moving grids under error control, and trajectory refinement.

Terms that its modules share:

- A memory time is the time constant of the reference filter. An age is a number of memory times.
- A node is an index into the equation's time nodes. A row is an index of an output time or an observation,
  except in `error_estimation`, where the kernels index the rows of a grid.
- A segment is a run of consecutive output times that share one grid resolution.
- Trajectory refinement optimises a bound over the parameter paths (`hjb.solvers.trajectory`). A guide is a
  coarse grid that supplies its starting points.
"""
