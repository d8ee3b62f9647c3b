"""The commands, as a user runs them."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

import hjb
from hjb.cli.main import main
from hjb.io.series.reader import read_series
from hjb.pde.schemes import ORDERS, SCHEME_NAMES
from hjb.studies import converge
from tests.support.cases import DATASET_DIRECTORY, load_case


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_command(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_command(*arguments, exit_code=0):
    """Run `hjb` with `arguments`, check its exit code, and return all its output."""
    return invoke_command(*arguments, exit_code=exit_code).output


def assert_bands(model, penalty, data, times=None, **settings):
    table = pd.read_csv("out/bands.csv")
    result = hjb.solve(model, penalty, data, times=times, **settings)
    expected = [result.times, result.mean, result.lower(), result.upper(), result.minimax()]
    np.testing.assert_allclose(
        table[["time", "filter", "lower", "upper", "minimax"]].T, expected, rtol=1e-6, atol=1e-6
    )
    return result


def test_filter_needs_no_options():
    output = run_command("filter", "example:nile", "--out", "out")
    assert "100 rows" in output
    assert "time from the column 'year'" in output
    fit = hjb.fit(read_series(DATASET_DIRECTORY / "nile.csv").data)
    assert_bands(fit.model, fit.penalty, fit.data)
    assert imread("out/bands.png").std() > 0.05


def test_options_override_fitted_parameters():
    numbers = "--alpha -0.2 --beta 3 --level 4 --noise-variance 2.5 --mean 1 --variance 5 --k 2 --exponent 4"
    weights = "--alpha-weight 80 --beta-weight 2 --cross-weight -3 --prior-size 50 --cutoff 3 --grid 24"
    run_command("filter", "example:us_inflation", *numbers.split(), *weights.split())
    penalty = hjb.Penalty(hjb.QuadraticCost(80, 2, -3), hjb.SamplePrior(50), k=2, exponent=4, cutoff=3)
    data = read_series(DATASET_DIRECTORY / "us_inflation.csv").data.with_noise(2.5)
    assert_bands(hjb.Model(-0.2, 3, 1, 1, 5, 4), penalty, data, grid=24)
    assert pd.read_csv("out/bands.csv")["date"][0] == "1959-04-01"


@pytest.mark.parametrize("kind", ["path", "increments"])
def test_filter_reads_path_or_increments_from_selected_columns(kind):
    path = hjb.simulate(hjb.Model(-0.3, 1, level=2), np.arange(400) / 2, seed=0).data
    table = pd.DataFrame({"other": 1, "$when_": path.t, r"$\bad{ %": path.y})
    if kind == "increments":
        table = table[1:].assign(**{r"$\bad{ %": np.diff(path.y)})
    table.to_csv("series.csv", index=False)
    run_command("filter", "series.csv", "--kind", kind, "--time", "$when_", "--value", 3, "--grid", 24)
    fit = hjb.fit(path)
    actual = pd.read_csv("out/bands.csv")
    expected = hjb.solve(fit.model, fit.penalty, fit.data, times=table["$when_"], grid=24)
    np.testing.assert_allclose(actual[["time", "upper"]].T, [expected.times, expected.upper()], atol=1e-4)


@pytest.mark.parametrize("learning", [False, True])
def test_constant_variant_writes_plausible_parameters_with_learning(learning):
    arguments = "--constant --c-weight 900 --noise-weight inf" + (" --learning" if learning else "")
    assert "among constant parameters" in run_command("filter", "example:nile", *arguments.split())
    fit = hjb.fit(read_series("example:nile").data)
    penalty = fit.constant_penalty(learning)
    cross = {("alpha", "beta"): penalty.running.weights[0, 1]}
    cost = replace(penalty.running, c_weight=900, noise_weight=np.inf, cross_weights=cross)
    result = assert_bands(fit.model, replace(penalty, running=cost), fit.data)
    columns = pd.read_csv("out/bands.csv").filter(like="plausible_")
    assert columns.shape[1] == (8 if learning else 0)
    for name in columns:
        np.testing.assert_allclose(
            columns[name], result.plausible[name.removeprefix("plausible_")], rtol=1e-6
        )


def test_learning_with_uncertain_c():
    assert "Plausible mean" in run_command(
        "filter", "example:nile", "--learning", "--c-weight", 300, "--grid", 24
    )
    fit = hjb.fit(read_series("example:nile").data)
    result = assert_bands(fit.model, replace(fit.penalty, learning=True, c_weight=300), fit.data, grid=24)
    columns = pd.read_csv("out/bands.csv")[["plausible_mean", "plausible_variance"]]
    np.testing.assert_allclose(columns.T, list(result.plausible.values()), rtol=1e-6)


@pytest.mark.parametrize("counts", [False, True])
def test_regimes_from_samples_or_counts(counts):
    t = np.arange(12)
    values = np.array([1, 0, 2, 1, 1, 0, 5, 3, 6, 4, 2, 5])
    pd.DataFrame({"t": t, "x": values}).to_csv("x.csv", index=False)
    arguments = "--levels 1,4 --rates 0,0.1,0.2,0 --rate-weight 6 " + (
        "--counts" if counts else "--noise-variance 2"
    )
    assert "level 4 has probability" in run_command("regimes", "x.csv", *arguments.split())
    data = hjb.Events(np.repeat(t, values), 0, 11) if counts else hjb.Samples(t, values, 2)
    chain = hjb.Chain([[0, 0.1], [0.2, 0]], [1, 4])
    penalty = hjb.Penalty(hjb.RateCost(6), hjb.OddsPrior(1))
    expected = hjb.solve(chain, penalty, data).to_frame(hjb.regime(1)).set_index("time")
    actual = pd.read_csv("out/regimes.csv").set_index("time").loc[expected.index]
    np.testing.assert_allclose(
        actual[["regime_1", "regime_1_lower", "regime_1_upper"]],
        expected[["filter", "lower", "upper"]],
        atol=1e-4,
    )


def test_constant_data_need_explicit_model():
    pd.DataFrame({"t": range(30), "x": 5.0}).to_csv("flat.csv", index=False)
    assert "every observation is 5" in run_command("filter", "flat.csv", exit_code=1)
    run_command("filter", "flat.csv", "--alpha", -0.5, "--beta", 1, "--noise-variance", 1)
    np.testing.assert_allclose(pd.read_csv("out/bands.csv").iloc[-1][["lower", "upper"]], 5, atol=1e-4)


def test_local_level_bands_need_no_other_option():
    output = run_command("filter", "example:nile", "--alpha", 0, "--out", "out")
    assert "with trajectory refinement" in output
    bands = load_case("series", "nile_local_level")[2]["bands"]
    expected = np.array(bands["mean"])
    actual = pd.read_csv("out/bands.csv")[["lower", "upper"]].to_numpy()[bands["index"]]
    assert (np.abs(actual - expected) < 1e-3 * np.maximum(np.diff(expected), np.diff(expected).mean())).all()


def test_price_starts_from_last_state():
    output = run_command(
        "price", "example:nile", "--payoff", "call", "--strike", 800, "--horizon", 2, "--paths", 400
    )
    actual = {
        label: float(re.search(rf"{label} +(\S+)", output)[1]) for label in ("Lower", "Classical", "Upper")
    }
    fit = hjb.fit(read_series(DATASET_DIRECTORY / "nile.csv").data)
    state = hjb.solve(fit.model, fit.penalty, fit.data, times=1970).at(1970)
    price = hjb.recursive_expectation(fit.model, fit.penalty, hjb.call(800), 2, start=state, paths=400)
    assert actual["Upper"] == pytest.approx(price.value, rel=1e-5)
    assert actual["Classical"] == pytest.approx(state.forecast(1972).classical(hjb.call(800)), rel=1e-5)
    assert price.static == pytest.approx(state.forecast(1972).upper(hjb.call(800)), rel=1e-3)
    assert 0 < actual["Lower"] < actual["Classical"] < actual["Upper"]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["filter", "example:us_tbill"], 1, "no noise to filter"),
        (["filter", "missing.csv"], 2, "there is no file 'missing.csv'"),
        (["filter", "example:nile", "--beta", -1], 1, "beta must be greater than 0, not -1"),
        (["filter", "example:nile", "--value", "flow"], 1, "no column is called 'flow'"),
        (["filter", "example:nile", "--noise-weight", 1], 1, "--noise-weight needs --constant"),
        (["filter", "example:nile", "--constant", "--grid", 32], 1, "not supported together with a Constant"),
        (["price", "example:nile", "--payoff", "put", "--horizon", 0], 1, "horizon must be greater than 0"),
        (["filter", "example:nile", "--value", 7], 1, "give --value a name from"),
        (["converge", "example:nile", "--against", "exact"], 1, "use --against 'direct'"),
        (["converge", "example:nile", "--values", "8,x"], 2, "is not a list of numbers"),
        (["converge", "example:nile", "--refine", "sampling"], 1, "needs an observed path"),
    ],
)
def test_failure_prints_one_message_and_writes_nothing(tmp_path, arguments, exit_code, message):
    result = invoke_command(*arguments, exit_code=exit_code)
    *usage_lines, error_line = result.stderr.splitlines()
    assert error_line.startswith("Error: ")
    assert message in error_line
    assert result.output.count("Error") == 1
    is_usage_error = exit_code == 2
    assert [line.split()[0] for line in usage_lines if line] == (["Usage:", "Try"] if is_usage_error else [])
    assert not list(tmp_path.iterdir())


def test_input_file_is_never_overwritten(tmp_path):
    text = (DATASET_DIRECTORY / "nile.csv").read_text()
    (tmp_path / "bands.csv").write_text(text)
    assert "would replace the input" in run_command("filter", "bands.csv", "--out", ".", exit_code=1)
    assert (tmp_path / "bands.csv").read_text() == text


def test_ambiguous_file_error_names_resolving_option(tmp_path):
    table = pd.read_csv(DATASET_DIRECTORY / "us_inflation.csv", parse_dates=["date"])[::-1]
    table.to_csv("saved.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False, encoding="utf-8-sig")
    assert "--date-format '%d/%m/%Y'" in run_command("filter", "saved.csv", exit_code=1)
    run_command("filter", "saved.csv", "--date-format", "%d/%m/%Y", "--grid", 16, "--format", "svg")
    run_command("filter", "example:us_inflation", "--grid", 16, "--format", "svg", "--out", "clean")
    for name in ("bands.csv", "bands.svg"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "clean" / name).read_bytes()


def test_converge_writes_the_study_of_the_fitted_model(tmp_path):
    arguments = "--values 16,24 --limit 48 --at 1962-01-01 --sublevel 1 --scheme upwind"
    assert "48 × 48" in run_command("converge", "example:us_inflation", *arguments.split())
    fit = hjb.fit(read_series("example:us_inflation").data)
    study = converge(
        fit.model, fit.penalty, fit.data, "grid", [16, 24], limit=48, time=1962, level=1, scheme="upwind"
    )
    np.testing.assert_allclose(pd.read_csv("out/convergence.csv")["Linf"], study.errors["Linf"])
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".csv", ".tex", ".pdf"}


def test_workbook_with_missing_value_codes_gives_bands_of_clean_file(tmp_path):
    table = pd.read_csv(DATASET_DIRECTORY / "nile.csv")
    table.assign(volume=table["volume"].mask(table.index.isin([5, 9]))).to_csv("clean.csv", index=False)
    coded = table.astype(object)
    coded.loc[[5, 9], "volume"] = [-999, "M"]
    with pd.ExcelWriter("series.xlsx") as writer:
        table.to_excel(writer, sheet_name="old", index=False)
        coded.to_excel(writer, sheet_name="new", index=False, startrow=2)
    assert "choose one with --sheet" in run_command("filter", "series.xlsx", exit_code=1)
    arguments = ["filter", "series.xlsx", "--sheet", "new", "--method", "quadratic"]
    assert "Give --missing if" in run_command(*arguments, exit_code=1)
    assert "--missing '-999'" in run_command(*arguments, "--missing", "M", exit_code=1)
    run_command(*arguments, "--missing", "M", "--missing", -999)
    run_command("filter", "clean.csv", "--method", "quadratic", "--out", "clean")
    assert (tmp_path / "out" / "bands.csv").read_bytes() == (tmp_path / "clean" / "bands.csv").read_bytes()


def test_bands_do_not_depend_on_time_unit():
    table = pd.read_csv(DATASET_DIRECTORY / "nile.csv")
    dates = pd.date_range("2024-05-01 10:00", periods=len(table), freq="5us")
    pd.DataFrame({"time": dates, "volume": table["volume"]}).to_csv("fast.csv", index=False)
    assert "at 2024-05-01T10:00:00.000495" in run_command("filter", "fast.csv", "--method", "quadratic")
    run_command("filter", "example:nile", "--method", "quadratic", "--out", "slow")
    fast = pd.read_csv("out/bands.csv", parse_dates=["date"])
    slow = pd.read_csv("slow/bands.csv")
    assert list(fast["date"]) == list(dates)
    np.testing.assert_allclose(fast[["lower", "upper"]], slow[["lower", "upper"]], rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("filter example:nile --method quadratic", "bands.csv"),
        ("converge example:nile --values 16,24 --limit 32 --points 20", "convergence.csv"),
    ],
)
def test_closed_pipe_does_not_stop_command(tmp_path, arguments, name):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        command = [sys.executable, "-m", "hjb", *arguments.split()]
        subprocess.run(command, stdout=pipe, stderr=pipe, check=True, timeout=900)
    assert len(pd.read_csv(tmp_path / "out" / name)) >= 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_output_is_transliterated_for_the_console(encoding):
    def capture_output(*arguments):
        environment = {**os.environ, "PYTHONIOENCODING": encoding}
        command = [sys.executable, "-m", "hjb", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, timeout=60)

    assert b"its kappa and" in capture_output("--help").stdout
    assert b"solving for kappa" in capture_output("filter", "--help").stdout
    assert b"no file 'kappa0\\u6c34'" in capture_output("filter", "κ₀水").stderr


@pytest.mark.parametrize(
    ("statement", "libraries"),
    [
        ("import hjb.cli.main", {"numpy", "numba", "pandas", "matplotlib", "xgboost"}),
        ("import hjb.io.series.reader", {"numba", "pandas", "matplotlib", "xgboost"}),
        ("import hjb.studies", {"pandas", "matplotlib", "xgboost"}),
    ],
)
def test_import_does_not_load_unused_libraries(statement, libraries):
    script = f"{statement}; import sys; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not libraries & set(loaded_modules)


def test_help_lists_every_scheme_and_order():
    output = run_command("filter", "--help")
    assert f"[{'|'.join(SCHEME_NAMES)}]" in output
    assert f"[{'|'.join(map(str, ORDERS))}]" in output
