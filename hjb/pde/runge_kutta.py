"""The explicit Runge–Kutta methods of every grid solver, for `u_t = −Ĥ(u)`.

A monotone scheme uses forward Euler, and any other the three-stage strong-stability-preserving method of
Shu and Osher. Both have the form

    u⁽ⁱ⁺¹⁾ = u⁽⁰⁾ + wᵢ (u⁽ⁱ⁾ − Δt Ĥ(t + cᵢ Δt, u⁽ⁱ⁾) − u⁽⁰⁾)

with the stage weights `w` and the stage times `c`. The functions take only scalars, so that they compile
for single precision, double precision and CUDA.
"""

from hjb.numerics.jit import inlined
from hjb.pde.schemes import MONOTONE_ORDER

_STAGE_WEIGHTS = (1.0, 1 / 4, 2 / 3)  # forward Euler is the first stage alone
_SSP_STAGE_TIMES = (0.0, 1.0, 0.5)
_EULER_STAGE_TIME = 0.5  # the midpoint, which is more accurate for coefficients that depend on time
MAX_STAGE_COUNT = len(_STAGE_WEIGHTS)


@inlined
def is_monotone(order: int) -> bool:
    """Return `Order(order).is_monotone`, inside a kernel."""
    return order == MONOTONE_ORDER


@inlined
def count_stages(order: int) -> int:
    """Return the number of evaluations of the numerical Hamiltonian in one step."""
    return 1 if is_monotone(order) else MAX_STAGE_COUNT


@inlined
def get_stage_time(order: int, stage: int) -> float:
    """Return the fraction of the step at which `stage` evaluates the equation's coefficients."""
    return _EULER_STAGE_TIME if is_monotone(order) else _SSP_STAGE_TIMES[stage]


@inlined
def get_stage_weight(stage: int) -> float:
    """Return the weight of the Euler step of `stage`, against the values at the start of the step."""
    return _STAGE_WEIGHTS[stage]


@inlined
def update_stage(
    start: float,
    current: float,
    hamiltonian: float,
    speed: float,
    duration: float,
    courant_limit: float,
    weight: float,
) -> float:
    """Return one cell's value after a stage, in the precision of the arguments.

    A cell whose Courant number `speed * duration` exceeds `courant_limit` takes the longest stable step
    instead. This happens only above `hjb.pde.cfl.MAX_CFL_VALUE`, or in a step that is then rejected.

    Args:
        start: The value at the start of the step.
        current: The value after the previous stage.
        hamiltonian: The numerical Hamiltonian at `current`.
        speed: The cell's speed, in cells per unit time.
        duration: The length of the step. Pass 1 if `hamiltonian` and `speed` are already multiplied by it.
        courant_limit: The largest Courant number that the cell may have.
        weight: The stage's weight.
    """
    stable_duration = duration * courant_limit / max(speed * duration, courant_limit)
    euler_value = current - hamiltonian * stable_duration
    return start + weight * (euler_value - start)
