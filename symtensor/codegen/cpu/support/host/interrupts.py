"""Lets Ctrl-C reach a kernel that is running on the main thread.

Python runs signal handlers only on the main thread and only when asked. While that thread is in
a long kernel, a ticker thread raises the kernel's flag ten times a second. `stop_requested` then
runs any pending handlers, and answers yes if one of them raised. So the kernel stays on its
caller's thread, and a handler that does not raise lets it carry on.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from ..status import CHECK_SIGNALS, FLAG, Status

_TICK_SECONDS = 0.1
_IDLE_TICKS = 20


class _Ticker:
    """The thread that raises the flag. It ends when it has had nothing to watch for a while."""

    def __init__(self) -> None:
        self.main_thread = threading.main_thread().ident
        self.watched: Status | None = None
        self.running = False

    def forget_parent(self) -> None:
        self.main_thread = threading.get_ident()
        self.watched = None
        self.running = False

    def start(self) -> None:
        # Where no thread can be started the call still runs, though it cannot be interrupted.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._tick, name="symtensor-ticker", daemon=True).start()
            self.running = True

    def _tick(self) -> None:
        idle = 0
        while idle < _IDLE_TICKS:
            time.sleep(_TICK_SECONDS)
            status = self.watched
            if status is None:
                idle += 1
            else:
                idle = 0
                status[FLAG] = CHECK_SIGNALS
        self.running = False
        # A call that began a moment ago may have seen `running` still set.
        if self.watched is not None:
            self.start()


_ticker = _Ticker()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ticker.forget_parent)


def call_interruptibly(
    kernel: Callable[..., int], status: Status, arguments: tuple[Any, ...]
) -> int:
    """Return `kernel(status, *arguments)`, running signal handlers as it goes."""
    ticker = _ticker
    if threading.get_ident() != ticker.main_thread:
        return kernel(status, *arguments)
    outer = ticker.watched  # a signal handler may itself call a kernel
    try:
        ticker.watched = status
        if not ticker.running:
            ticker.start()
        return kernel(status, *arguments)
    finally:
        ticker.watched = outer
