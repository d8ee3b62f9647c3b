"""Conditional expectations over one time step: a linear base margin, control variates and a regressor.

The base margin is XGBoost's term for an initial prediction, whose residual the regressor then fits. A
direction is a vector in the space of the noise, and the fitted Z is a linear combination of the directions.

Array shapes use M for the number of paths, k for the dimension of the noise, F for the number of features,
R for the number of directions and p for the number of basis functions.
"""
