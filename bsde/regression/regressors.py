"""The regressor that fits the residual of the linear fit: boosted trees, or one that the caller supplies."""

import json
import re
import warnings
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from bsde._support.threads import raise_if_cancelled
from bsde._support.validation import validate_count, validate_positive
from bsde.callbacks import validate_callback_result
from bsde.typing import Array

if TYPE_CHECKING:
    import xgboost

_BIN_COUNT = 64
_MIN_LEAF_ROW_COUNT = 20
_MIN_PARALLEL_SIZE = 500_000  # feature values; a smaller fit is slower on several threads than on one


@runtime_checkable
class Regressor(Protocol):
    """Any object with scikit-learn's `fit` and `predict`. Each regression fits a deep copy of it."""

    def fit(self, features: Array, target: Array, /) -> Any:
        """Fit the model in place.

        Args:
            features: The standardised features, with one row for each path, (M, F).
            target: The standardised target, (M,).

        Returns:
            Any value. It is ignored.
        """
        ...

    def predict(self, features: Array, /) -> Array:
        """Evaluate the fitted model. It may be called from several threads at once.

        Args:
            features: The standardised features, with one row for each path, (M, F).

        Returns:
            The finite predictions, (M,).
        """
        ...


@dataclass
class BoostedTrees:
    """Gradient-boosted trees by XGBoost, with early stopping on the last fifth of the rows.

    A round is an improvement if it reduces the validation error of the best round by more than one standard
    error. The trees up to the best round are kept, which may be none.

    Args:
        rounds: The largest number of trees.
        depth: The largest depth of a tree.
        learning_rate: The factor on each tree's prediction.
        early_stopping_rounds: The number of rounds without improvement after which boosting stops.
        device: Where the trees are grown: "cpu", or a GPU such as "cuda" or "cuda:1".

    Attributes:
        booster: After `fit`, the XGBoost model, or None if no tree was kept.
        learning_curve: After `fit`, the mean squared error after 0, 1, 2, … trees, with one column for the
            training rows and one for the validation rows.

    Raises:
        ValueError: If a count or `learning_rate` is not positive, or `device` is not of that form.
    """

    rounds: int = 60
    depth: int = 4
    learning_rate: float = 0.3
    early_stopping_rounds: int = 2
    device: str = "cpu"

    def __post_init__(self) -> None:
        validate_count("rounds", self.rounds, 1)
        validate_count("depth", self.depth, 1)
        validate_count("early_stopping_rounds", self.early_stopping_rounds, 1)
        validate_positive("learning_rate", self.learning_rate)
        if not (isinstance(self.device, str) and re.fullmatch(r"cpu|cuda(:\d+)?", self.device)):
            raise ValueError(f"device must be 'cpu', 'cuda' or of the form 'cuda:1', not {self.device!r}")
        self.booster: xgboost.Booster | None = None
        self.learning_curve = np.empty((0, 2))

    def require_device(self) -> None:
        """Raise `ValueError` if `device` is unavailable. XGBoost itself only warns, and uses another device.

        :meta private:
        """
        if self.device == "cpu":
            return
        import xgboost

        with warnings.catch_warnings(action="ignore"):
            try:
                booster = xgboost.train({"device": self.device}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
                actual_device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
            except xgboost.core.XGBoostError as error:
                raise ValueError(f"XGBoost cannot use device={self.device!r}: {error}") from None
        if self.device not in (actual_device, actual_device.partition(":")[0]):
            raise ValueError(
                f"XGBoost finds no GPU for device={self.device!r}. It needs an NVIDIA GPU, its driver and "
                "a build of XGBoost with CUDA. Use device='cpu'"
            )

    def fit(self, features: Array, target: Array) -> BoostedTrees:
        """Grow the trees.

        Args:
            features: The features, with one row for each sample, (M, F).
            target: The values to predict, (M,). They should be of order 1.

        Returns:
            This object.
        """
        import xgboost  # slow to import, and not needed to define a problem

        training_count = len(target) * 4 // 5
        training_target = target[:training_count]
        validation_target = target[training_count:]
        thread_count = 1 if features.size < _MIN_PARALLEL_SIZE else -1
        training_matrix = xgboost.QuantileDMatrix(
            features[:training_count], training_target, max_bin=_BIN_COUNT, nthread=thread_count
        )
        booster = xgboost.Booster(self._build_parameters(thread_count), [training_matrix])
        validation_features = np.ascontiguousarray(features[training_count:], dtype=np.float32)
        # Trees on a GPU cannot predict from a NumPy array in place.
        validation_matrix = None if self.device == "cpu" else xgboost.DMatrix(validation_features)

        errors = validation_target
        best_tree_count = 0
        best_squared_errors = errors**2
        learning_curve = [(np.mean(training_target**2), best_squared_errors.mean())]
        for tree_count in range(1, self.rounds + 1):
            raise_if_cancelled()
            booster.update(training_matrix, tree_count - 1)
            if validation_matrix is None:
                last_tree = (tree_count - 1, tree_count)
                errors = errors - booster.inplace_predict(validation_features, iteration_range=last_tree)
            else:
                errors = validation_target - booster.predict(validation_matrix)
            squared_errors = errors**2
            training_errors = training_target - booster.predict(training_matrix)
            learning_curve.append((np.mean(training_errors**2), np.mean(squared_errors)))
            improvements = best_squared_errors - squared_errors
            if improvements.mean() > improvements.std() / np.sqrt(len(improvements)):
                best_tree_count = tree_count
                best_squared_errors = squared_errors
            elif tree_count - best_tree_count >= self.early_stopping_rounds:
                break
        booster.set_param({"nthread": 1, "device": "cpu"})  # the solver predicts from its own threads
        self.booster = booster[:best_tree_count] if best_tree_count else None
        self.learning_curve = np.array(learning_curve)
        return self

    def predict(self, features: Array) -> Array:
        """Evaluate the trees.

        Args:
            features: The features, with one row for each sample, (M, F).

        Returns:
            The predictions, (M,). They are zero if no tree was kept.
        """
        if self.booster is None:
            return np.zeros(len(features))
        return self.booster.inplace_predict(features)

    def _build_parameters(self, thread_count: int) -> dict[str, Any]:
        return {
            "max_depth": self.depth,
            "eta": self.learning_rate,
            "min_child_weight": _MIN_LEAF_ROW_COUNT,
            "max_bin": _BIN_COUNT,
            "base_score": 0.0,
            "nthread": thread_count,
            "device": self.device,
        }


@dataclass(frozen=True, eq=False)
class FittedRegressor:
    """A regressor fitted to a standardised target, because trees work in float32 with absolute thresholds.

    Attributes:
        regressor: The fitted copy, or None if the prediction is the constant `mean`.
        mean: The mean of the target.
        scale: Its standard deviation.
    """

    regressor: Regressor | None
    mean: float
    scale: float

    @classmethod
    def fit(cls, regressor: Regressor | None, features: Array, target: Array) -> FittedRegressor:
        """Fit a copy of `regressor` to `target` (M,), on `features` (F, M)."""
        mean = float(target.mean())
        scale = float(target.std())
        if regressor is None or len(features) == 0 or scale == 0:
            return cls(None, mean, scale)
        fitted = deepcopy(regressor)
        fitted.fit(features.T, (target - mean) / scale)
        return cls(fitted, mean, scale)

    def __call__(self, features: Array) -> Array:
        """Return the prediction (M,) at `features` (F, M)."""
        path_count = features.shape[1]
        if self.regressor is None:
            return np.full(path_count, self.mean)
        prediction = validate_callback_result(
            "regressor.predict", "for a time step", self.regressor.predict(features.T), (path_count,)
        )
        return self.mean + self.scale * prediction
