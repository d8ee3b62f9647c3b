"""The fitted penalty with a command's overrides."""

import math
from dataclasses import replace

from hjb.calibration.result import Fit
from hjb.cli.commands.arguments import Options, select_options
from hjb.models.costs import WeightedCost
from hjb.models.penalty import Penalty
from hjb.models.priors import SamplePrior

_PENALTY_FIELD_NAMES = ("k", "exponent", "cutoff", "time_scale", "learning")
_CROSS_PAIR = ("alpha", "beta")  # the parameters of the cross term that `--cross-weight` sets


def build_penalty(fitted: Fit, options: Options) -> Penalty:
    """Return the fitted penalty of the variant that `options` selects, with its overrides applied."""
    overrides = select_options(options, _PENALTY_FIELD_NAMES)
    if options["prior_size"] is not None:
        overrides["initial"] = SamplePrior(options["prior_size"])
    if options.get("constant"):
        penalty = fitted.constant_penalty(options["learning"])
    elif options.get("noise_weight") is not None:
        raise ValueError("--noise-weight needs --constant: otherwise the noise variance is taken as known")
    else:
        penalty = fitted.penalty
        overrides |= select_options(options, ["c_weight"])  # a `ConstantCost` holds this weight itself
    running_cost = _override_weights(penalty.get_running_cost(WeightedCost), options)
    return replace(penalty, running=running_cost, **overrides)


def _override_weights(cost: WeightedCost, options: Options) -> WeightedCost:
    """Return `cost` with the weights in `options`. A cross term that is not given keeps its correlation."""
    old_weights = cost.own_weights
    new_weights = dict(old_weights)
    for name in old_weights:
        if options.get(f"{name}_weight") is not None:
            new_weights[name] = options[f"{name}_weight"]
    uncorrelated_cost = cost.with_weights(new_weights, {})  # validates the weights before they are used
    cross_terms = {}
    for pair, cross_weight in cost.cross_terms.items():
        weight_ratio = math.prod(new_weights[name] / old_weights[name] for name in pair)
        cross_terms[pair] = cross_weight * math.sqrt(weight_ratio) if math.isfinite(weight_ratio) else 0.0
    if options["cross_weight"] is not None:
        cross_terms[_CROSS_PAIR] = options["cross_weight"]
    return uncorrelated_cost.with_weights(new_weights, cross_terms)


def describe_penalty(penalty: Penalty, memory: float) -> str:
    """Return a one-line summary of a penalty from `build_penalty`, whose fit has this `memory`."""
    cost = penalty.get_running_cost(WeightedCost)
    # The order is alpha, beta, their cross term, and then any other weights.
    weights = {name: cost.own_weights[name] for name in _CROSS_PAIR}
    weights["cross"] = cost.cross_terms.get(_CROSS_PAIR, 0.0)
    weights |= cost.own_weights
    if math.isfinite(penalty.c_weight):
        weights["c"] = penalty.c_weight
    parts = [
        "weights " + ", ".join(f"{weight:.3g} ({name})" for name, weight in weights.items()),
        f"memory {memory:.3g}",
        f"prior size {penalty.get_prior(SamplePrior).size:.3g}",
        f"k {penalty.k:g}",
        f"exponent {penalty.exponent:g}",
    ]
    if penalty.learning:
        parts.append("learning")
    return "; ".join(parts)
