"""The options that define the numerical method."""

from dataclasses import dataclass, fields
from typing import NamedTuple

from numpy.typing import ArrayLike

from bsde._support.validation import validate_finite_array
from bsde.regression.regressors import Regressor


class Theta(NamedTuple):
    """The weights (θ₁, θ₂, θ₃) of the scheme. Over a step of length h, with primes marking its end:

        Y    = E[Y' + (1 − θ₁) h f'] + θ₁ h f(t, X, Y, Z)
        θ₃ Z = E[(Y' + (1 − θ₂) h f') ΔW] / h − (1 − θ₃) E[Z']

    Attributes:
        f_in_y: θ₁, the implicit weight of the driver in the equation for Y.
        f_in_z: θ₂, the implicit weight of the driver in the equation for Z.
        z: θ₃, the implicit weight of Z in the equation for Z.
    """

    f_in_y: float
    f_in_z: float
    z: float

    @classmethod
    def from_weights(cls, weights: ArrayLike) -> Theta:
        """Validate and convert the argument `theta` of `solve`."""
        array = validate_finite_array("theta", weights)
        if array.shape != (3,) or array.min() < 0 or array.max() > 1 or array[-1] == 0:
            raise ValueError(f"theta must be three numbers in [0, 1], the last above 0, not {weights!r}")
        return cls(*array.tolist())


TRAPEZOID = Theta(0.5, 0.5, 0.5)  # of second order
IMPLICIT = Theta(1.0, 1.0, 1.0)
DAMPED = Theta(0.5, 0.0, 1.0)  # does not use Z', so the noise in Z does not propagate between steps


@dataclass(frozen=True)
class Method:
    """Switches for the parts of the method that extend the algorithm of Teng (2022).

    All are on by default. `PLAIN` has them all off, which leaves the published algorithm.

    Args:
        features: Whether to regress on a few learned functions of X, with Z along their gradients, instead of
            on every coordinate.
        centring: Whether to subtract the fitted mean from a target before multiplying it by ΔW. It has no
            effect with `base_margin`, which always does so.
        base_margin: Whether to fit Y and Z jointly on a smooth basis, and give the regressor only the
            residual.
        truncation: Whether to bound the norm of the fitted Z by an extrapolation of its upper quantiles.
        curvature: Whether to add control variates for the noise that is not linear in ΔW. It needs
            `base_margin`.
        steering: Whether to use importance sampling, for a driver that depends strongly on Z and for a rare
            payoff.
        correction: Whether to correct Y₀ and Z₀ on out-of-sample paths. Without it there are no error
            estimates.
    """

    features: bool = True
    centring: bool = True
    base_margin: bool = True
    truncation: bool = True
    curvature: bool = True
    steering: bool = True
    correction: bool = True


PLAIN = Method(**{field.name: False for field in fields(Method)})
"""The `Method` with every part off: the algorithm of Teng (2022), which has no error estimate."""


@dataclass(frozen=True)
class SchemeSettings:
    """A method, its regressor, and the caller's θ if one was given."""

    method: Method
    regressor: Regressor | None
    theta: Theta | None

    @property
    def sweep_theta(self) -> Theta:
        """The weights with which the backward sweep is fitted."""
        return self.theta or DAMPED

    @property
    def correction_theta(self) -> Theta:
        """The weights of the scheme whose solution the correction estimates."""
        return self.theta or TRAPEZOID

    @property
    def is_extrapolated(self) -> bool:
        """Whether the estimated biases are subtracted. A caller who gives θ gets that scheme's own result."""
        return self.theta is None
