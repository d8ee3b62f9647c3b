"""The records that the members of a `Price` return."""

from typing import TYPE_CHECKING, NamedTuple

from hjb.typing import Array

if TYPE_CHECKING:
    from pandas import DataFrame


class DualBound(NamedTuple):
    """The result of `Price.replayed`: a Monte Carlo estimate of a bound on the price.

    Attributes:
        value: The mean payoff, net of the penalty, under the fitted worst case.
        stderr: Its standard error.
    """

    value: float
    stderr: float


class Trajectory(NamedTuple):
    """The result of `Price.along`: the solution of the BSDE along one observed path.

    Attributes:
        times: The times of the BSDE that the path covers. Every other array has one entry for each.
        value: The recursive expectation ξ.
        z: Its sensitivity Z to the innovation.
        drift: The worst-case drift of the innovation.
        stop: Whether to take the payoff. It is true at the horizon.
    """

    times: Array
    value: Array
    z: Array
    drift: Array
    stop: Array

    def to_frame(self) -> DataFrame:
        """Convert the trajectory to a table.

        Returns:
            One row for each time, with the columns `time`, `value`, `z`, `drift` and `stop`.
        """
        from pandas import DataFrame

        return DataFrame(self._asdict()).rename(columns={"times": "time"})
