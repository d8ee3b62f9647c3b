"""Approximate any vectorised φ by a piecewise polynomial whose breakpoints include its kinks and jumps.

The range is divided into panels, which are bisected until a polynomial of degree 8 fits φ on each. Then runs
of neighbouring panels that one polynomial fits are merged into pieces, so that an expectation is cheap.
"""

from typing import NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial, compute_gaussian_expectations
from hjb.expectations.payoffs import Payoff, Phi
from hjb.typing import Array

_DEGREE = 8
# Chebyshev points on [−1, 1]. Those of even index determine the polynomial, and the others test it.
_NODES = -np.cos(np.linspace(0, np.pi, 2 * _DEGREE + 1))
_VALUES_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES[::2], increasing=True)).T
_VALUES_TO_ALL_NODES = _VALUES_TO_COEFFICIENTS @ np.vander(_NODES, _DEGREE + 1, increasing=True).T

_RELATIVE_TOLERANCE = 1e-8  # of the range of φ over an initial panel
_MAX_BISECTION_COUNT = 36
_MAX_PANEL_COUNT = 200_000
_MAX_INITIAL_PANEL_COUNT = 4096  # for each power of two among the standard deviations
_NOISY_PANEL_COUNT = 32  # more unresolved parts of one initial panel than this indicate rounding noise
_TAIL_SIGMAS = (8.0, 12.0, 18.0, 27.0)
_TAIL_TOLERANCE = 1e-9  # of the integrand's maximum
_SPIKE_PROBE_COUNT = 2**15
_MIN_SPIKE_HEIGHT = 1e-5  # of the size of φ nearby: above the rounding of single precision


class GaussianExtents(NamedTuple):
    """The ranges of the mean and standard deviation over a set of Gaussians, at each time."""

    min_mean: Array
    max_mean: Array
    min_deviation: Array
    max_deviation: Array


class _Panels(NamedTuple):
    """Samples of φ, with a row for each panel, and the absolute error allowed on each panel."""

    x: Array
    values: Array
    tolerances: Array


def fit_piecewise_polynomial(phi: Phi, extents: GaussianExtents, squared: bool) -> PiecewisePolynomial:
    """Return an approximation of φ that has the same expectation under each Gaussian within `extents`.

    If `squared`, the expectation of φ² agrees too. Raises `ValueError` if φ cannot be integrated.
    """
    if isinstance(phi, Payoff):
        return phi.to_piecewise_polynomial(float(extents.max_deviation.max()))
    if not callable(phi):
        raise ValueError(f"phi must be a function of an array, not {phi!r}")
    tail_sigmas = _select_tail_sigmas(phi, extents, power=2 if squared else 1)
    initial_breakpoints = _build_initial_breakpoints(extents, tail_sigmas)
    panels = _bisect_panels(phi, initial_breakpoints)
    spikes = _find_spikes(phi, panels)
    if len(spikes):
        panels = _bisect_panels(phi, np.union1d(initial_breakpoints, spikes))
    return _merge_panels(phi, panels, tail_sigmas)


def compute_phi_expectations(phi: Phi, mean: Array, variance: Array) -> Array:
    """Return `E φ` under each `N(mean[i], variance[i])`."""
    deviation = np.sqrt(variance)
    extents = GaussianExtents(mean, mean, deviation, deviation)
    return compute_gaussian_expectations(
        fit_piecewise_polynomial(phi, extents, squared=False), mean, variance
    )


