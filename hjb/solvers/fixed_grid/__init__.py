"""The solver for κ on a fixed box, which serves as a check on the moving grid.

Its state is `w = (w₁, w₂) = (m − ∫c dY, P)`, where `P = 1/R` is the filter's precision and `m = q P` its
information mean. Each row of the grid has one `P`. Values are κ divided by the cutoff.
"""
