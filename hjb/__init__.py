"""Filtering when the model itself is uncertain.

Each public name is imported from its own module on first use, so that `hjb --help` does not load NumPy and
`hjb.Model` does not load the solvers. To export a name, add it to both lists below.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hjb import plots as plots
    from hjb.calibration.external import from_estimates as from_estimates
    from hjb.calibration.external import from_statsmodels as from_statsmodels
    from hjb.calibration.maximum_likelihood import fit as fit
    from hjb.calibration.result import Fit as Fit
    from hjb.data.events import Events as Events
    from hjb.data.observations import ObservedPath as ObservedPath
    from hjb.data.observations import Samples as Samples
    from hjb.data.vector_observations import VectorPath as VectorPath
    from hjb.data.vector_observations import VectorSamples as VectorSamples
    from hjb.errors import CutoffError as CutoffError
    from hjb.errors import SolverError as SolverError
    from hjb.errors import UnsupportedError as UnsupportedError
    from hjb.expectations.payoffs import call as call
    from hjb.expectations.payoffs import exceeds as exceeds
    from hjb.expectations.payoffs import identity as identity
    from hjb.expectations.payoffs import put as put
    from hjb.filtering.kalman import Filtered as Filtered
    from hjb.filtering.wonham import Regimes as Regimes
    from hjb.interface.direct import direct_bound as direct_bound
    from hjb.interface.direct import direct_kappa as direct_kappa
    from hjb.interface.online import Online as Online
    from hjb.interface.results import Band as Band
    from hjb.interface.results import Bands as Bands
    from hjb.interface.results import Result as Result
    from hjb.interface.solve import bands as bands
    from hjb.interface.solve import solve as solve
    from hjb.interface.solve import solve_on_box as solve_on_box
    from hjb.interface.state import State as State
    from hjb.interface.worst_case import WorstCase as WorstCase
    from hjb.io.csv_writer import write_csv as write_csv
    from hjb.io.series.reader import read_series as read_series
    from hjb.models.costs import ConstantCost as ConstantCost
    from hjb.models.costs import QuadraticCost as QuadraticCost
    from hjb.models.kalman import kalman_filter as kalman_filter
    from hjb.models.markov_chain import Chain as Chain
    from hjb.models.markov_chain import OddsPrior as OddsPrior
    from hjb.models.markov_chain import RateCost as RateCost
    from hjb.models.markov_chain import wonham_filter as wonham_filter
    from hjb.models.penalty import Penalty as Penalty
    from hjb.models.priors import QuadraticPrior as QuadraticPrior
    from hjb.models.priors import SamplePrior as SamplePrior
    from hjb.models.scalar import Model as Model
    from hjb.models.scalar import Piecewise as Piecewise
    from hjb.models.simulation import Simulation as Simulation
    from hjb.models.simulation import simulate as simulate
    from hjb.models.vector import VectorModel as VectorModel
    from hjb.pde.axes import Axis as Axis
    from hjb.pde.problem import HamiltonJacobi as HamiltonJacobi
    from hjb.pde.solver import Evolution as Evolution
    from hjb.pde.solver import evolve as evolve
    from hjb.recursive.pricing import Price as Price
    from hjb.recursive.pricing import recursive_expectation as recursive_expectation
    from hjb.serialization.files import load as load
    from hjb.serialization.files import save as save
    from hjb.serialization.files import saved_with as saved_with
    from hjb.solvers.regimes.indicator import regime as regime
    from hjb.studies import Study as Study
    from hjb.studies import converge as converge
    from hjb.studies import converge_bsde as converge_bsde
    from hjb.sweeps import Case as Case
    from hjb.sweeps import sweep as sweep

__version__ = "0.1.0"

_EXPORTS = (
    "hjb.calibration.external.from_estimates",
    "hjb.calibration.external.from_statsmodels",
    "hjb.calibration.result.Fit",
    "hjb.calibration.maximum_likelihood.fit",
    "hjb.data.events.Events",
    "hjb.data.observations.ObservedPath",
    "hjb.data.observations.Samples",
    "hjb.data.vector_observations.VectorPath",
    "hjb.data.vector_observations.VectorSamples",
    "hjb.errors.CutoffError",
    "hjb.errors.SolverError",
    "hjb.errors.UnsupportedError",
    "hjb.expectations.payoffs.call",
    "hjb.expectations.payoffs.exceeds",
    "hjb.expectations.payoffs.identity",
    "hjb.expectations.payoffs.put",
    "hjb.filtering.kalman.Filtered",
    "hjb.filtering.wonham.Regimes",
    "hjb.interface.direct.direct_bound",
    "hjb.interface.direct.direct_kappa",
    "hjb.interface.online.Online",
    "hjb.interface.results.Band",
    "hjb.interface.results.Bands",
    "hjb.interface.results.Result",
    "hjb.interface.solve.bands",
    "hjb.interface.solve.solve",
    "hjb.interface.solve.solve_on_box",
    "hjb.interface.state.State",
    "hjb.interface.worst_case.WorstCase",
    "hjb.io.csv_writer.write_csv",
    "hjb.serialization.files.load",
    "hjb.serialization.files.save",
    "hjb.serialization.files.saved_with",
    "hjb.io.series.reader.read_series",
    "hjb.models.costs.ConstantCost",
    "hjb.models.costs.QuadraticCost",
    "hjb.models.kalman.kalman_filter",
    "hjb.models.markov_chain.Chain",
    "hjb.models.markov_chain.OddsPrior",
    "hjb.models.markov_chain.RateCost",
    "hjb.models.markov_chain.wonham_filter",
    "hjb.models.penalty.Penalty",
    "hjb.models.priors.QuadraticPrior",
    "hjb.models.priors.SamplePrior",
    "hjb.models.scalar.Model",
    "hjb.models.scalar.Piecewise",
    "hjb.models.simulation.Simulation",
    "hjb.models.simulation.simulate",
    "hjb.models.vector.VectorModel",
    "hjb.pde.axes.Axis",
    "hjb.pde.problem.HamiltonJacobi",
    "hjb.pde.solver.Evolution",
    "hjb.pde.solver.evolve",
    "hjb.recursive.pricing.Price",
    "hjb.recursive.pricing.recursive_expectation",
    "hjb.solvers.regimes.indicator.regime",
    "hjb.studies.Study",
    "hjb.studies.converge",
    "hjb.studies.converge_bsde",
    "hjb.sweeps.Case",
    "hjb.sweeps.sweep",
)
_MODULE_NAMES = {name: module_name for module_name, _, name in (path.rpartition(".") for path in _EXPORTS)}
# A `Price` is pickled in its saved form. The module that registers that form lies in a higher layer than
# `Price`, so it is imported along with every name that can produce one.
_PRICE_SOURCES = frozenset({"Price", "load", "recursive_expectation"})
_PICKLING_MODULE_NAME = "hjb.serialization.pickling"

if not TYPE_CHECKING:  # a type checker takes the exports from the imports above
    __all__ = sorted(_MODULE_NAMES)


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("hjb.plots")
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'hjb' has no attribute {name!r}")
    if name in _PRICE_SOURCES:
        import_module(_PICKLING_MODULE_NAME)
    return getattr(import_module(_MODULE_NAMES[name]), name)


def __dir__() -> list[str]:
    return [*_MODULE_NAMES, "plots", "__version__"]
