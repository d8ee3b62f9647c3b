"""The errors of the moving grid, and their messages."""

from hjb.errors import SolverError
from hjb.pde.status import IntegrationStatus, SublevelSetLostError


class MarginError(SolverError):
    """With learning, a state that cost more than the cutoff plus its margin has returned below the cutoff."""


def create_integration_error(
    status: int, time: float, cutoff: float, cell_count: int, *, is_cost_tabulated: bool
) -> SolverError:
    """Return the error for an integration that stopped at `time` with the `IntegrationStatus` value `status`.

    The status of an integration that has exceeded its step budget is still `RUNNING`.
    """
    advice = "Raise the penalty's weights, lower k or the cutoff"
    if status == IntegrationStatus.SET_LOST:
        return SublevelSetLostError(
            f"{cell_count} × {cell_count} cells lost the set κ ≤ {cutoff:g} at t = {time:g}. "
            f"{advice}, or use a finer grid or method='direct'"
        )
    advice += ", or use method='direct'"
    if is_cost_tabulated:
        advice += ". A γ that grows only linearly needs bounds"
    if status == IntegrationStatus.UNBOUNDED:
        reason = "exceeds the range of the grid's coordinates"
    else:
        reason = "is too wide or too fast to follow"
    return SolverError(f"the set κ ≤ {cutoff:g} {reason} at t = {time:g}. {advice}")
