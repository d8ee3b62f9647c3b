"""Solvers that compute penalties and bounds, one package for each."""
