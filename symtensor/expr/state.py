"""Reading and assigning shared variables from several threads.

The array that a variable holds is never changed, only replaced. So a reader holds the lock just
long enough to take references to its arrays. A writer takes a `Turn`, which lasts from before it
reads the old values until it has assigned the new ones.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from symtensor.expr.origin import located

# A signal handler may save the variables while its thread holds this.
_mutex = threading.RLock()
_turns: list[Turn] = []
_recorders: ContextVar[tuple[dict[Any, Any], ...]] = ContextVar("recorders", default=())


def _after_fork() -> None:
    # The other threads are gone, and had assigned all of their updates or none.
    for turn in [x for x in _turns if x.thread != threading.get_ident()]:
        _turns.remove(turn)
    _mutex.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_mutex.acquire, after_in_parent=_mutex.release, after_in_child=_after_fork
    )


def read(variables: Sequence[Any]) -> list[Any]:
    """The arrays that these variables hold at one moment."""
    with _mutex:
        arrays = [x.array for x in variables]
    for recorder in _recorders.get():
        for x, array in zip(variables, arrays, strict=True):
            recorder.setdefault(x, array)
    return arrays


def commit(variables: Iterable[Any], arrays: Iterable[Any]) -> None:
    """Assign all the variables atomically. The caller must hold a Turn for them."""
    with _mutex:
        for x, array in zip(variables, arrays, strict=True):
            x.array = array


def assign(variables: Collection[Any], arrays: Iterable[Any]) -> None:
    """Assign all the variables atomically, once the calls that are updating them have ended."""
    with Turn(frozenset(), frozenset(variables)):
        commit(variables, arrays)


def move(x: Any, old: Any, new: Any) -> None:
    """Keep a variable's value somewhere else, unless it has been assigned since `old` was read."""
    with _mutex:
        if x.array is old:
            x.array = new


@contextlib.contextmanager
def recording() -> Iterator[dict[Any, Any]]:
    """Collect the variables that are read within this block, each with the first array it gave."""
    recorder: dict[Any, Any] = {}
    token = _recorders.set((*_recorders.get(), recorder))
    try:
        yield recorder
    finally:
        _recorders.reset(token)


class Turn:
    """A lock for a call that reads the variables `reads` and assigns the variables `writes`.

    While it is held, no other thread assigns any of `writes`, runs an update that reads them, or
    runs an update that assigns any of `reads`. Turns that conflict run in the order in which they
    were asked for, so that none starves or deadlocks.
    """

    __slots__ = ("after", "reads", "running", "thread", "writes")

    def __init__(self, reads: frozenset[Any], writes: frozenset[Any]) -> None:
        self.reads, self.writes, self.thread = reads, writes, threading.get_ident()
        self.after: list[Turn] = []
        self.running = threading.Lock()

    def __enter__(self) -> None:
        self.running.acquire()
        try:
            with _mutex:
                if _turns:
                    self.after = self._earlier()
                _turns.append(self)
            while self.after:
                with self.after[-1].running, _mutex:
                    self.after.pop()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with _mutex:
            if self in _turns:
                _turns.remove(self)
            self.running.release()

    def _earlier(self) -> list[Turn]:
        """The turns to wait for."""
        earlier = [x for x in _turns if self._conflicts_with(x)]
        if all(x.thread != self.thread for x in _turns):
            return earlier
        # This is a custom operator or a signal handler, and the turn around it cannot end first.
        stuck = {x for x in _turns if x.thread == self.thread}
        while more := {x for x in _turns if x not in stuck and _waits_for(x, stuck)}:
            stuck |= more
        if any(x in stuck and not x.after and x.writes & self.writes for x in earlier):
            raise located(
                RuntimeError, "a shared variable is assigned during a call that updates it"
            )
        return [x for x in earlier if x not in stuck]

    def _conflicts_with(self, other: Turn) -> bool:
        if not self.writes.isdisjoint(other.writes) or not self.reads.isdisjoint(other.writes):
            return True
        # A plain assignment, of a learning rate for instance, loses nothing by overtaking a reader.
        return bool(self.reads) and not self.writes.isdisjoint(other.reads)


def _waits_for(turn: Turn, others: set[Turn]) -> bool:
    return not others.isdisjoint(turn.after) or any(x.thread == turn.thread for x in others)
