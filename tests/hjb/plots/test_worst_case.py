"""The plot of a worst case."""

import numpy as np

from hjb import plots
from tests.support.cases import MODEL


def test_worst_case_is_drawn_as_step_functions(result):
    worst = result.at(1.0).worst_case()
    alpha, beta = plots.plot_worst_case(worst, MODEL)
    np.testing.assert_array_equal(
        [alpha.lines[0].get_ydata(), beta.lines[0].get_ydata()], [worst.alpha, worst.beta]
    )
    assert set(alpha.lines[1].get_ydata()) == {MODEL.alpha}
