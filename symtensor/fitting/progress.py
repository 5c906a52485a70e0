"""Telling the user how a long fit is getting on."""

from __future__ import annotations

from symtensor.runtime.progress import Progress


class FitProgress(Progress):
    """Is called with the best loss before each evaluation."""

    _evaluations = 0

    def __call__(self, loss: float) -> None:
        if not self._evaluations:
            self.start_anew()  # a long compilation does not make a long search
        self._evaluations += 1
        self.say(f"{self._evaluations} evaluations, log-likelihood {-loss:.6f}")
