"""Parameter sweeps: a grid of cases, run on any executor and collected in one table."""

from hjb.sweeps.cases import Case
from hjb.sweeps.runner import sweep

__all__ = ["Case", "sweep"]
