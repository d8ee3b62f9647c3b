"""The stored form of the parts of a solution.

The stored names are the file format, and never follow a renamed class or attribute.
"""

from typing import Any

from bsde._support.schema import CustomSchema, RecordSchema, Schema
from bsde.features.feature_maps import CoordinateFeatures, IndexFeatures
from bsde.features.indices import Cumulant, Dispersion, Projection, WarpedIndex
from bsde.fingerprint import Fingerprint
from bsde.forward.paths import PathState
from bsde.method import Method
from bsde.regression.curvature import Curvature
from bsde.regression.feature_transformer import FeatureTransformer
from bsde.regression.linear import Basis, Scaler
from bsde.regression.regressors import BoostedTrees, FittedRegressor
from bsde.regression.step_regression import BaseMargin, StepRegression
from bsde.scheme.step import FittedStep

_TREE_SETTINGS = RecordSchema(
    "settings",
    BoostedTrees,
    ("rounds", "depth", "learning_rate", "device"),
    renamed_fields={"patience": "early_stopping_rounds"},
)


def _encode_trees(trees: BoostedTrees) -> dict[str, Any]:
    # XGBoost keeps UBJSON readable across its releases, and does not do so for pickles.
    model = None if trees.booster is None else trees.booster.save_raw("ubj")
    return {"settings": _TREE_SETTINGS.encode(trees), "model": model, "curve": trees.learning_curve}


def _decode_trees(fields: dict[str, Any]) -> BoostedTrees:
    trees: BoostedTrees = _TREE_SETTINGS.decode(fields["settings"])
    trees.learning_curve = fields["curve"]
    if fields["model"] is not None:
        import xgboost

        trees.booster = xgboost.Booster({"nthread": 1}, model_file=fields["model"])
    return trees


SOLUTION_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema(
        "bsde.Method",
        Method,
        ("features", "centring", "base_margin", "truncation", "curvature", "steering", "correction"),
    ),
    RecordSchema(
        "bsde.Fingerprint", Fingerprint, ("points",), renamed_fields={"readings": "function_values"}
    ),
    RecordSchema(
        "bsde.State",
        PathState,
        ("step", "t", "x", "data", "increment", "likelihood", "residual_weights", "is_left_limit"),
    ),
    RecordSchema(
        "bsde.Step",
        FittedStep,
        ("h",),
        renamed_fields={
            "implicit": "implicit_weight",
            "reader": "transformer",
            "splits": "regressions",
            "floor": "min_mean",
            "longest_z": "max_z_norm",
            "ceiling": "max_mean",
        },
    ),
    RecordSchema(
        "bsde.Reader", FeatureTransformer, ("scaler", "basis"), renamed_fields={"features": "feature_map"}
    ),
    RecordSchema(
        "bsde.Coordinates", CoordinateFeatures, ("trends",), renamed_fields={"noises": "noise_count"}
    ),
    RecordSchema("bsde.Indices", IndexFeatures, ("indices", "axes", "scale")),
    RecordSchema("bsde.Projection", Projection, ("weights",)),
    RecordSchema("bsde.Dispersion", Dispersion),
    RecordSchema("bsde.Cumulant", Cumulant, ("tilt",)),
    RecordSchema(
        "bsde.Warped", WarpedIndex, ("index", "scale", "coefficients"), renamed_fields={"centre": "center"}
    ),
    RecordSchema(
        "bsde.Scaler",
        Scaler,
        ("mean", "deviation", "low", "high"),
        renamed_fields={"varying": "varying_rows"},
    ),
    RecordSchema(
        "bsde.Basis",
        Basis,
        ("low", "high", "knots", "widths", "products"),
        renamed_fields={"owners": "sigmoid_features"},
    ),
    RecordSchema(
        "bsde.Split",
        StepRegression,
        ("margin",),
        renamed_fields={"mean_rest": "mean_residual_model", "slope_rests": "slope_residual_models"},
    ),
    RecordSchema("bsde.Margin", BaseMargin, ("mean", "slope", "z", "curvature")),
    RecordSchema(
        "bsde.Curvature",
        Curvature,
        renamed_fields={"bends": "hermite_coefficients", "waves": "fourier_coefficients"},
    ),
    RecordSchema("bsde.Fitted", FittedRegressor, ("regressor", "mean", "scale")),
    CustomSchema("bsde.BoostedTrees", BoostedTrees, _encode_trees, _decode_trees),
)
