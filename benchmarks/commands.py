"""Time each command with an empty cache and then warm, on the example series and on long files."""

import tempfile

import numpy as np
from common import format_duration, print_table, run_python

# This runs in a subprocess. A child's peak memory includes its parent's, so the parent must not import `hjb`.
WRITE_SERIES_SCRIPT = """
import hjb, numpy as np
model = hjb.Model(-0.07, 0.4, level=12)
for row_count in (2000, 20_000):
    data = hjb.simulate(model, np.arange(row_count), noise_variance=3, seed=11).data
    np.savetxt(f"{row_count}.csv", np.c_[data.t, data.y], "%.6g", ",", header="day,level", comments="")
"""
COMMANDS = (
    "--help",
    "filter example:nile",
    "filter example:us_inflation",
    "filter 2000.csv",
    "filter 20000.csv",
    "converge example:us_inflation",
    "price example:nile --payoff call --strike 800 --horizon 3",
)
WARM_RUN_COUNT = 3


def run_command(command, directory):
    """Run `hjb` with `directory` as both its working directory and Numba's cache."""
    return run_python("-m", "hjb", *command.split(), working_directory=directory, NUMBA_CACHE_DIR=directory)


def iterate_rows(directory):
    run_python("-c", WRITE_SERIES_SCRIPT, working_directory=directory)
    for command in COMMANDS:
        first_run = run_command(command, directory)
        warm_runs = [run_command(command, directory) for _ in range(WARM_RUN_COUNT)]
        warm_seconds = np.median([run.seconds for run in warm_runs])
        peak_megabytes = np.median([run.peak_megabytes for run in warm_runs])
        yield (
            f"`hjb {command}`",
            format_duration(first_run.seconds),
            format_duration(warm_seconds),
            f"{peak_megabytes:.0f} MB",
        )


def main():
    with tempfile.TemporaryDirectory() as directory:
        print_table(("Command", "First run", "Warm", "Peak memory"), iterate_rows(directory))


if __name__ == "__main__":
    main()
