"""The solver for parameters that are unknown but constant, as a `ConstantCost` describes them.

There is no HJB equation. A model is a point in six coordinates (`parameter_space`), its filter is an ordinary
Kalman filter, and a supremum is a constrained maximisation over that point. At each output time, a sample of
models covers the set `κ ≤ cutoff` (`sampling`), and a trust-region method starts from the best of them
(`multistart`, `local_search`). The filters are interpolated from a two-dimensional table (`filter_table`), so
the cost of evaluating a model does not grow with the length of the data.
"""
