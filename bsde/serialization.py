"""Conversion between the fields of a solution and the tree that a file holds.

The keys of the tree and the names in `bsde.schema` are the file format. An optional key may be added.
Any other change needs a new version, and a migration in `decode_solution`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bsde._support.archive import ArchiveFormat
from bsde.equation import CheckedEquation
from bsde.problem import Problem
from bsde.regression.regressors import BoostedTrees
from bsde.schema import SOLUTION_SCHEMAS
from bsde.scheme.sweep import FittedFunctions

LIBRARIES = ("numpy", "xgboost")
FORMAT = ArchiveFormat("bsde", 1, SOLUTION_SCHEMAS, LIBRARIES)

# The fields of a solution that are stored as they are, under their own names.
_PLAIN_FIELDS = (
    *("y0", "stderr", "bias", "fit_bias", "without_driver"),
    *("z0", "times", "paths", "settings", "versions", "fingerprint"),
)


def encode_solution(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the tree of a solution's `fields`, for any archive whose schemas include `SOLUTION_SCHEMAS`."""
    regressor = fields["settings"]["regressor"]
    if regressor is not None and type(regressor) is not BoostedTrees:
        raise ValueError(
            f"a solution fitted with the regressor {type(regressor).__name__} cannot be saved: "
            "only bsde.BoostedTrees and None can"
        )
    fit: FittedFunctions = fields["fit"]
    return {
        "version": FORMAT.version,
        **{name: fields[name] for name in _PLAIN_FIELDS},
        "breakpoints": list(fit.equation.problem.breakpoints),
        "origin": fit.origin,
        "steps": fit.steps,
    }


def decode_solution(tree: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """Return the fields of the solution of `problem` that `tree` holds.

    The problem's functions are called to verify the fingerprint, but a `Simulated` process never is.
    """
    FORMAT.require_readable(tree["version"], "the solution")
    # The stored breakpoints include those that the solve detected.
    problem = replace(problem, breakpoints=tree.get("breakpoints", ()))
    equation = CheckedEquation(problem, tree["z0"].shape[:-1])
    tree["fingerprint"].require_match(equation)
    fit = FittedFunctions(equation, tree["times"], tree["steps"], tree["origin"])
    return {name: tree[name] for name in _PLAIN_FIELDS} | {"fit": fit}
