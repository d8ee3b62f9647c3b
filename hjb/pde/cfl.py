"""Control of the time step by the Courant–Friedrichs–Lewy (CFL) condition, for every grid solver.

The Courant number of a step is the number of cells that the fastest characteristic crosses in it. An
integrator divides the remaining time into equal steps by its latest estimate of the speed, takes one, and
measures its Courant number. If that exceeds the limit, it rejects the step and retries with a higher
estimate. The functions take only scalars, so that they compile for CUDA too.
"""

import math

from hjb.numerics.jit import inlined
from hjb.pde.schemes import MONOTONE_ORDER

# Only cells up to this value, in units of the level of the sublevel set, determine the time step.
# `update_stage` slows the others to keep them stable.
MAX_CFL_VALUE = 1.03

_MONOTONE_COURANT_LIMIT = 1.0
_WENO_COURANT_LIMIT = 1.4


@inlined
def get_courant_limit(order: int) -> float:
    """Return the largest Courant number at which a step is monotone (order 1) or stable (higher orders)."""
    return _MONOTONE_COURANT_LIMIT if order == MONOTONE_ORDER else _WENO_COURANT_LIMIT


@inlined
def count_equal_steps(fractional_count: float) -> float:
    """Round a number of steps up, and keep NaN and infinity.

    CUDA lacks `np.ceil`, and `math.ceil` returns an integer, which cannot hold either value.
    """
    return -(-fractional_count // 1) if fractional_count < math.inf else fractional_count


@inlined
def is_step_accepted(courant_number: float, courant_limit: float) -> bool:
    """Return whether a step's measured Courant number is within the limit. NaN is not."""
    return courant_number <= courant_limit


@inlined
def limit_rejected_speed(speed: float, max_speed: float) -> float:
    """Return the speed from which to size the retry of a rejected step: `max_speed` for NaN.

    An unstable step overstates its speed, so the measured one could shorten the retry far too much.
    """
    return speed if speed < max_speed else max_speed
