"""Apply the observations that add a cost to κ as well as move it: with learning, or with an uncertain `c`."""

import math

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.filtering.riccati import DiscretizedModel, Gaussian, predict_at_node
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    CoordinateMap,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.remapping import compute_measurement_update, remap_values
from hjb.solvers.moving_grid.measurement.inverse_update import ScaledObservation
from hjb.solvers.moving_grid.measurement.learning import add_observation_cost
from hjb.solvers.moving_grid.measurement.uncertain_coefficient import update_with_uncertain_coefficient
from hjb.typing import Array


class PenalizedMeasurementUpdate:
    """The measurement updates of the samples in `data` up to the time `until`, in units of `cost_scale`."""

    def __init__(
        self,
        model: Model,
        penalty: Penalty,
        data: ScalarObservations,
        discretized_model: DiscretizedModel,
        until: float,
        cost_scale: float,
    ) -> None:
        time_nodes = discretized_model.time_nodes
        noise_variance = data.known_noise_variance
        self._nodes, observations = data.align_samples(time_nodes, until)
        # In units of the noise's standard deviation.
        self._observations = observations / math.sqrt(noise_variance)
        self._coefficients = model.sample_coefficient("c", time_nodes[self._nodes]) / math.sqrt(
            noise_variance
        )
        self._coefficient_weight = penalty.c_weight * noise_variance / cost_scale
        self._has_likelihood = bool(penalty.learning)
        self._model = model
        self._discretized_model = discretized_model
        self._cost_scale = cost_scale
        self._zero_information = np.zeros(len(time_nodes))

    def remove_observations(self, discretized_model: DiscretizedModel) -> DiscretizedModel:
        """Return `discretized_model` for an integrator that leaves the measurement updates to this object."""
        return discretized_model._replace(observation_information=self._zero_information)

    def find_next_node(self, node: int) -> int:
        """Return the first node after `node` that has an observation, or the number of nodes if none has."""
        index = int(self._nodes.searchsorted(node, side="right"))
        if index == len(self._nodes):
            return len(self._discretized_model.time_nodes)
        return int(self._nodes[index])

    def apply_update(
        self, values: Array, coordinate_map: CoordinateMap, node: int, order: int
    ) -> tuple[CoordinateMap, float]:
        """Apply the observation at `node` to `values`, in place.

        Returns their new coordinate map, and the smallest new value among the states that were outside the
        set. That value is NaN if the set is lost.
        """
        if node == 0:
            prediction = self._model.centered_prior
        else:
            prediction = Gaussian(*predict_at_node(self._discretized_model, node))
        deviation = math.sqrt(prediction.variance)
        mean = prediction.mean + self._model.level
        index = self._nodes.searchsorted(node)
        coefficient = float(self._coefficients[index] * deviation)
        innovation = float(self._observations[index] - self._coefficients[index] * mean)

        if math.isinf(self._coefficient_weight):  # `c` is known
            min_outside_value = add_observation_cost(
                values, coordinate_map, coefficient, innovation, self._cost_scale, order
            )
            update = compute_measurement_update(self._discretized_model, node, prediction)
            new_map = remap_values(values.copy(), coordinate_map, update, order, self._has_likelihood, values)
            return new_map, min_outside_value

        observation = ScaledObservation(
            coefficient,
            innovation,
            reference_mean=mean / deviation,
            weight=self._coefficient_weight / prediction.variance,
            likelihood_weight=1 / self._cost_scale if self._has_likelihood else 0.0,
        )
        stored_map = np.empty(COORDINATE_MAP_SIZE)
        store_coordinate_map(coordinate_map, stored_map)
        min_outside_value = update_with_uncertain_coefficient(
            values.copy(), stored_map, observation, order, values
        )
        return load_coordinate_map(stored_map), min_outside_value
