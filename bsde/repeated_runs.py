"""Solving one problem with several seeds."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from bsde._support.executors import map_in_order, require_executor
from bsde._support.validation import ArgumentTypeError, validate_count
from bsde.problem import Problem
from bsde.solution import Solution
from bsde.solver import solve


def repeat(
    problem: Problem, seeds: Iterable[int], executor: Executor | None = None, **settings: Any
) -> list[Solution]:
    """Solve a problem once for each seed.

    Each result is bit for bit that of `solve(problem, seed=seed, **settings)`. The first run to fail raises
    its error, with a note that names its seed.

    Args:
        problem: The BSDE.
        seeds: Non-negative integers, such as `range(10)`.
        executor: A `concurrent.futures` executor for the runs. By default they run in threads on this
            machine.
        **settings: Any arguments of `solve` except `seed`.

    Returns:
        The solutions, in the order of `seeds`.

    Raises:
        TypeError: If `seeds` is not an iterable of integers, `executor` is not an executor, or `settings`
            includes `seed`.
        ValueError: If a seed is negative.
    """
    if not isinstance(seeds, Iterable):
        raise ArgumentTypeError(f"seeds must be an iterable of integers, such as range(10), not {seeds!r}")
    require_executor(executor)
    if "seed" in settings:
        raise TypeError("repeat takes seeds, not seed")
    seed_list = list(seeds)
    for seed in seed_list:
        validate_count("each seed", seed, minimum=0)
    return map_in_order(partial(_solve_with_seed, problem, settings), seed_list, executor)


def _solve_with_seed(problem: Problem, settings: dict[str, Any], seed: int) -> Solution:
    try:
        return solve(problem, seed=seed, **settings)
    except Exception as error:
        error.add_note(f"in the run with seed {seed}")
        raise
