"""A single-thread limit on BLAS, which calls in several threads can hold at once."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import (  # type: ignore[import-untyped]
    LibController,
    OpenBLASController,
    ThreadpoolController,
)

from bsde._support.interrupts import defer_interrupt


@cache
def _select_libraries(*, thread_local: bool) -> ThreadpoolController:
    """Return the BLAS libraries whose thread count is set per thread, or else those where it is global."""
    libraries = ThreadpoolController().select(user_api="blas")
    paths = [
        library.filepath for library in libraries.lib_controllers if _is_thread_local(library) == thread_local
    ]
    return libraries.select(filepath=paths)


def _is_thread_local(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


class _GlobalLimit:
    """The limit on process-wide thread counts. It is reference counted, as holders release in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._original_counts: list[tuple[LibController, int]] = []

    def acquire(self) -> None:
        """Add a holder. The first one saves the thread counts and sets them to 1."""
        with self._lock:
            if self._holder_count == 0:
                libraries = _select_libraries(thread_local=False).lib_controllers
                self._original_counts = [(library, library.num_threads) for library in libraries]
                _set_thread_counts([(library, 1) for library in libraries])
            self._holder_count += 1

    def release(self) -> None:
        """Remove a holder. The last one restores the thread counts."""
        with defer_interrupt(), self._lock:
            self._holder_count -= 1
            if self._holder_count == 0:
                _set_thread_counts(self._original_counts)


def _set_thread_counts(counts: list[tuple[LibController, int]]) -> None:
    # threadpoolctl silently ignores every thread but the last one that set OpenBLAS's thread count.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in counts:
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


_global_limit = _GlobalLimit()


def limit_thread_local_blas() -> AbstractContextManager[object]:
    """Limit the libraries whose thread count a new thread does not inherit, such as MKL."""
    return _select_libraries(thread_local=True).limit(limits=1)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread, because the matrices are small and rounding depends on the thread count."""
    with ExitStack() as stack:
        with defer_interrupt():
            _global_limit.acquire()
            stack.callback(_global_limit.release)
            stack.enter_context(limit_thread_local_blas())
        yield
