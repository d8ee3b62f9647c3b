"""The reference solutions of a study of κ, and the states at which κ is compared with them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.payoffs import Phi
from hjb.interface.direct import direct_bound, direct_kappa
from hjb.interface.state import State
from hjb.numerics.mesh_interpolation import interpolate_mesh
from hjb.studies.exact import ExactSolution
from hjb.studies.refinements import StudyPlan
from hjb.typing import Array

type BoundSide = Literal["lower", "upper"]
type BoundFunction = Callable[[Phi, BoundSide], float]

_SIGNS: dict[BoundSide, float] = {"lower": -1.0, "upper": 1.0}
_SAMPLE_COUNT = 2**16
# The increments of the R₂ low-discrepancy sequence, which are inverse powers of the plastic number.
_SEQUENCE_INCREMENTS = 1.324717957244746 ** -np.array([[1.0], [2.0]])
_DIFFERENCE_STEP = 1e-6  # a fraction of the mesh
_EXACT_START_COUNT = 2000  # the states from which the exact solution chooses where to search for a bound
_PILOT_LEVEL_FACTOR = 1.2  # allows for the error of the pilot's κ
_MIN_STATE_COUNT = 20


class SampleStates(NamedTuple):
    """Filter states, each with a quadrature weight that is proportional to its area in `(q, log R)`."""

    q: Array
    R: Array
    area: Array

    def take(self, indices: Array | slice) -> SampleStates:
        """Return the states that an index array, a mask or a slice selects."""
        return SampleStates(self.q[indices], self.R[indices], self.area[indices])


class ReferenceSolution(NamedTuple):
    """The solution against which errors are measured."""

    description: str  # a phrase for the caption
    compute_kappa: Callable[[Array, Array], Array]
    compute_bound: BoundFunction


def sample_states(pilot: State) -> SampleStates:
    """Sample the set `κ ≤ cutoff` of a coarse solve quasi-randomly, so that the states align with no grid.

    Every prefix of the sample covers the whole set too.
    """
    rows, columns = (0.5 + _SEQUENCE_INCREMENTS * np.arange(_SAMPLE_COUNT)) % 1
    table = pilot.get_table()
    interpolate = partial(interpolate_mesh, table["q"], table["R"])
    q, R = interpolate(rows, columns)
    # `R` is constant along a row, so the Jacobian of the mesh is triangular.
    next_column_q, _ = interpolate(rows, columns + _DIFFERENCE_STEP)
    _, next_row_variance = interpolate(rows + _DIFFERENCE_STEP, columns)
    area = np.abs((next_column_q - q) * np.log(next_row_variance / R))
    return SampleStates(q, R, area).take(np.isfinite(pilot.kappa(q, R)))


def build_reference(against: str, plan: StudyPlan, states: SampleStates) -> ReferenceSolution:
    """Build the "exact", "direct" or "fine" solution of `plan.limit`. `states` cover its set `κ ≤ cutoff`."""
    run = plan.limit
    arguments = (run.model, run.penalty, run.data, run.time)
    setting = f" with {plan.limit_description}" if plan.changes_problem else ""
    if against == "exact":
        exact = ExactSolution(*arguments)
        starts = states.take(slice(_EXACT_START_COUNT))
        return ReferenceSolution(
            f"the exact solution{setting}",
            exact.compute_kappa,
            lambda phi, side: exact.compute_bound(phi, _SIGNS[side], starts.q, starts.R),
        )
    if against == "direct":
        return ReferenceSolution(
            f"direct optimisation{setting}",
            partial(direct_kappa, *arguments),
            partial(direct_bound, *arguments),
        )
    fine = run.solve().at(run.time)
    return ReferenceSolution(
        f"a fine solve, with {plan.limit_description}", fine.kappa, partial(compute_state_bound, fine)
    )


def select_states_below_level(
    level: float, reference: ReferenceSolution, states: SampleStates, pilot: State, max_count: int
) -> tuple[SampleStates, Array]:
    """Return up to `max_count` of `states` where the reference has `κ ≤ level`, and its κ at them."""
    # The reference may be expensive, so the pilot discards the states that are clearly outside.
    is_near = pilot.kappa(states.q, states.R) <= _PILOT_LEVEL_FACTOR * level
    candidates = states.take(is_near).take(slice(max_count))
    kappa = reference.compute_kappa(candidates.q, candidates.R)
    is_inside = kappa <= level
    if is_inside.sum() < min(max_count / 4, _MIN_STATE_COUNT):
        raise SolverError(
            f"only {is_inside.sum()} of {max_count} states are in the set κ ≤ {level:.3g}, which is too thin "
            "to measure errors on. Increase level=…, or use an earlier time or a weaker penalty"
        )
    return candidates.take(is_inside), kappa[is_inside]


def compute_state_bound(state: State, phi: Phi, side: BoundSide) -> float:
    """Compute the lower or the upper expectation of `phi` in a solved state."""
    return state.upper(phi) if side == "upper" else state.lower(phi)


def compute_named_bounds(compute_bound: BoundFunction, phis: Mapping[str, Phi]) -> dict[str, float]:
    """Compute both bounds of each function, under keys such as "call lower"."""
    return {f"{name} {side}": compute_bound(phi, side) for name, phi in phis.items() for side in _SIGNS}
