"""Evaluate and validate a running cost γ that the user gave as a function."""

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, compute_forgetting_rate
from hjb.models.costs import CallableCost
from hjb.models.scalar import Model
from hjb.typing import Array
from hjb.validation import find_first_index

# Directions in the plane of the offsets `(a − α, b − β)`.
AXIS_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], float)
_DIRECTIONS = np.concatenate([AXIS_DIRECTIONS, [(1, 1), (1, -1), (-1, 1), (-1, -1)]])
_BRACKETING_DISTANCES = 2.0 ** np.arange(-100, 100)
_SCAN_COUNT = 4  # in `find_max_offset`: each scan subdivides the bracket that the previous one found
_SCAN_POINT_COUNT = 200
_MIN_RELATIVE_OFFSET = 1e-11  # a smaller one is lost to rounding, so the parameter is known
# As multiples of `RunningCostSampler.typical_cost`:
_ZERO_TOLERANCE = 1e-9
_MAX_PROBE_COST = 1e6


class RunningCostSampler:
    """A user's γ, divided by `cost_scale`, as a function of the offsets `a − α` and `b − β`.

    Attributes:
        typical_cost: The cost per unit time that accumulates to 1 within the filter's memory time.
    """

    def __init__(
        self, cost: CallableCost, model: Model, discretized_model: DiscretizedModel, cost_scale: float
    ) -> None:
        self._cost = cost
        self._model = model
        self._cost_scale = cost_scale
        self.typical_cost = compute_forgetting_rate(discretized_model)

        start_time = float(discretized_model.time_nodes[0])
        a_above, a_below, b_above, b_below = (
            self.find_max_offset(start_time, direction, self.typical_cost) / 2
            for direction in AXIS_DIRECTIONS
        )
        ring = _DIRECTIONS * np.where(_DIRECTIONS > 0, (a_above, b_above), (a_below, b_below))
        # The zero offset, and two rings around it.
        self._probe_a_offsets, self._probe_b_offsets = np.concatenate([np.zeros((1, 2)), ring, 4 * ring]).T

    def evaluate(self, time: float, a_offsets: Array, b_offsets: Array) -> Array:
        """Return the cost of arrays of offsets. It is infinite where `b < 0`."""
        a = self._sample_coefficient("alpha", time) + a_offsets
        unclipped_b = self._sample_coefficient("beta", time) + b_offsets
        b = np.maximum(unclipped_b, 0)
        with np.errstate(all="ignore"):
            costs = self._cost.evaluate(time, a, b) / self._cost_scale
        index = find_first_index(~(costs >= -_ZERO_TOLERANCE * self.typical_cost) & (b > 0))
        if index is not None:
            cost = costs.flat[index] * self._cost_scale
            raise ValueError(
                f"γ({time:g}, {a.flat[index]:g}, {b.flat[index]:g}) is {cost:g}, "
                "but a cost must be zero or more"
            )
        # At b = 0, a likelihood such as β/b + log b evaluates to NaN where its limit is infinite.
        return np.where(np.isnan(costs) | (unclipped_b < 0), np.inf, np.maximum(costs, 0))

    def evaluate_probes(self, times: Array) -> Array:
        """Return the cost of a few fixed offsets, by time and offset, to detect its changes in time."""
        rows = [self.evaluate(time, self._probe_a_offsets, self._probe_b_offsets) for time in times.tolist()]
        costs = np.array(rows).reshape(len(times), len(self._probe_a_offsets))
        reference_costs = costs[:, 0]
        index = find_first_index(reference_costs > _ZERO_TOLERANCE * self.typical_cost)
        if index is not None:
            raise ValueError(
                f"γ must be zero at the model's own alpha and beta, "
                f"but at t = {times[index]:g} it is {reference_costs[index] * self._cost_scale:g}"
            )
        return np.minimum(costs, _MAX_PROBE_COST * self.typical_cost)

    def find_max_offset(self, time: float, direction: Array, max_cost: float) -> float:
        """Return the largest offset along one of `AXIS_DIRECTIONS` whose cost is at most `max_cost`."""
        a_direction, b_direction = direction
        distances = _BRACKETING_DISTANCES
        for _ in range(_SCAN_COUNT):
            costs = self.evaluate(time, a_direction * distances, b_direction * distances)
            index = find_first_index(costs > max_cost)
            if index is None:
                raise ValueError(
                    f"γ(t, a, b) must grow without bound, but at t = {time:g} it stays small "
                    f"in the direction (a, b) = ({a_direction:g}, {b_direction:g})"
                )
            if index == 0:
                return 0.0
            distances = np.linspace(distances[index - 1], distances[index], _SCAN_POINT_COUNT)
        offset = float(distances[0])
        reference = self._sample_coefficient("alpha" if a_direction else "beta", time)
        return offset if offset > _MIN_RELATIVE_OFFSET * abs(reference) else 0.0

    def _sample_coefficient(self, name: str, time: float) -> float:
        return self._model.sample_coefficient(name, np.array([time]))[0]
