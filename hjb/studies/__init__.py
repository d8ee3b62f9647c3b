"""Convergence studies. pandas and matplotlib load only when a table or a plot is asked for."""

from hjb.studies.bsde_convergence import converge_bsde
from hjb.studies.kappa_convergence import converge
from hjb.studies.study import Study

__all__ = ["Study", "converge", "converge_bsde"]
