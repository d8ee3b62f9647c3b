"""The robust expectations, and the other members that `State` and `Result` share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from hjb.expectations import bounds
from hjb.expectations.bounds import Estimator
from hjb.expectations.payoffs import Phi, identity
from hjb.models.penalty import Penalty
from hjb.solvers.problem import FilterProblem
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import require_capabilities
from hjb.typing import Array


class RobustExpectations[Value: (float, Array)](ABC):
    """Expectations under model uncertainty. `Value` is a float on a `State`, and an array on a `Result`.

    Below, φ is a function of the signal, κ is the least cost of a model that leads to a filter state, and
    `ρ(κ) = (κ/k)^exponent` is the aversion penalty. Suprema are over the filter states with `κ ≤ cutoff`. A
    default cutoff is one that the user did not set. A tracked function is one that was passed in `track`.
    """

    problem: FilterProblem

    @property
    def model(self) -> Any:
        """The reference model."""
        return self.problem.model

    @property
    def penalty(self) -> Penalty:
        """The penalty on other models."""
        return self.problem.penalty

    @property
    def data(self) -> Any:
        """The observations."""
        return self.problem.data

    def classical(self, phi: Phi | str = identity) -> Value:
        """Return `E φ` under the reference filter.

        Args:
            phi: A vectorised function of the signal. On a `Result`, it may be the name of a tracked one.

        Returns:
            A number on a `State`, and an array over `times` on a `Result`.

        Raises:
            ValueError: If `phi` is not a finite, vectorised function or a tracked name.
        """
        return self._compute_statistic(bounds.compute_classical, phi)

    def upper(self, phi: Phi | str = identity) -> Value:
        """Return the upper expectation, `sup {E φ − ρ(κ)}`, where `ρ(κ) = (κ/k)^exponent`.

        Args:
            phi: A vectorised function of the signal. On a `Result`, it may be the name of a tracked one.

        Returns:
            A number on a `State`, and an array over `times` on a `Result`.

        Raises:
            ValueError: If `phi` is not a finite, vectorised function or a tracked name.
            CutoffError: If the supremum reaches a default cutoff.
        """
        return self._compute_statistic(bounds.compute_upper, phi)

    def lower(self, phi: Phi | str = identity) -> Value:
        """Return the lower expectation, `−upper(−φ)`.

        Args:
            phi: A vectorised function of the signal. On a `Result`, it may be the name of a tracked one.

        Returns:
            A number on a `State`, and an array over `times` on a `Result`.

        Raises:
            ValueError: If `phi` is not a finite, vectorised function or a tracked name.
            CutoffError: If the infimum reaches a default cutoff.
        """
        return self._compute_statistic(bounds.compute_lower, phi)

    def risk(self, phi: Phi | str = identity) -> Value:
        """Return the convex risk measure `upper(−φ)`: the cash that makes the position φ acceptable.

        Args:
            phi: A vectorised function of the signal. On a `Result`, it may be the name of a tracked one.

        Returns:
            A number on a `State`, and an array over `times` on a `Result`.

        Raises:
            ValueError: If `phi` is not a finite, vectorised function or a tracked name.
            CutoffError: If the supremum reaches a default cutoff.
        """
        return -self.lower(phi)

    def minimax(self, phi: Phi | str = identity) -> Value:
        """Return the minimax estimate of φ: the ξ that minimises `upper((φ − ξ)²)`.

        Args:
            phi: A vectorised function of the signal. On a `Result`, it may be the name of a tracked one.

        Returns:
            A number on a `State`, and an array over `times` on a `Result`.

        Raises:
            ValueError: If `phi` is not a finite, vectorised function or a tracked name.
            CutoffError: If the supremum reaches a default cutoff.
            SolverError: If the search for ξ does not converge.
        """
        return self._compute_statistic(bounds.compute_minimax, phi)

    def with_aversion(self, k: float | None = None, exponent: float | None = None) -> Self:
        """Return a copy with another aversion penalty `(κ/k)^exponent`. Nothing is solved again.

        Args:
            k: The cost at which the aversion penalty is 1. None keeps the current value.
            exponent: The exponent, from 1 to infinity. None keeps the current value.

        Returns:
            An object of the same type, with the same κ and the same cutoff.

        Raises:
            ValueError: If `k` or `exponent` is out of range.
        """
        penalty = self.penalty
        k = penalty.k if k is None else k
        exponent = penalty.exponent if exponent is None else exponent
        return self._reuse_kappa(replace(self.problem, penalty=replace(penalty, k=k, exponent=exponent)))

    def with_view(self, view: ArrayLike) -> Self:
        """Solve again for another component of a vector signal, or another weighted sum of its components.

        Args:
            view: The new value of `VectorModel.view`.

        Returns:
            An object of the same type, at the same times.

        Raises:
            UnsupportedError: If the model is not a `VectorModel`.
        """
        require_capabilities(self.problem, Capability.VIEW)
        return self._solve_again(replace(self.problem, model=replace(self.model, view=view)))

    @abstractmethod
    def _compute_statistic(self, estimator: Estimator, phi: Any) -> Value:
        """Apply `estimator` to `phi` at every time."""

    @abstractmethod
    def _reuse_kappa(self, problem: FilterProblem) -> Self:
        """Return a copy for `problem`, which differs only in its aversion penalty and so has the same κ."""

    @abstractmethod
    def _solve_again(self, problem: FilterProblem) -> Self:
        """Solve another problem at the same times."""
