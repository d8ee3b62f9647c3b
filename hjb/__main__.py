"""The entry point of the `hjb` command, tuned for a short process that spends most of its time in imports."""

import gc
import sys

from hjb.cli.main import main


def run() -> None:
    """Run the command that `sys.argv` names."""
    gc.set_threshold(1_000_000)  # imports create many objects and little garbage
    # The solver reacquires the GIL after each kernel, and must not wait long for the thread that imports.
    sys.setswitchinterval(1e-4)
    try:
        main(prog_name="hjb")
    finally:
        gc.freeze()  # skips the search for reference cycles at exit


if __name__ == "__main__":
    run()
