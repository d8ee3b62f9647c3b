"""Format 1: conversion between each kind of result and the tree that a file holds.

A tree is a dict whose `"kind"` says which other keys it has. Its leaves are arrays, and instances of classes
that have a schema. The keys here and the stored names in the schemas are the whole format, so no class or
attribute name reaches a file. An optional key may be added. Any other change needs a new version, and a
migration from this one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bsde._support.schema import RecordSchema
from bsde.solution import Solution, from_tree, to_tree
from hjb.errors import UnsupportedError
from hjb.expectations import bounds
from hjb.expectations.payoffs import Phi
from hjb.interface.online import Online
from hjb.interface.results import Bands, Result
from hjb.interface.state import State
from hjb.interface.worst_case import WorstCase
from hjb.recursive.payoff import RecursivePayoff
from hjb.recursive.pricing import Price, PriceSnapshot
from hjb.recursive.request import PriceRequest
from hjb.recursive.surrogate import ValueTable
from hjb.serialization.functions import (
    omit_function,
    omit_problem_functions,
    restore_function,
    sample_coefficients,
)
from hjb.solvers.history import StoredHistory
from hjb.solvers.hybrid.history import GridlessSegment, StoredHybridHistory
from hjb.solvers.problem import FilterProblem
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.solvers.trajectory.solver import StoredDirectHistory
from hjb.studies.study import Study

VERSION = 1
type Tree = dict[str, Any]

_ESTIMATORS: dict[str, bounds.Estimator] = {
    "classical": bounds.compute_classical,
    "lower": bounds.compute_lower,
    "upper": bounds.compute_upper,
    "minimax": bounds.compute_minimax,
}
_ESTIMATOR_NAMES = {estimator: name for name, estimator in _ESTIMATORS.items()}
_SIDE_SIGNS = {"upper": 1, "lower": -1}
_PRICE_FIELDS = (
    *("value", "stderr", "bias", "z0", "without_driver"),
    *("side", "steps", "paths", "cells", "cutoff"),
)
# These are stored as plain dicts under a key of the tree.
_STUDY = RecordSchema("fields", Study, ("refined", "sizes", "errors", "seconds", "against", "caption"))
_PAYOFF = RecordSchema("payoff", RecursivePayoff, ("phi", "observed", "stopping"))
_VALUE_TABLE = RecordSchema("table", ValueTable, ("mean", "value", "z", "sign_margin"))


def encode_result(result: Any) -> Tree:
    """Return the tree of any result, with placeholders for the user's functions."""
    match result:
        case State():
            return _encode_state(result)
        case Result():
            return _encode_kappa_result(result)
        case Bands():
            return {"kind": "bands", "table": result.table, "result": _encode_kappa_result(result.result)}
        case Price():
            return _encode_price(result)
        case Study():
            return {"kind": "study", "fields": _STUDY.encode(result) | {"errors": dict(result.errors)}}
        case WorstCase():
            model = sample_coefficients(result.model, result.data, result.times)
            return {"kind": "plain", "value": replace(result, model=model)}
        case Online():
            raise UnsupportedError("hjb.save does not support an Online filter: save online.result()")
        case Solution():
            raise UnsupportedError("hjb.save does not support a bsde.Solution: use bsde.save")
    return {"kind": "plain", "value": result}


def _encode_state(state: State) -> Tree:
    family, guide = state.get_stored_family()
    return {
        "kind": "state",
        "time": state.time,
        "error": state.error,
        "problem": omit_problem_functions(state.problem, np.array([state.time])),
        "family": family,
        "guide": guide,
    }


def _encode_kappa_result(result: Result) -> Tree:
    output = result.output
    functions = result.tracked_functions
    function_names = {id(phi): name for name, phi in functions.items()}
    return {
        "kind": "result",
        "times": result.times,
        "problem": omit_problem_functions(result.problem, result.times),
        "history": _encode_history(output.history.to_stored()),
        "error": output.error,
        "phis": {name: omit_function(phi, f"track={{{name!r}: φ}}") for name, phi in functions.items()},
        "measures": [
            (_ESTIMATOR_NAMES[estimator], function_names[id(phi)]) for estimator, phi in output.statistics
        ],
        "measured": output.statistic_values[: len(output.statistics)],
    }


