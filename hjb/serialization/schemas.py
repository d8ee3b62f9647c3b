"""The stored form of the inputs and results that all solvers share. Each solver declares its own besides.

The stored names are the file format, and never follow a renamed class or attribute.
"""

from typing import Any

import numpy as np

from bsde._support.schema import CustomSchema, RecordSchema, Schema
from hjb.calibration.result import Fit
from hjb.data.base import Labels
from hjb.data.calendar import Calendar
from hjb.data.observations import ObservedPath, Samples
from hjb.data.vector_observations import VectorPath, VectorSamples
from hjb.expectations.payoffs import Payoff
from hjb.filtering.kalman import Filtered
from hjb.filtering.wonham import Regimes
from hjb.interface.worst_case import WorstCase
from hjb.models.costs import ConstantCost, QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import QuadraticPrior, SamplePrior
from hjb.models.scalar import Model, Piecewise
from hjb.models.simulation import Simulation
from hjb.models.vector import VectorModel
from hjb.pde.axes import Axis
from hjb.pde.problem import HamiltonJacobi
from hjb.pde.solver import Evolution
from hjb.recursive.results import DualBound, Trajectory
from hjb.serialization.functions import SampledCoefficient, UnsavedFunction, omit_function
from hjb.solvers.history import InMemoryHistory
from hjb.solvers.problem import FilterProblem, Settings

_EQUATION_FIELDS = ("initial", "axes", "start", "speeds", "ceiling", "level")


def _encode_piecewise(coefficient: Piecewise) -> dict[str, Any]:
    # As arrays, because long tuples would be written out in the manifest.
    return {"starts": np.array(coefficient.starts), "values": np.array(coefficient.values)}


def _encode_sampled(coefficient: SampledCoefficient) -> dict[str, Any]:
    return _encode_piecewise(coefficient) | {"end": coefficient.end}


def _encode_axis(axis: Axis) -> dict[str, Any]:
    boundary = tuple(omit_function(side, "boundary") for side in axis.sides)
    return {"low": axis.low, "high": axis.high, "cells": axis.cells, "boundary": boundary}


def _encode_equation(equation: HamiltonJacobi) -> dict[str, Any]:
    return {"hamiltonian": None, **{name: getattr(equation, name) for name in _EQUATION_FIELDS}}


def _decode_equation(fields: dict[str, Any]) -> HamiltonJacobi:
    # The constructor would reject an equation whose Hamiltonian cannot be called.
    equation = object.__new__(HamiltonJacobi)
    vars(equation).update(fields, hamiltonian=UnsavedFunction("hamiltonian"))
    return equation


INPUT_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema("Model", Model, ("alpha", "beta", "c", "mean", "variance", "level")),
    RecordSchema("Unsaved", UnsavedFunction, renamed_fields={"option": "load_argument"}),
    RecordSchema(
        "Penalty",
        Penalty,
        ("running", "initial", "k", "exponent", "cutoff", "time_scale", "learning", "c_weight"),
    ),
    RecordSchema(
        "ConstantCost",
        ConstantCost,
        ("alpha_weight", "beta_weight", "c_weight", "noise_weight", "cross_weights"),
    ),
    RecordSchema(
        "QuadraticCost",
        QuadraticCost,
        ("alpha_weight", "beta_weight", "cross_weight", "alpha_bounds", "beta_bounds"),
    ),
    RecordSchema("QuadraticPrior", QuadraticPrior, ("mean_weight", "log_variance_weight")),
    RecordSchema("SamplePrior", SamplePrior, ("size",)),
    RecordSchema("Samples", Samples, ("t", "y", "noise_variance", "labels")),
    RecordSchema("ObservedPath", ObservedPath, ("t", "y", "noise_variance", "unobserved", "labels")),
    RecordSchema(
        "VectorModel", VectorModel, ("alpha", "beta", "c", "mean", "variance", "level", "view", "starts")
    ),
    RecordSchema("VectorSamples", VectorSamples, ("t", "y", "noise_variance", "labels")),
    RecordSchema("VectorPath", VectorPath, ("t", "y", "noise_variance", "labels", "unobserved")),
    RecordSchema("Labels", Labels, ("time", "value", "calendar")),
    RecordSchema("Calendar", Calendar, ("day", "time_of_day", "origin", "zone")),
    RecordSchema("Payoff", Payoff, ("strike", "below", "above")),
    RecordSchema("Settings", Settings, ("scheme", "order", "tolerance", "grid", "method", "courant", "box")),
    RecordSchema(
        "Problem",
        FilterProblem,
        ("model", "penalty", "data", "settings", "cutoff", "until"),
        renamed_fields={"origin": "initial_grid"},
        constant_fields={"margin": 0.0},
    ),
    CustomSchema("Piecewise", Piecewise, _encode_piecewise, lambda fields: Piecewise(**fields)),
    CustomSchema("Sampled", SampledCoefficient, _encode_sampled, lambda fields: SampledCoefficient(**fields)),
    CustomSchema("Axis", Axis, _encode_axis, lambda fields: Axis(**fields)),
    CustomSchema("HamiltonJacobi", HamiltonJacobi, _encode_equation, _decode_equation),
)

RESULT_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema(
        "Held", InMemoryHistory, ("family",), renamed_fields={"cells": "cell_count", "account": "description"}
    ),
    RecordSchema("Filtered", Filtered, ("times", "mean", "variance", "labels")),
    RecordSchema("Regimes", Regimes, ("times", "probabilities", "data")),
    RecordSchema(
        "Fit", Fit, ("model", "penalty", "data", "memory", "log_likelihood", "standard_errors", "information")
    ),
    RecordSchema("Simulation", Simulation, ("signal", "data")),
    RecordSchema(
        "WorstCase",
        WorstCase,
        (
            "model",
            "times",
            "alpha",
            "beta",
            "cost",
            "mean",
            "variance",
            "expectation",
            "value",
            "bound",
            "side",
            "labels",
            "data",
        ),
    ),
    RecordSchema("Estimate", DualBound, ("value", "stderr")),
    RecordSchema("Trajectory", Trajectory, ("times", "value", "z", "drift", "stop")),
    RecordSchema("Evolution", Evolution, ("problem", "times", "values", "scheme", "order", "steps")),
)
