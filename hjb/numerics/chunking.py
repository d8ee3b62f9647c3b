"""Splitting of long kernel calls into chunks, since Ctrl-C and cancellation wait for a kernel to return."""

from collections.abc import Iterator

from bsde._support.threads import raise_if_cancelled


def iterate_chunks(count: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` indices that cover `range(count)`.

    A `chunk_size` below 1 is treated as 1, so it may be a work budget divided by the work of one item.

    Raises:
        CancelledError: Before a chunk, if the job that this thread runs has been cancelled.
    """
    chunk_size = max(chunk_size, 1)
    for start in range(0, count, chunk_size):
        raise_if_cancelled()
        yield slice(start, min(start + chunk_size, count))
