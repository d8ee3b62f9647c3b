"""The exceptions of the package."""


class ConvergenceError(RuntimeError):
    """The solver could not reach the tolerance, or a result whose error it can estimate.

    The message names the cause and the arguments to change.
    """


class UnstableSchemeError(ConvergenceError):
    """The scheme is unstable on this time grid. A finer grid may succeed."""


class InaccurateFitError(ConvergenceError):
    """The squared regression error is too large for the error estimate to hold."""


class CallbackError(ValueError):
    """One of the problem's functions returned the wrong shape, or values that are not finite."""
