"""The penalty: the cost of each alternative model, and the user's aversion to that cost."""

import math
from dataclasses import dataclass

from hjb.errors import UnsupportedError
from hjb.models.costs import CallableCost, RunningCost, RunningCostFunction
from hjb.models.priors import CallablePrior, Prior, PriorFunction
from hjb.validation import ArgumentTypeError, validate_number_field

_DEFAULT_CUTOFF_PENALTY = 10  # the aversion penalty `(κ/k)^exponent` at the default cutoff


@dataclass(frozen=True)
class Penalty:
    """The cost of a model other than the reference, and the aversion to that cost.

    A model costs `κ = initial(q₀, R₀) + ∫ running(t, α_t, β_t) dt`, which is zero for the reference model. An
    upper expectation is the supremum over models of the expectation minus the aversion penalty
    `(κ/k)^exponent`.

    Args:
        running: A `QuadraticCost`, or a convex function `γ(t, a, b)` of a time and two arrays. A
            `ConstantCost` makes the parameters unknown but constant. A `Chain` takes a `RateCost`.
        initial: A `QuadraticPrior`, a `SamplePrior`, or a function `κ₀(q, R)` of two arrays. A `Chain` takes
            an `OddsPrior`.
        k: The cost at which the aversion penalty is 1.
        exponent: At least 1. Infinity makes the aversion penalty 0 up to `k` and infinite beyond it.
        cutoff: Suprema are taken over `κ ≤ cutoff`. By default it is `k · 10^(1/exponent)`.
        time_scale: The driver divides the aversion penalty by this time, to make it a rate.
        learning: Whether to add the data's negative log-likelihood to the cost, and subtract the least total.
        c_weight: If finite, `c` is uncertain at each sample, at the cost `c_weight (cᵢ − c)²`.

    Raises:
        ValueError: If an argument is of the wrong type, or is outside its range.
    """

    running: RunningCost | RunningCostFunction
    initial: Prior | PriorFunction
    k: float = 3.0
    exponent: float = math.inf
    cutoff: float | None = None
    time_scale: float = 1.0
    learning: bool = False
    c_weight: float = math.inf

    def __post_init__(self) -> None:
        if not (isinstance(self.running, RunningCost) or callable(self.running)):
            raise ArgumentTypeError(
                "running must be a QuadraticCost, a ConstantCost, a RateCost or a function γ(t, a, b), "
                f"not {self.running!r}"
            )
        if not (isinstance(self.initial, Prior) or callable(self.initial)):
            raise ArgumentTypeError(
                "initial must be a QuadraticPrior, a SamplePrior, an OddsPrior or a function κ₀(q, R), "
                f"not {self.initial!r}"
            )
        validate_number_field(self, "k", above=0)
        validate_number_field(self, "exponent", at_least=1, infinite=True)
        validate_number_field(self, "time_scale", above=0)
        validate_number_field(self, "c_weight", above=0, infinite=True)
        if self.learning not in (False, True):
            raise ValueError(f"learning must be True or False, not {self.learning!r}")
        if not self.learning:
            self.running_cost.validate_without_learning()
        if self.cutoff is not None:
            validate_number_field(self, "cutoff", above=0)

    @property
    def running_cost(self) -> RunningCost:
        """`running`, with a function wrapped in a `CallableCost`.

        :meta private:
        """
        return self.running if isinstance(self.running, RunningCost) else CallableCost(self.running)

    @property
    def prior(self) -> Prior:
        """`initial`, with a function wrapped in a `CallablePrior`.

        :meta private:
        """
        return self.initial if isinstance(self.initial, Prior) else CallablePrior(self.initial)

    @property
    def has_callable(self) -> bool:
        """Whether either cost is a function of the user's.

        :meta private:
        """
        return self.running_cost.is_callable or self.prior.is_callable

    @property
    def initial_cutoff(self) -> float:
        """The cutoff from which a solve starts: the given one, or else the default.

        :meta private:
        """
        if self.cutoff is not None:
            return self.cutoff
        return self.k * _DEFAULT_CUTOFF_PENALTY ** (1 / self.exponent)

    def get_running_cost[Cost: RunningCost](self, expected_type: type[Cost]) -> Cost:
        """Return `running_cost` for a solver that needs an `expected_type`, or raise `UnsupportedError`.

        :meta private:
        """
        return _require_cost_type("running", self.running_cost, expected_type)

    def get_prior[Cost: Prior](self, expected_type: type[Cost]) -> Cost:
        """Return `prior` for a solver that needs an `expected_type`, or raise `UnsupportedError`.

        :meta private:
        """
        return _require_cost_type("initial", self.prior, expected_type)


def _require_cost_type[Cost](name: str, cost: object, expected_type: type[Cost]) -> Cost:
    if not isinstance(cost, expected_type):
        raise UnsupportedError(
            f"this solver needs Penalty({name}=…) to be of type {expected_type.__name__}, "
            f"not {type(cost).__name__}"
        )
    return cost