def _encode_history(history: StoredHistory) -> Any:
    """Return a dict for the default solver, None for the direct method, and otherwise `history` itself."""
    match history:
        case StoredHybridHistory():
            # A segment without a grid is stored as its number of output times.
            parts = [
                segment.time_count if isinstance(segment, GridlessSegment) else segment
                for segment in history.segments
            ]
            guide_flags = list(history.guide_flags)
            return {
                "mean": history.mean,
                "variance": history.variance,
                "parts": parts,
                "is_guide": guide_flags,
            }
        case StoredDirectHistory():
            return None
    return history


def _decode_history(tree: Any) -> StoredHistory:
    match tree:
        case dict():
            segments = [GridlessSegment(part) if isinstance(part, int) else part for part in tree["parts"]]
            guide_flags = tree.get("is_guide", [False] * len(segments))
            return StoredHybridHistory(tree["mean"], tree["variance"], segments, guide_flags)
        case None:
            return StoredDirectHistory()
    return tree


def _encode_price(price: Price) -> Tree:
    snapshot = price.to_snapshot()
    request = snapshot.request
    return {
        "kind": "price",
        "fields": {name: snapshot.fields[name] for name in _PRICE_FIELDS},
        "known": snapshot.cached_values,
        "lower": snapshot.lower and _encode_price(snapshot.lower),
        "problem": omit_problem_functions(request.problem, snapshot.simulated_problem.data.t),
        "start": request.start and _encode_state(request.start),
        "payoff": _PAYOFF.encode(request.payoff) | {"phi": omit_function(request.payoff.phi, "phi=φ")},
        "request": {"steps": request.steps, "paths": request.paths, "seed": request.seed},
        "future": omit_problem_functions(snapshot.simulated_problem),
        "side": _SIDE_SIGNS[price.side],
        "table": snapshot.table and _VALUE_TABLE.encode(snapshot.table),
        "solution": to_tree(price.get_bsde_solution()),
    }


@dataclass(frozen=True)
class ResultDecoder:
    """Restores results from trees. Its fields are the user's functions, as they were passed to `load`."""

    running: Callable[..., Any] | None
    initial: Callable[..., Any] | None
    phi: Callable[..., Any] | None
    track: Mapping[str, Phi]

    def decode_result(self, tree: Tree) -> Any:
        """Invert `encode_result`."""
        match tree["kind"]:
            case "state":
                return self._decode_state(tree)
            case "result":
                return self._decode_kappa_result(tree)
            case "bands":
                return Bands(tree["table"], self._decode_kappa_result(tree["result"]))
            case "price":
                return self._decode_price(tree)
            case "study":
                return _STUDY.decode(tree["fields"])
        return tree["value"]

    def _restore_costs(self, problem: FilterProblem) -> FilterProblem:
        running = restore_function(problem.penalty.running, self.running)
        initial = restore_function(problem.penalty.initial, self.initial)
        return replace(problem, penalty=replace(problem.penalty, running=running, initial=initial))

    def _decode_state(self, tree: Tree) -> State:
        problem = self._restore_costs(tree["problem"])
        return State.restore(tree["time"], tree["error"], problem, tree["family"], tree.get("guide"))

    def _decode_kappa_result(self, tree: Tree) -> Result:
        times = tree["times"]
        problem = self._restore_costs(tree["problem"])
        history = _decode_history(tree["history"]).restore(problem, times)
        functions = {name: restore_function(phi, self.track.get(name)) for name, phi in tree["phis"].items()}
        statistics = [
            Statistic(_ESTIMATORS[estimator], functions[name]) for estimator, name in tree["measures"]
        ]
        output = SolverOutput(history, tree["error"], statistics, tree["measured"])
        return Result(times, problem, output, functions)

    def _decode_price(self, tree: Tree) -> Price:
        phi = restore_function(tree["payoff"]["phi"], self.phi)
        request = PriceRequest(
            problem=self._restore_costs(tree["problem"]),
            start=tree["start"] and self._decode_state(tree["start"]),
            payoff=_PAYOFF.decode(tree["payoff"] | {"phi": phi}),
            steps=tree["request"]["steps"],
            paths=tree["request"]["paths"],
            seed=tree["request"]["seed"],
        )
        snapshot = PriceSnapshot(
            fields=tree["fields"],
            cached_values=tree["known"],
            lower=tree["lower"] and self._decode_price(tree["lower"]),
            request=request,
            simulated_problem=self._restore_costs(tree["future"]),
            table=_VALUE_TABLE.decode(tree["table"]) if tree.get("table") else None,
        )
        return Price.from_snapshot(snapshot, partial(from_tree, tree["solution"]))
