"""Validation of the `device` argument, before any work starts."""

from importlib.util import find_spec

import bsde
from hjb.errors import UnsupportedError
from hjb.solvers.moving_grid.cuda import MAX_CELL_COUNT
from hjb.solvers.problem import FilterProblem
from hjb.solvers.registry import GPU_OPTION, require_gpu_support


def require_device(device: str, problem: FilterProblem) -> None:
    """Raise `ValueError` unless `device` is available, and can solve `problem`."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if device == "cuda":
        require_gpu_support(problem)
        require_shared_memory(problem.settings.grid or 0)
        _require_cuda()
        bsde.BoostedTrees(device=device).require_device()


def require_shared_memory(cell_count: int) -> None:
    """Raise `UnsupportedError` unless a grid with `cell_count` cells a side fits in a GPU's shared memory."""
    if cell_count > MAX_CELL_COUNT:
        raise UnsupportedError(
            f"a grid of {cell_count} × {cell_count} cells is too large for shared memory with {GPU_OPTION}. "
            f"Use device='cpu', or set grid to {MAX_CELL_COUNT} or less"
        )


def _require_cuda() -> None:
    if not find_spec("numba_cuda"):
        raise ValueError(
            f"{GPU_OPTION} needs numba-cuda: install hjb with its cuda extra, or use device='cpu'"
        )
    from numba import cuda

    if not cuda.is_available():
        raise ValueError(
            f"{GPU_OPTION} needs an NVIDIA GPU, its driver and NVVM, and finds none. Use device='cpu'"
        )
