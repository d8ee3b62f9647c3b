"""The ways in which time integration can stop, shared by all grid solvers."""

from enum import IntEnum

from hjb.errors import SolverError


class IntegrationStatus(IntEnum):
    """The state in which an integration kernel returns.

    Kernels store and return a member's `value`. Returning the member itself would run Python code inside
    Numba's wrapper, which can crash while a Ctrl-C is pending.
    """

    RUNNING = 0  # no failure: the kernel has reached its end time or used its step count
    SET_LOST = 1  # the sublevel set has reached the edge of the grid, or fallen between its cells
    STALLED = 2  # the stable step is too short to advance the time
    UNBOUNDED = 3  # the sublevel set has outgrown the range of the grid's coordinates
    STIFF = 4  # no failure: the rest of the interval needs more steps than the caller allows
    NOT_FINITE = 5  # a value or a Hamiltonian is NaN or infinite


class SublevelSetLostError(SolverError):
    """The grid no longer contains or resolves the sublevel set. A finer or larger grid may."""
