"""Critical sections that a `KeyboardInterrupt` cannot split."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver a SIGINT after the block. A second one is delivered immediately.

    A `KeyboardInterrupt` can be raised between acquiring a lock and entering its `with` block, which leaks
    the lock. `ThreadPoolExecutor.submit` takes a process-wide lock, so every later call would deadlock.
    """
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    handler = signal.getsignal(signal.SIGINT) if is_main_thread else None
    if not callable(handler):
        yield
        return
    is_pending = False

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_pending
        # The first signal sets the flag, and the second clears it and is delivered.
        is_pending = not is_pending
        if not is_pending:
            handler(signal_number, frame)

    try:
        signal.signal(signal.SIGINT, record_interrupt)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_pending:
            handler(signal.SIGINT, None)
