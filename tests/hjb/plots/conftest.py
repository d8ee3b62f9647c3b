"""Fixtures for the tests of the plots."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

import hjb
from tests.support.cases import MODEL, PATH, PENALTY


@pytest.fixture(autouse=True)
def assert_global_style_unchanged():
    matplotlib.use("agg")
    initial_parameters = dict(matplotlib.rcParams)
    yield
    plt.close("all")
    assert dict(matplotlib.rcParams) == initial_parameters


@pytest.fixture(scope="session")
def result():
    return hjb.solve(MODEL, PENALTY, PATH)
