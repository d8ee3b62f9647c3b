"""The stored form of the constant-parameter solver's results. The stored names are the file format."""

from bsde._support.schema import RecordSchema, Schema
from hjb.filtering.likelihood import ObservationSteps
from hjb.solvers.constant.family import ConstantFamily
from hjb.solvers.constant.filter_table import EvaluationTimes, FilterTable, TableAxis
from hjb.solvers.constant.history import ConstantHistory, ConstantSegment
from hjb.solvers.constant.multistart import ParameterSearch
from hjb.solvers.constant.parameter_space import ConstantParameters, ParameterSpace
from hjb.solvers.constant.sampling import ParameterSample
from hjb.solvers.constant.search_region import SearchRegion

CONSTANT_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema("constant.History", ConstantHistory, ("steps",), renamed_fields={"stretches": "segments"}),
    RecordSchema(
        "constant.Family",
        ConstantFamily,
        ("mean", "variance"),
        renamed_fields={
            "searcher": "search",
            "layout": "region",
            "cloud": "sample",
            "climbs": "max_start_count",
        },
    ),
    RecordSchema(
        "constant.Axis", TableAxis, ("spacing",), renamed_fields={"first": "start", "nodes": "node_count"}
    ),
    RecordSchema(
        "constant.Bank",
        FilterTable,
        ("space", "steps"),
        renamed_fields={"down": "alpha_axis", "across": "ratio_axis", "units": "filters"},
    ),
    RecordSchema(
        "constant.Cloud",
        ParameterSample,
        ("points",),
        renamed_fields={"members": "outputs", "frames": "bases"},
    ),
    RecordSchema(
        "constant.Layout",
        SearchRegion,
        ("scales",),
        renamed_fields={"centre": "center", "ends": "divergence_limits", "tick": "mean_step_duration"},
    ),
    RecordSchema(
        "constant.Moments",
        EvaluationTimes,
        renamed_fields={
            "seen": "step_counts",
            "ahead": "forecast_durations",
            "floor": "min_costs",
            "row": "table_rows",
        },
    ),
    RecordSchema(
        "constant.Parameters",
        ConstantParameters,
        ("alpha", "beta", "noise_variance", "c", "prior_mean", "prior_variance"),
    ),
    RecordSchema(
        "constant.Searcher",
        ParameterSearch,
        ("times",),
        renamed_fields={"bank": "table", "moments": "evaluation_times"},
    ),
    RecordSchema(
        "constant.Space",
        ParameterSpace,
        ("reference", "level", "beta_scale", "weights", "learning", "cutoff"),
        renamed_fields={
            "rate": "alpha_scale",
            "sampled": "is_sample_prior",
            "shift_weight": "prior_mean_weight",
            "spread_weight": "prior_variance_weight",
        },
    ),
    RecordSchema(
        "constant.Steps",
        ObservationSteps,
        ("durations", "values"),
        renamed_fields={"averaged": "is_averaged"},
    ),
    RecordSchema(
        "constant.Stretch",
        ConstantSegment,
        ("space", "times", "mean", "variance", "modes", "checkpoints"),
        renamed_fields={
            "layout": "region",
            "seen": "step_counts",
            "ahead": "forecast_durations",
            "scouted": "mode_rows",
            "effort": "start_multiplier",
            "down": "alpha_axis",
            "across": "ratio_axis",
        },
    ),
)
