"""The base classes of reference models.

A model family subclasses `SignalModel`, or `GaussianModel` if its filter is Gaussian. `simulate` and
`kalman_filter` then work for it unchanged.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.base import Observations
from hjb.filtering.kalman import Filtered
from hjb.typing import Array
from hjb.validation import ArgumentTypeError


class SignalModel[Data: Observations = Any](ABC):
    """A reference model of a hidden signal and of its observations, which are of the type `Data`."""

    data_types: ClassVar[tuple[type[Observations], ...]]  # the concrete classes that the model can filter

    @property
    def function_names(self) -> list[str]:
        """The names of the coefficients that are the user's functions of time.

        :meta private:
        """
        return []

    @property
    def is_observed_directly(self) -> bool:
        """Whether the data are on the scale of the signal, so that a plot can show both.

        :meta private:
        """
        return False

    def validate_data(self, data: object) -> None:
        """Raise unless `data` is of one of `data_types`.

        :meta private:
        """
        if not isinstance(data, self.data_types):
            expected = " or ".join(f"hjb.{data_type.__name__}" for data_type in self.data_types)
            raise ArgumentTypeError(
                f"data must be {expected} for an hjb.{type(self).__name__}, not {type(data).__name__}"
            )

    @abstractmethod
    def run_filter(self, data: Data, times: Array, until: float = math.inf) -> Any:
        """Return the classical filter at `times`, which may lie past the data.

        Nothing is observed after `until`.
        """

    @abstractmethod
    def simulate_series(
        self, times: Array, rng: np.random.Generator, noise_variance: ArrayLike | None
    ) -> tuple[Array, Observations]:
        """Return the signal at `times`, and samples of it or, with no `noise_variance`, a path."""

    def simulate_events(self, times: Array, rng: np.random.Generator) -> tuple[Array, Observations]:
        """Return the signal at the times of its events, and the events over the span of `times`.

        :meta private:
        """
        raise ValueError(f"events=True needs an hjb.Chain, not {type(self).__name__}")


class GaussianModel[Data: Observations = Any](SignalModel[Data]):
    """A signal `dX = alpha (X − level) dt + √beta dB` with a Gaussian prior, observed through `c X`."""

    @property
    @abstractmethod
    def breakpoints(self) -> Array:
        """The times at which a piecewise constant coefficient may change."""

    @abstractmethod
    def sample_coefficient(self, name: str, times: Array) -> Array:
        """Return "alpha", "beta" or "c" at each of `times`."""

    @abstractmethod
    def project_to_signal(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Convert the filter's means and variances to those of the scalar on which a function φ acts."""

    @abstractmethod
    def run_filter(self, data: Data, times: Array, until: float = math.inf) -> Filtered:
        """Return the Kalman–Bucy filter at `times`. Nothing is observed after `until`."""
