"""The public entry point of the classical Kalman–Bucy filter."""

from numpy.typing import ArrayLike

from hjb.data.base import Observations
from hjb.data.times import resolve_output_times
from hjb.filtering.kalman import Filtered
from hjb.models.base import GaussianModel
from hjb.validation import validate_instance


def kalman_filter(model: GaussianModel, data: Observations, times: ArrayLike | None = None) -> Filtered:
    """Run the classical Kalman–Bucy filter, which takes the model as exact.

    On a path with noise variance `H` it solves `dq = α (q − level) dt + (c R/H) (dY − c q dt)` and
    `R' = β + 2 α R − c² R²/H`. Between samples the terms in `c` are absent, and the result at the time of a
    sample includes that sample.

    Args:
        model: A `Model` or a `VectorModel`.
        data: `Samples` or an `ObservedPath`; for a `VectorModel`, `VectorSamples` or a `VectorPath`.
        times: Strictly increasing output times or dates within the data. By default, the data's own.

    Returns:
        The mean and the variance at each time. For a `VectorModel` they are a vector and a covariance matrix.

    Raises:
        ValueError: If the data do not suit the model, or a time is outside the data.
        SolverError: If the filter's variance overflows or underflows.
    """
    validate_instance("model", model, GaussianModel, "an hjb.Model or an hjb.VectorModel")
    model.validate_data(data)
    return model.run_filter(data, resolve_output_times(data, times))