def _evaluate_phi(phi: Phi, x: Array) -> Array:
    """Return `phi(x)` as finite floats in the shape of `x`, or raise `ValueError`."""
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(phi(x.flatten()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"phi failed on an array ({error}): write it with NumPy functions") from error
    if values.shape not in ((), (x.size,)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"phi must return one real number for each x, but returned {values.dtype} "
            f"of shape {values.shape} for shape {(x.size,)}"
        )
    values = np.broadcast_to(values, x.size)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        index = np.argmin(is_finite)
        raise ValueError(
            f"phi({x.flat[index]:g}) is {values[index]}, but the signal is Gaussian and can take that value: "
            "define phi on the whole real line"
        )
    return values.astype(float).reshape(x.shape)


def _select_tail_sigmas(phi: Phi, extents: GaussianExtents, power: int) -> float:
    """Return the standard deviations beyond which the tails add nothing to `E φ^power`."""
    extreme = np.unique(
        [extents.min_mean.argmin(), extents.max_mean.argmax(), extents.max_deviation.argmax()]
    )
    means = np.append(extents.min_mean[extreme], extents.max_mean[extreme])
    deviations = np.tile(extents.max_deviation[extreme], 2)
    for tail_sigmas in _TAIL_SIGMAS:
        z = np.linspace(-tail_sigmas, tail_sigmas, 129)
        # The `power`th root of the integrand, which cannot overflow.
        integrand = np.abs(_evaluate_phi(phi, means[:, None] + deviations[:, None] * z))
        integrand *= np.exp(-z * z / 2 / power)
        if integrand[:, [0, -1]].max() <= _TAIL_TOLERANCE ** (1 / power) * integrand.max():
            return tail_sigmas
    raise ValueError("phi grows too fast to have an expectation under the signal's Gaussian distributions")


def _build_initial_breakpoints(extents: GaussianExtents, tail_sigmas: float) -> Array:
    """Cover the support of each Gaussian with panels whose width is a power of two below its deviation."""
    breakpoints = []
    for deviations in (extents.min_deviation, extents.max_deviation):
        lower_ends = extents.min_mean - tail_sigmas * deviations
        upper_ends = extents.max_mean + tail_sigmas * deviations
        octaves = np.floor(np.log2(deviations / 2))
        for octave in np.unique(octaves):
            lower = lower_ends[octaves == octave].min()
            upper = upper_ends[octaves == octave].max()
            width = 2.0 ** max(octave, np.ceil(np.log2((upper - lower) / _MAX_INITIAL_PANEL_COUNT)))
            breakpoints.append(np.arange(np.floor(lower / width), np.ceil(upper / width) + 1) * width)
    return np.unique(np.concatenate(breakpoints))


def _compute_nodes(starts: Array, ends: Array) -> Array:
    """Return a row of Chebyshev points for each panel."""
    x = starts[:, None] + (ends - starts)[:, None] * (_NODES + 1) / 2
    x[:, -1] = ends
    return x


def _compute_tolerances(x: Array, values: Array) -> Array:
    """Return the error allowed on each initial panel, including that from rounding `x` and `values`."""
    x_rounding = np.abs(x).max(axis=1) / (x[:, -1] - x[:, 0]) * 1e-14
    value_rounding = 1e-13 * np.abs(values).max(axis=1)
    return (_RELATIVE_TOLERANCE + x_rounding) * np.ptp(values, axis=1) + value_rounding + 1e-300


def _bisect_panels(phi: Phi, breakpoints: Array) -> _Panels:
    """Bisect panels until a polynomial fits φ on each, which isolates every kink and jump."""
    starts = breakpoints[:-1]
    ends = breakpoints[1:]
    ancestors = np.arange(len(starts))  # the initial panel that each panel is part of
    accepted = []
    for bisection_count in range(_MAX_BISECTION_COUNT + 1):
        x = _compute_nodes(starts, ends)
        values = _evaluate_phi(phi, x)
        if bisection_count == 0:
            tolerances = _compute_tolerances(x, values)
            max_noise = 3e-7 * np.quantile(np.abs(values).max(axis=1), 0.95)
        # A kink splits one panel at a time. Splitting everywhere means rounding noise, as in 1 − tanh.
        is_noisy = np.bincount(ancestors)[ancestors] > _NOISY_PANEL_COUNT
        relaxed_tolerances = np.minimum(1e4 * tolerances + 1e-9 * max_noise, max_noise)
        tolerances = np.where(is_noisy, np.maximum(tolerances, relaxed_tolerances), tolerances)

        errors = np.abs(values[:, ::2] @ _VALUES_TO_ALL_NODES - values).max(axis=1)
        is_divisible = (ends - starts > 64 * np.spacing(np.abs(ends))) & (
            bisection_count < _MAX_BISECTION_COUNT
        )
        is_split = (errors > tolerances) & is_divisible
        accepted.append((x[~is_split], values[~is_split], tolerances[~is_split]))
        if not is_split.any():
            break
        if is_split.sum() > _MAX_PANEL_COUNT:
            raise ValueError(f"phi is too rough to integrate near x = {starts[is_split][0]:g}: smooth it")
        midpoints = (starts + ends)[is_split] / 2
        starts = np.append(starts[is_split], midpoints)
        ends = np.append(midpoints, ends[is_split])
        tolerances = np.tile(tolerances[is_split], 2)
        ancestors = np.tile(ancestors[is_split], 2)
    x, values, tolerances = (np.concatenate(parts) for parts in zip(*accepted, strict=True))
    order = np.argsort(x[:, 0])
    return _Panels(x[order], values[order], tolerances[order])


def _find_spikes(phi: Phi, panels: _Panels) -> Array:
    """Probe φ between the nodes of `panels`, and return the points at which their polynomials miss it."""
    x = np.linspace(panels.x[0, 0], panels.x[-1, -1], _SPIKE_PROBE_COUNT + 1)[:-1]
    counts = np.diff(x.searchsorted(panels.x[:, 0]), append=len(x))
    starts = np.repeat(panels.x[:, 0], counts)
    widths = np.repeat(np.ptp(panels.x, axis=1), counts)
    positions = 2 * (x - starts) / widths - 1
    predicted = np.zeros(len(x))
    for coefficients in (panels.values[:, ::2] @ _VALUES_TO_COEFFICIENTS).T[::-1]:
        predicted *= positions
        predicted += np.repeat(coefficients, counts)
    thresholds = 100 * panels.tolerances + _MIN_SPIKE_HEIGHT * np.abs(panels.values).max(axis=1)
    return x[np.abs(_evaluate_phi(phi, x) - predicted) > np.repeat(thresholds, counts)]


def _merge_panels(phi: Phi, panels: _Panels, tail_sigmas: float) -> PiecewisePolynomial:
    """Make one piece of each run of panels that a single polynomial fits."""
    ends = [panels.x[0, 0]]
    coefficients = []
    is_linear = []
    start = 0
    while start < len(panels.x):
        stop = _find_run_stop(phi, panels, start)
        first_value = panels.values[start, 0]
        last_value = panels.values[stop - 1, -1]
        line = np.array([(last_value + first_value) / 2, (last_value - first_value) / 2])
        is_linear.append(_is_within_tolerance(line, panels, start, stop))
        if is_linear[-1]:
            coefficients.append(np.pad(line, (0, _DEGREE - 1)))
        else:
            coefficients.append(_interpolate_run(phi, panels, start, stop))
        ends.append(panels.x[stop - 1, -1])
        start = stop
    breakpoints = np.array(ends)
    return PiecewisePolynomial(
        breakpoints=breakpoints,
        centers=(breakpoints[1:] + breakpoints[:-1]) / 2,
        scales=np.diff(breakpoints) / 2,
        coefficients=np.array(coefficients),
        is_linear=np.array(is_linear),
        tail_sigmas=tail_sigmas,
    )


def _interpolate_run(phi: Phi, panels: _Panels, start: int, stop: int) -> Array:
    """Return the coefficients of the polynomial that interpolates φ over the panels `start:stop`."""
    values = _evaluate_phi(phi, _compute_nodes(panels.x[start, :1], panels.x[stop - 1, -1:])[0, ::2])
    center_value = values[_DEGREE // 2]  # subtracted, so that a large constant adds no rounding error
    coefficients = (values - center_value) @ _VALUES_TO_COEFFICIENTS
    coefficients[0] += center_value
    return coefficients


def _is_within_tolerance(coefficients: Array, panels: _Panels, start: int, stop: int) -> bool:
    """Return whether a polynomial over the panels `start:stop` matches all of their samples."""
    x = panels.x[start:stop]
    positions = (2 * x - x[0, 0] - x[-1, -1]) / (x[-1, -1] - x[0, 0])
    errors = np.abs(np.polynomial.polynomial.polyval(positions, coefficients) - panels.values[start:stop])
    return bool((errors <= panels.tolerances[start:stop, None]).all())


def _find_run_stop(phi: Phi, panels: _Panels, start: int) -> int:
    """Return the end of the longest run of panels from `start` that one polynomial fits.

    This is an exponential search: the stride doubles until a fit fails, and then halves.
    """
    stop = start + 1
    stride = 1
    is_growing = True
    while stride:
        trial = min(stop + stride, len(panels.x))
        if trial > stop and _is_within_tolerance(
            _interpolate_run(phi, panels, start, trial), panels, start, trial
        ):
            stop = trial
        else:
            is_growing = False
        stride = 2 * stride if is_growing else stride // 2
    return stop
