"""Run the benchmarks, each in a separate process, and print their tables.

    python benchmarks [NAME ...] [--deep PYTHON] [--series DIRECTORY] [--write]

Needs `pip install ".[benchmark]"`, on Linux or macOS. Keep the machine otherwise idle.

Each script runs with the repository root on `PYTHONPATH`, so it measures the working tree and can import the
reference cases from `tests`. To run such a script directly, set that variable:

    PYTHONPATH="$PWD" python benchmarks/kernel.py
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from common import REPOSITORY_ROOT, build_python_path

BENCHMARK_DIRECTORY = REPOSITORY_ROOT / "benchmarks"
# The script and the arguments of each benchmark. Its name also marks its tables in docs/.
BENCHMARKS = {
    "peer": "peer.py",
    "hamiltonian": "hamiltonian.py",
    "statsmodels": "classical.py",
    "kernel": "kernel.py",
    "cases": "references.py cases",
    "baseline": "baseline.py",
    "robustness": "robustness.py",
    "recursive": "references.py recursive",
    "batches": "batches.py",
    "quadratic": "quadratic.py",
    "features": "features.py",
    "commands": "commands.py",
    "million": "features.py million",
    "bsde": "bsde_tables.py --all",
    "bsde-peer": "bsde_peer.py",
    "bsde-ablation": "bsde_studies.py ablation",
    "bsde-coverage": "bsde_studies.py coverage",
}


def run_script(arguments: list[str]) -> str:
    """Run Python with `arguments`, echo its output line by line, and return that output."""
    lines = []
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=BENCHMARK_DIRECTORY,
        env=os.environ | {"PYTHONPATH": build_python_path(REPOSITORY_ROOT)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout is not None
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed with exit code {process.returncode}")
    return "".join(lines).strip()


def write_tables(name: str, tables: str) -> None:
    """Replace the text between `<!-- begin NAME -->` and `<!-- end -->` in docs/ with `tables`."""
    pattern = re.compile(rf"(<!-- begin {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    for page in (REPOSITORY_ROOT / "docs").glob("*.md"):
        old_text = page.read_text(encoding="utf-8")
        new_text, match_count = pattern.subn(lambda match: f"{match[1]}{tables}\n", old_text)
        if match_count:
            page.write_text(new_text, encoding="utf-8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--deep", metavar="PYTHON", help="Python 3.12 or later with PyTorch and deep-fbsde-nn, for bsde-peer"
    )
    parser.add_argument(
        "--series", metavar="DIRECTORY", help="real series with reference bands, for baseline"
    )
    parser.add_argument("--write", action="store_true", help="also replace the tables in docs/")
    options = parser.parse_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"unknown benchmark {name!r}: choose from {', '.join(BENCHMARKS)}")
    return options


def main() -> None:
    options = parse_arguments()
    path_arguments = {"bsde-peer": options.deep, "baseline": options.series}
    for name in options.names or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        if name == "bsde-peer" and not options.deep:
            print("Skipped: it needs --deep.")
            continue
        arguments = BENCHMARKS[name].split()
        if path := path_arguments.get(name):
            arguments.append(str(Path(path).absolute()))
        tables = run_script(arguments)
        if options.write:
            write_tables(name, tables)


if __name__ == "__main__":
    main()
