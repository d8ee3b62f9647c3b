"""Fixtures for both packages."""

import signal
import threading

import pytest


@pytest.fixture
def interrupt_main_thread():
    """Yield a function that acts as Ctrl-C, even if the process inherited an ignored or blocked SIGINT."""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    signal.signal(signal.SIGINT, handler)
