"""Forward processes X, and their simulated paths.

Array shapes use M for the number of paths, N for the number of time steps, d for the dimension of X and k for
the dimension of the Brownian motion W.
"""
