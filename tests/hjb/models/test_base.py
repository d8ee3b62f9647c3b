"""The public functions dispatch through the model's methods."""

import math

import numpy as np
import pytest

import hjb
from hjb.models.base import SignalModel

SAMPLES = hjb.Samples([0, 1], [1, 2], 1)


class ZeroSignal(SignalModel):
    """A model family that the package does not know."""

    data_types = (hjb.Samples,)

    def run_filter(self, data, times, until=math.inf):
        return hjb.Filtered(times, np.zeros(len(times)), np.zeros(len(times)))

    def simulate_series(self, times, rng, noise_variance):
        return np.zeros(len(times)), hjb.Samples(times, rng.standard_normal(len(times)), noise_variance)


def test_simulate_supports_new_model_family():
    frame = hjb.simulate(ZeroSignal(), [0, 1, 2], noise_variance=1, seed=5).to_frame()
    assert frame["signal"].tolist() == [0, 0, 0]
    np.testing.assert_array_equal(frame["observed"], np.random.default_rng(5).standard_normal(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hjb.kalman_filter(hjb.VectorModel(), SAMPLES), "hjb.VectorSamples or hjb.VectorPath"),
        (lambda: hjb.kalman_filter(hjb.Model(), hjb.Events([], 0, 1)), "hjb.Samples or hjb.ObservedPath"),
        (lambda: hjb.kalman_filter(hjb.Chain(1, [0, 1]), SAMPLES), "hjb.VectorModel, not Chain"),
        (lambda: hjb.wonham_filter(hjb.Model(), SAMPLES), "hjb.Chain, not Model"),
    ],
)
def test_mismatched_model_and_data_are_rejected(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_vector_model_projects_onto_view():
    model = hjb.VectorModel(alpha=-np.eye(2), view=[1, 2])
    mean, variance = model.project_to_signal(np.array([[3, 4]]), np.array([[[2, 1], [1, 5]]]))
    assert mean.tolist() == [11]
    assert variance.tolist() == [2 + 4 * 1 + 4 * 5]
