"""One-sided differences along one axis of a flattened grid. This is where the order selects a stencil."""

from hjb.numerics.jit import helper, inlined, single
from hjb.pde.schemes import Order
from hjb.typing import Array

# WENO's ε: a smoothness indicator below this counts as zero. It presumes values of order one.
WENO_EPSILON = 1e-7


@inlined
def compute_weno_slopes(d0: float, d1: float, d2: float, d3: float, d4: float) -> tuple[float, float]:
    """Compute fifth-order WENO-Z slopes from five successive first differences.

    Returns the forward slope at the cell where `d2` starts, and the backward slope at the cell where it
    ends. These two share one stencil, and so one set of smoothness indicators.
    """
    half = single(0.5)
    three = single(3)

    # The second and third differences.
    second0 = d1 - d0
    second1 = d2 - d1
    second2 = d3 - d2
    second3 = d4 - d3
    third0 = second1 - second0
    third1 = second2 - second1
    third2 = second3 - second2

    # Jiang and Shu's smoothness indicators of the three substencils, multiplied by 4.
    curvature0 = three * second1 - second0
    curvature1 = second1 + second2
    curvature2 = three * second2 - second3
    beta0 = single(13 / 3) * third0 * third0 + (curvature0 * curvature0 + single(WENO_EPSILON))
    beta1 = single(13 / 3) * third1 * third1 + (curvature1 * curvature1 + single(WENO_EPSILON))
    beta2 = single(13 / 3) * third2 * third2 + (curvature2 * curvature2 + single(WENO_EPSILON))

    # The WENO-Z weights 1 + τ / β, multiplied by their common denominator to avoid three divisions.
    tau = abs(beta0 - beta2)
    denominator = beta0 * beta1 * beta2
    weight0 = tau * (beta1 * beta2) + denominator
    weight1 = tau * (beta0 * beta2) + denominator
    weight2 = tau * (beta0 * beta1) + denominator

    # Each outer third-order candidate is the central one, corrected by a fourth difference.
    correction0 = weight0 * (third0 - third1)
    correction2 = weight2 * (third1 - third2)
    forward_weight = single(6) * weight1 + (three * weight0 + weight2)
    backward_weight = single(6) * weight1 + (three * weight2 + weight0)
    forward = (single(1.5) * correction0 + correction2) / forward_weight + (half * second2 + second1)
    backward = (single(1.5) * correction2 + correction0) / backward_weight + (half * second1 + second2)
    return d2 - forward / three, d2 + backward / three


@helper
def compute_one_sided_differences(
    flat: Array, start: int, stop: int, stride: int, order: int, backward: Array, forward: Array
) -> None:
    """Set `backward[i]` and `forward[i]`, for `start ≤ i < stop`, to the differences of `flat` per cell.

    Neighbours along the axis are `stride` apart. The ghost cells of `flat` must be filled.
    """
    # One iteration handles the interval between two cells. It writes the forward difference of the
    # first and the backward difference of the second. Offset views keep the loops vectorisable.
    first = start - stride
    here = flat[first:]
    ahead1 = flat[start:]
    forward = forward[first:]
    backward = backward[start:]
    if order == Order.FIRST:
        for i in range(stop - first):
            forward[i] = backward[i] = ahead1[i] - here[i]
        return
    behind2 = flat[first - 2 * stride :]
    behind1 = flat[first - stride :]
    ahead2 = flat[start + stride :]
    ahead3 = flat[start + 2 * stride :]
    for i in range(stop - first):
        forward[i], backward[i] = compute_weno_slopes(
            behind1[i] - behind2[i],
            here[i] - behind1[i],
            ahead1[i] - here[i],
            ahead2[i] - ahead1[i],
            ahead3[i] - ahead2[i],
        )
