"""Moments that are accumulated over batches."""

import numpy as np
import pytest

from bsde.scheme.running_sums import SampleMoments, YTerms


def test_moments_of_batches_equal_those_of_all_samples():
    samples = np.random.default_rng(0).standard_normal((50, 1, 3))
    moments = SampleMoments.from_samples(samples[:20]) + SampleMoments.from_samples(samples[20:])
    weights = np.array([1, -2, 0.5])
    expected_stderr = np.std(samples @ weights, ddof=1) / np.sqrt(50)
    assert moments.mean == pytest.approx(samples.mean(axis=0))
    assert moments.covariance[0] == pytest.approx(np.cov(samples[:, 0].T) / 50)
    assert moments.compute_stderr(weights[None]) == pytest.approx([expected_stderr])


def test_y_terms_are_views_that_round_trip():
    array = np.arange(10.0).reshape(2, 5)
    terms = YTerms.from_array(array)
    assert terms.remainder.tolist() == [1, 6]
    assert terms.pair_differences.tolist() == [[3, 4], [8, 9]]
    assert np.array_equal(terms.to_array(), array)
    assert all(np.shares_memory(term, array) for term in terms)
