"""The scalar model's validation and its coefficients."""

import math

import numpy as np
import pytest

import hjb


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variance": -1}, "variance must be greater than 0, not -1"),
        ({"alpha": math.nan}, "alpha must be a number, not nan"),
        ({"beta": hjb.Piecewise([0, 1], [1, -2])}, "beta at t = 1 must be at least 0, not -2"),
    ],
)
def test_invalid_model_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        hjb.Model(**arguments)


def test_coefficients_are_classified_and_sampled():
    model = hjb.Model(alpha=math.sin, beta=hjb.Piecewise([0, 2], [1, 3]), c=4)
    times = np.array([1.0, 2.0])
    assert model.time_varying_names == ["alpha", "beta"]
    assert model.function_names == ["alpha"]
    assert model.breakpoints.tolist() == [0, 2]
    np.testing.assert_allclose(model.sample_coefficient("alpha", times), np.sin(times))
    assert model.sample_coefficient("beta", times).tolist() == [1, 3]
    assert model.sample_coefficient("c", times).tolist() == [4, 4]
