"""The numerical Hamiltonians and orders of accuracy that the grid solvers offer.

This is the only list of them. It imports neither NumPy nor Numba, so that `hjb --help` can use it.

A new numerical Hamiltonian needs a member here, a branch in `hjb.pde.numerical_hamiltonians`, and one in
the moving grid's Hamiltonian dispatch. A new order needs a member here and a stencil in
`hjb.pde.finite_differences`. All other code asks only whether the order is monotone.
"""

from enum import IntEnum
from numbers import Real
from typing import Literal, NamedTuple

type SchemeName = Literal["lax-friedrichs", "upwind"]


class NumericalHamiltonian(IntEnum):
    """The approximation of H from the backward and forward slopes at a cell."""

    LAX_FRIEDRICHS = 0  # H at the central slopes, with dissipation in proportion to the local speeds
    UPWIND = 1  # Godunov's extremum of H between the one-sided slopes

    @property
    def option_name(self) -> str:
        """The value of the `scheme` argument that selects this member."""
        return self.name.lower().replace("_", "-")

    @property
    def display_name(self) -> str:
        """The name as it is written in a sentence."""
        return "Lax–Friedrichs" if self is NumericalHamiltonian.LAX_FRIEDRICHS else self.option_name


class Order(IntEnum):
    """The order of accuracy in space, which also selects the Runge–Kutta method."""

    FIFTH = 5  # WENO-Z differences and three-stage SSP Runge–Kutta
    FIRST = 1  # one-sided differences and forward Euler

    @property
    def is_monotone(self) -> bool:
        """Whether a step preserves the ordering of two solutions. Only a first-order scheme can."""
        return self == MONOTONE_ORDER


DEFAULT_SCHEME_NAME: SchemeName = "lax-friedrichs"
DEFAULT_ORDER = Order.FIFTH.value
MONOTONE_ORDER = Order.FIRST.value
SCHEME_NAMES = tuple(member.option_name for member in NumericalHamiltonian)
ORDERS = tuple(member.value for member in Order)


class Scheme(NamedTuple):
    """A discretisation, as kernels receive it.

    The fields hold plain integers, because Numba types an enum argument through a slow Python path on
    every call. A kernel compares them with the members of the enums.

    Attributes:
        numerical_hamiltonian: The value of a `NumericalHamiltonian`.
        order: The value of an `Order`.
        courant_fraction: The time step, as a fraction of the solver's default.
    """

    numerical_hamiltonian: int
    order: int
    courant_fraction: float = 1.0


def parse_numerical_hamiltonian(name: object) -> NumericalHamiltonian:
    """Return the numerical Hamiltonian that a `scheme` argument names, or raise `ValueError`."""
    for member in NumericalHamiltonian:
        if isinstance(name, str) and name == member.option_name:
            return member
    raise ValueError(f"scheme must be {' or '.join(map(repr, SCHEME_NAMES))}, not {name!r}")


def parse_order(order: object) -> Order:
    """Return the member that an `order` argument equals, or raise `ValueError`. Booleans are rejected."""
    if isinstance(order, Real) and not isinstance(order, bool):
        for member in Order:
            if order == member.value:
                return member
    raise ValueError(f"order must be {' or '.join(map(str, sorted(ORDERS)))}, not {order!r}")


def parse_scheme(name: object, order: object, courant_fraction: float = 1.0) -> Scheme:
    """Return the `Scheme` for the arguments `scheme` and `order`, or raise `ValueError`."""
    return Scheme(parse_numerical_hamiltonian(name).value, parse_order(order).value, float(courant_fraction))
