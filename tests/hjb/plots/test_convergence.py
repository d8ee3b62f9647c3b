"""The plot of a convergence study."""

import numpy as np
import pytest

from hjb import plots
from hjb.studies.study import Study

STUDY = Study("cells", np.array([8, 16]), {"L1": np.array([0.4, 0.1])}, np.array([1.0, 3.0]), "exact", "")


@pytest.mark.parametrize(
    ("x", "expected_x", "legend"), [("size", [8, 16], "L¹, order 2.00"), ("seconds", [1, 3], "L¹")]
)
def test_errors_are_drawn_against_size_or_run_time(x, expected_x, legend):
    ax = plots.plot_convergence(STUDY, x)
    np.testing.assert_array_equal(ax.lines[0].get_data(), [expected_x, [0.4, 0.1]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [legend]


def test_other_values_are_rejected_as_study():
    with pytest.raises(ValueError, match=r"hjb\.converge"):
        plots.plot_convergence({"sizes": [8, 16]})
