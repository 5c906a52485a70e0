"""Telling the user how a long fit is getting on."""

from __future__ import annotations

import math
import sys
import time

#: Seconds of silence before a fit counts as long, and between reports.
_PATIENCE, _INTERVAL = 2.0, 2.0


class Progress:
    """Lines on stderr: always if `is_wanted`, never if it is False, else once the fit is long."""

    def __init__(self, is_wanted: bool | None) -> None:
        self._began, self._evaluations = time.monotonic(), 0
        self._patience = _PATIENCE if is_wanted is None else 0 if is_wanted else math.inf
        self._due = self._began + self._patience

    def say(self, text: str) -> None:
        """Write a line, if one is due."""
        now = time.monotonic()
        if now >= self._due:
            print(f"fit: {now - self._began:.0f} s, {text}", file=sys.stderr, flush=True)
            self._due = now + _INTERVAL

    def __call__(self, loss: float) -> None:
        if not self._evaluations:
            # A long compilation does not make a long search.
            self._due = time.monotonic() + self._patience
        self._evaluations += 1
        if time.monotonic() >= self._due:
            self.say(f"{self._evaluations} evaluations, log-likelihood {-loss:.6f}")
