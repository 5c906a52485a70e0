"""Telling the user how long work is getting on."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

#: Seconds of silence before work counts as long, and between reports.
_PATIENCE, _INTERVAL = 2.0, 2.0
_is_silenced = ContextVar("is_silenced", default=False)


class Progress:
    """Lines on stderr: always if `is_wanted`, never if it is False, else once the work is long."""

    def __init__(self, label: str, is_wanted: bool | None = None) -> None:
        self._label, self._began = label, time.monotonic()
        self._patience = _PATIENCE if is_wanted is None else 0 if is_wanted else math.inf
        self._due = self._began + self._patience

    def start_anew(self) -> None:
        """Be as patient from now as from the beginning."""
        self._due = time.monotonic() + self._patience

    def say(self, text: str) -> None:
        """Write a line, if one is due."""
        now = time.monotonic()
        if now >= self._due:
            print(f"{self._label}: {now - self._began:.0f} s, {text}", file=sys.stderr, flush=True)
            self._due = now + _INTERVAL

    @contextlib.contextmanager
    def covering_compilations(self) -> Iterator[None]:
        """If no lines are wanted, the compilations that the work needs write none either."""
        token = _is_silenced.set(self._patience == math.inf or _is_silenced.get())
        try:
            yield
        finally:
            _is_silenced.reset(token)


@contextlib.contextmanager
def compiling(name: str, stage: Callable[[], str]) -> Iterator[None]:
    """On a terminal, say which `stage` a long compilation has reached."""
    if _is_silenced.get() or not _is_terminal():
        yield
        return
    progress, has_ended = Progress(f"compiling {name!r}"), threading.Event()

    def report() -> None:
        has_ended.wait(_PATIENCE)
        while not has_ended.wait(_INTERVAL):
            progress.say(stage())

    # One call of LLVM may take many seconds, so the compiler cannot report for itself.
    thread = threading.Thread(target=report, name="symtensor-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it may be None, a stand-in, or closed
        return False
