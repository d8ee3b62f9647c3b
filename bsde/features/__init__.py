"""The few functions of X that each time step regresses on, and how they are selected.

Array shapes use M for the number of paths, d for the dimension of X, k for that of the noise, m for the
number of components of Y and F for the number of features.
"""
