"""Decoupled forward-backward SDEs in 1 to 10,000 dimensions, by a θ-scheme with boosted trees.

State a `Problem` and pass it to `solve`, which returns a `Solution`. Array shapes throughout the package use
these symbols: M paths, N time steps, d coordinates of X, k Brownian motions and m components of Y.

The public names are imported on first use, so that a module of `bsde._support` loads only its own
dependencies, and not the solver.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bsde._exports import *  # noqa: F403
else:  # hidden from type checkers, so that they still report a misspelt name

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            exports = import_module("bsde._exports")
            if name == "__all__" or name in exports.__all__:
                globals()[name] = getattr(exports, name)
                return globals()[name]
        raise AttributeError(f"module 'bsde' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *import_module("bsde._exports").__all__})
