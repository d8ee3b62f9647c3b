"""Bounds and κ as optimal control problems over the parameter paths.

The controls are the prior and the piecewise constant parameters on a window before the output time. They
determine a *terminal point*: the filter's mean and log variance at that time, and the cost of the controls as
a fraction of a *budget*. The *age* of a time is its distance before the output time, in memory times
(e-foldings of the reference filter's forgetting). `ProblemFactory.get_age`, `MeshHierarchy.age` and
`ScalarCoefficients.ages` use the same unit, but count forwards from the start of the data. The budget is the
largest κ that a query admits, and the *window* is the span of ages on which the parameters may differ from
the reference.

The *center* is the vector of controls of least cost, and *the set* is that of the terminal states within the
budget. A *start* is the initial controls of one local optimisation, and its *merit* is the scaled objective
that the optimiser minimises.

`family` asks `multistart` for a supremum, or `target_search` for κ. Both run `augmented_lagrangian` from many
starts on a coarse time mesh, and pass the best optima to `mesh_refinement`. A filter takes part by
subclassing `control_problem.ControlProblem` with its steps and their adjoint, as `scalar` and `vector` do.
"""
