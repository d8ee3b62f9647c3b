"""Figures for print. Each function draws on the given axes, returns them, and changes no global style."""

from hjb.plots.backward import plot_learning_curves, plot_solution, plot_trajectories
from hjb.plots.bands import plot_bands, plot_regimes
from hjb.plots.convergence import plot_convergence
from hjb.plots.evolution import animate_kappa, plot_evolution
from hjb.plots.kappa import plot_cells, plot_kappa, plot_kappa_surface
from hjb.plots.profiles import plot_driver, plot_profile
from hjb.plots.saving import save_figure
from hjb.plots.style import new_axes
from hjb.plots.worst_case import plot_worst_case

__all__ = [
    "animate_kappa",
    "new_axes",
    "plot_bands",
    "plot_cells",
    "plot_convergence",
    "plot_driver",
    "plot_evolution",
    "plot_kappa",
    "plot_kappa_surface",
    "plot_learning_curves",
    "plot_profile",
    "plot_regimes",
    "plot_solution",
    "plot_trajectories",
    "plot_worst_case",
    "save_figure",
]
