"""The public names of `bsde`. The package's `__getattr__` imports this module when one is first used."""

from bsde.errors import CallbackError, ConvergenceError
from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import Brownian, GeometricBrownian
from bsde.forward.simulated import ImportanceSample, Paths, Simulated
from bsde.method import PLAIN, Method
from bsde.problem import Problem
from bsde.regression.regressors import BoostedTrees, Regressor
from bsde.repeated_runs import repeat
from bsde.solution import Solution, load, save
from bsde.solver import solve

__all__ = [
    "PLAIN",
    "BoostedTrees",
    "Brownian",
    "CallbackError",
    "ConvergenceError",
    "Diffusion",
    "GeometricBrownian",
    "ImportanceSample",
    "Method",
    "Paths",
    "Problem",
    "Regressor",
    "Simulated",
    "Solution",
    "load",
    "repeat",
    "save",
    "solve",
]
