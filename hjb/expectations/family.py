"""The interface between solvers and expectations: κ as a penalty over a family of distributions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from hjb.expectations.payoffs import Phi
from hjb.typing import Array

_GAUSSIAN_COORDINATE_NAMES = ("q", "R")


@dataclass(frozen=True, eq=False)
class KappaTable(Mapping[str, Array]):
    """States that cover the set `κ ≤ cutoff` at one time, as a mapping from column names to arrays.

    Attributes:
        columns: Arrays of one shape: the coordinates, "kappa", and anything else that describes a state.
        coordinate_names: The columns that are the arguments of `Family.evaluate_kappa`, in order.
        axis_labels: A label for each coordinate, for figures.
        is_mesh: Whether the arrays are the cells of a square grid over `(q, R)`, with one `R` to each row.
    """

    columns: dict[str, Array]
    coordinate_names: tuple[str, ...] = _GAUSSIAN_COORDINATE_NAMES
    axis_labels: tuple[str, ...] = ("mean $q$", "variance $R$")
    is_mesh: bool = False

    @property
    def kappa(self) -> Array:
        """κ at each state. A value beyond the cutoff only shows the direction in which κ increases."""
        return self.columns["kappa"]

    @property
    def coordinates(self) -> dict[str, Array]:
        """The columns that are the arguments of `Family.evaluate_kappa`, in order."""
        return {name: self.columns[name] for name in self.coordinate_names}

    @property
    def is_gaussian(self) -> bool:
        """Whether the coordinates are the mean and variance of a Gaussian."""
        return self.coordinate_names == _GAUSSIAN_COORDINATE_NAMES

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class Functional(Protocol):
    """`E φ`, or `E (φ − origin)²`, as a function on the distributions of a family."""

    def compute_classical_expectation(self) -> Array:
        """Return `E φ` under the reference filter, at each time."""

    def find_suprema(self, queries: Array) -> Array:
        """Return the `ANSWER` to each `QUERY`."""


class Family(Protocol):
    """The distributions that the signal may have, and the least cost κ of each, at a sequence of times."""

    @property
    def mean(self) -> Array:
        """The signal's mean under the reference filter, at each time."""

    @property
    def variance(self) -> Array:
        """The signal's variance under the reference filter, at each time."""

    @property
    def cutoff(self) -> float:
        """The cost up to which κ is known."""

    @property
    def is_local(self) -> bool:
        """Whether suprema are only local optima, so that a band can be too narrow and κ too high."""

    @property
    def guide(self) -> Family | None:
        """The coarse solution at the same times that guides a trajectory optimisation, if there is one."""

    def select_times(self, indices: Array | list[int]) -> Family:
        """Return the family at the times with these indices."""

    def build_functional(self, phi: Phi, squared: bool = False) -> Functional:
        """Return `E φ` as a function on this family, or `E (φ − origin)²` if `squared`."""

    def find_plausible_state(self) -> dict[str, Array]:
        """Return the state at which κ is zero at each time: "mean", "variance", and any other columns."""

    def evaluate_kappa(self, *state: Array) -> Array:
        """Return κ at the first time, given a vector for each coordinate of the state."""

    def tabulate_kappa(self) -> Family:
        """Return a family whose κ at the first time is cheap to evaluate, if there is one, or else `self`."""

    def build_table(self) -> KappaTable:
        """Return states that cover the set `κ ≤ cutoff` at the first time."""


def unpack_gaussian_state(state: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return the mean and variance from the arguments of `evaluate_kappa`, or raise `ValueError`."""
    if len(state) != 2:
        raise ValueError("a state of this filter is a mean and a variance: use kappa(q, R)")
    return state[0], state[1]
