"""Deferred interrupts."""

import signal

import pytest

from bsde._support.interrupts import defer_interrupt


@pytest.mark.usefixtures("interrupt_main_thread")
def test_second_interrupt_is_not_deferred():
    deferred_counts = []

    def interrupt_twice():
        with defer_interrupt():
            for count in (1, 2):
                signal.raise_signal(signal.SIGINT)
                deferred_counts.append(count)

    with pytest.raises(KeyboardInterrupt):
        interrupt_twice()
    assert deferred_counts == [1]
