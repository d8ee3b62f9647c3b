"""The exceptions of the package."""


class SolverError(RuntimeError):
    """A computation failed, or could not verify that its result meets the tolerance."""


class CutoffError(SolverError):
    """A supremum depends on values of κ beyond the default cutoff."""


class UnsupportedError(ValueError, NotImplementedError):
    """Two features cannot be used together."""
