"""`hjb price`: the recursive expectation of a payoff, starting from the last row of a series."""

from hjb.cli.commands.arguments import SOLVER_SETTING_NAMES, Options, select_options
from hjb.cli.commands.inputs import fit_model, read_input
from hjb.cli.commands.outputs import print_status
from hjb.errors import SolverError
from hjb.expectations import payoffs
from hjb.interface.solve import solve
from hjb.recursive.pricing import Price, recursive_expectation
from hjb.validation import validate_number

_PRICING_ARGUMENT_NAMES = ("seed", "stopping", "steps", "paths", "grid", "method")


def run_command(options: Options) -> None:
    """Fit a model, and print the classical, upper and lower values of the payoff."""
    horizon = validate_number("horizon", options["horizon"], above=0)
    series = read_input(options)
    fitted = fit_model(series, options)
    last_time = series.t[-1]
    settings = select_options(options, SOLVER_SETTING_NAMES)
    result = solve(fitted.model, fitted.penalty, fitted.data, times=last_time, progress=True, **settings)
    print_status("Solved", result.describe_solver())

    start = result.at(last_time)
    phi, description = _create_payoff(options, default_strike=start.mean)
    print_status("Payoff", f"{description}, from {start.time:g} to {start.time + horizon:g}")
    upper_price = recursive_expectation(
        fitted.model,
        fitted.penalty,
        phi,
        horizon,
        start=start,
        progress=True,
        **select_options(options, _PRICING_ARGUMENT_NAMES),
    )
    print_status("Paths", f"{upper_price.paths:,} of {upper_price.steps} steps, each with its own κ")
    print_status("Classical", f"{upper_price.classical:.6g}")
    _print_price(upper_price)
    _print_price(upper_price.lower)


def _create_payoff(options: Options, default_strike: float) -> tuple[payoffs.Phi, str]:
    """Return the payoff function and its description."""
    name = options["payoff"]
    if name == "identity":
        return payoffs.identity, name
    strike = default_strike if options["strike"] is None else options["strike"]
    return getattr(payoffs, name)(strike), f"{name} at {strike:.6g}"


def _print_price(price: Price) -> None:
    try:
        static_value = f"{price.static:.6g}"
    except SolverError as error:
        static_value = f"not available ({error})"
    dual_bound = price.replayed
    print_status(
        price.side.capitalize(),
        f"{price.value:.6g} ± {price.stderr:.2g} (time-step bias {price.bias:.2g} removed); "
        f"Z₀ {price.z0:.4g}; "
        f"worst case replayed {dual_bound.value:.6g} ± {dual_bound.stderr:.2g}; static {static_value}",
    )
