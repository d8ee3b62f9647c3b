"""Integrate κ along many observed paths at once on an NVIDIA GPU. The submodules import `numba.cuda`."""

MAX_CELL_COUNT = 64  # the largest grid that fits in the 48 KiB of shared memory that every GPU gives a block
