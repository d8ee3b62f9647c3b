"""The retry policy, with the fit replaced by a function that fails."""

import pytest

import bsde
import hjb
from hjb.pde.status import SublevelSetLostError
from hjb.recursive import solver
from tests.support.cases import MODEL, PENALTY


def record_failing_fits(monkeypatch, error):
    """Make every fit raise `error`, and return the list that receives each attempt's simulator."""
    simulators = []

    def fail_fit(simulator, *arguments, **settings):
        simulators.append(simulator)
        raise error

    monkeypatch.setattr(solver, "fit_bsde", fail_fit)
    return simulators


@pytest.mark.parametrize(("steps", "expected_factors"), [(None, [1, 2, 4]), (4, [1])])
def test_divergence_doubles_only_default_steps(monkeypatch, steps, expected_factors):
    simulators = record_failing_fits(monkeypatch, bsde.ConvergenceError("injected failure"))
    with pytest.raises(hjb.SolverError, match=r"does not converge .*injected failure"):
        hjb.recursive_expectation(MODEL, PENALTY, horizon=0.2, steps=steps, method="quadratic")
    assert [simulator.step_count / simulators[0].step_count for simulator in simulators] == expected_factors


@pytest.mark.parametrize(("grid", "expected_factors"), [(None, [1, 2, 4]), (16, [1])])
def test_lost_sublevel_set_doubles_only_default_cells(monkeypatch, grid, expected_factors):
    simulators = record_failing_fits(monkeypatch, SublevelSetLostError("injected failure"))
    with pytest.raises(SublevelSetLostError, match="injected failure"):
        hjb.recursive_expectation(MODEL, PENALTY, horizon=0.05, steps=2, grid=grid)
    assert [simulator.cell_count / simulators[0].cell_count for simulator in simulators] == expected_factors
