"""A progress bar that appears only on long runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bsde._support.threads import raise_if_cancelled

_DELAY_SECONDS = 3
_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_REFRESH_SECONDS = 15  # a log file keeps every refresh


@contextmanager
def show_progress(enabled: bool, description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of completed items, out of `total`.

    The callback raises `CancelledError` if the thread's job has been cancelled, even if `enabled` is false.
    """
    if not enabled:
        yield lambda completed_count: raise_if_cancelled()
        return
    from tqdm import tqdm

    interval = _TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_REFRESH_SECONDS
    with tqdm(total=total, desc=description, delay=_DELAY_SECONDS, mininterval=interval, leave=False) as bar:

        def report_progress(completed_count: int) -> None:
            raise_if_cancelled()
            bar.update(max(completed_count - bar.n, 0))

        yield report_progress
