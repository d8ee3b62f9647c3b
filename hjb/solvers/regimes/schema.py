"""The stored form of a chain, its costs, its data and its κ. The stored names are the file format."""

from bsde._support.schema import CustomSchema, RecordSchema, Schema
from hjb.data.events import Events
from hjb.models.markov_chain import Chain, OddsPrior, RateCost
from hjb.solvers.regimes.family import RegimeFamily
from hjb.solvers.regimes.indicator import Regime

REGIME_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema("Chain", Chain, ("rates", "levels", "probabilities")),
    RecordSchema("RateCost", RateCost, ("weight",)),
    RecordSchema("OddsPrior", OddsPrior, ("weight",)),
    RecordSchema("Regime", Regime, ("number",)),
    RecordSchema(
        "RegimeFamily",
        RegimeFamily,
        ("values", "levels", "cutoff"),
        renamed_fields={"charts": "affine_maps", "mixing": "mixing_matrices"},
    ),
    CustomSchema(
        "Events",
        Events,
        lambda events: {"t": events.t, "counts": events.counts, "labels": events.labels},
        lambda fields: Events.from_counts(**fields),
    ),
)
