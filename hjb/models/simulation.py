"""The public entry point of simulation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.times import build_time_frame, split_components
from hjb.models.base import SignalModel
from hjb.typing import Array
from hjb.validation import validate_instance, validate_numeric, validate_times

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A simulated signal and its observations.

    Attributes:
        signal: The hidden signal at the times `data.t`. A vector signal has a row for each time.
        data: The observations, of a class that the model can filter.
    """

    signal: Array
    data: Any  # the class depends on the arguments of `simulate`

    def to_frame(self) -> DataFrame:
        """Convert the simulation to a table.

        Returns:
            A row for each time, with the columns `time`, `signal` and `observed`. For vectors the last two
            are numbered from 0, as in `signal_0`.
        """
        signal = split_components("signal", self.signal)
        observed = split_components("observed", self.data.observed_values)
        return build_time_frame({"time": self.data.t, **signal, **observed}, self.data)

    def __repr__(self) -> str:
        return f"Simulation(signal of shape {self.signal.shape}, {self.data!r})"


def simulate(
    model: SignalModel,
    t: ArrayLike,
    *,
    noise_variance: ArrayLike | None = None,
    seed: int | None = None,
    events: bool = False,
) -> Simulation:
    """Simulate a signal and its observations.

    The result has the exact joint distribution at the times `t`, however far apart they are.

    Args:
        model: A `Model`, a `VectorModel` or a `Chain`.
        t: Strictly increasing times.
        noise_variance: If given, the data are samples with this noise variance. Otherwise they are a path
            with unit noise variance.
        seed: The seed of the random number generator.
        events: For a `Chain`, whether the data are the `Events` from the first of `t` to the last, with the
            chain as their intensity.

    Returns:
        The signal and the data. A `VectorModel` gives a `VectorPath` or `VectorSamples`.

    Raises:
        ValueError: If an argument is invalid, the signal overflows, or there are too many steps or jumps.
    """
    validate_instance("model", model, SignalModel, "an hjb.Model, an hjb.VectorModel or an hjb.Chain")
    times = validate_times("t", validate_numeric("t", t))
    rng = np.random.default_rng(validate_numeric("seed", seed))
    if not events:
        return Simulation(*model.simulate_series(times, rng, noise_variance))
    if noise_variance is not None:
        raise ValueError(f"events=True takes no noise_variance, but it is {noise_variance!r}")
    return Simulation(*model.simulate_events(times, rng))
