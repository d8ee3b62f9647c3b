"""Future observations under the reference model, as a function of the innovation V."""

import math
from typing import NamedTuple

from hjb.filtering.riccati import DiscretizedModel, Gaussian, IntervalCoefficients, propagate_gaussian
from hjb.numerics.jit import kernel
from hjb.typing import Array


class ObservationModel(NamedTuple):
    """The equation dY = c q* dt + √noise_rate dV.

    Attributes:
        c: The coefficient on each interval between time nodes.
        level: The value from which a `DiscretizedModel` measures the mean q*.
        noise_rate: The variance of the noise per unit time.
    """

    c: Array
    level: float
    noise_rate: float


class SimulatedObservations(NamedTuple):
    """The observations on many paths, and the reference filter along them.

    Attributes:
        information_input: The filter's input from Y, as in `DiscretizedModel`, by path and interval.
        mean: The filter's mean, measured from `ObservationModel.level`, by path and time node.
        observed_change: The change in Y since the start, by path and time node.
    """

    information_input: Array
    mean: Array
    observed_change: Array

    def select_paths(self, rows: slice) -> SimulatedObservations:
        """Return a view of some paths."""
        return SimulatedObservations(*(array[rows] for array in self))


@kernel
def simulate_observations(
    model: DiscretizedModel,
    observation_model: ObservationModel,
    start_node: int,
    innovations: Array,
    out: SimulatedObservations,
) -> None:
    """Extend `out` from `start_node`, given the increments `innovations` of V by path and interval.

    Y and the filter's mean depend on each other, so they are solved together, by the trapezoidal rule.
    """
    c, level, noise_rate = observation_model
    information_inputs, means, observed_changes = out
    for offset in range(innovations.shape[1]):
        node = start_node + offset
        duration = model.time_nodes[node + 1] - model.time_nodes[node]
        variance = model.variance[node]
        information = model.information[node]
        # The next mean is mean_factor · mean + input_factor · information_input.
        no_input = IntervalCoefficients(model.alpha[node], model.beta[node], information, 0.0)
        unit_input = IntervalCoefficients(model.alpha[node], model.beta[node], information, 1.0)
        mean_factor = propagate_gaussian(Gaussian(1.0, variance), no_input, duration).mean
        input_factor = propagate_gaussian(Gaussian(0.0, variance), unit_input, duration).mean
        for path in range(len(innovations)):
            mean = means[path, node]
            noise = math.sqrt(noise_rate) * innovations[path, offset]
            explicit_input = information * mean * (1 + mean_factor) / 2 + c[node] * noise / (
                noise_rate * duration
            )
            information_input = explicit_input / (1 - information * input_factor / 2)
            next_mean = mean_factor * mean + input_factor * information_input
            signal = (mean + next_mean) / 2 + level
            information_inputs[path, node] = information_input
            means[path, node + 1] = next_mean
            observed_changes[path, node + 1] = (
                observed_changes[path, node] + c[node] * signal * duration + noise
            )
