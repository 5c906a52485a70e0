"""One compilation for arrays of any length: an axis gets a name once its size has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from symtensor import costs

#: The shape of each argument. An axis is its size, or a name.
Pattern = tuple[tuple[int | str, ...], ...]
_MOST_COUNTED = 4096


class Lengths:
    """The shapes that calls of one kind have had. They agree in all but the sizes of their axes."""

    def __init__(self, shapes: Pattern) -> None:
        self._pattern = shapes
        self._calls: Counter[Any] = Counter()
        #: The patterns for which the function could not be traced.
        self.failed: set[Pattern] = set()

    def pattern_for(self, shapes: Pattern) -> Pattern | None:
        """A pattern with names that fits these shapes and all before, or None for fixed sizes."""
        names: dict[Any, str] = {}

        def axis(old: int | str, new: int | str) -> int | str:
            # Axes that have always been equal share a name, which lets checks be proved.
            return old if old == new else names.setdefault((old, new), f"n_{len(names)}")

        self._pattern = tuple(tuple(map(axis, *x)) for x in zip(self._pattern, shapes, strict=True))
        if not names or self._pattern in self.failed:
            return None
        if self.is_short(shapes):
            if len(self._calls) > _MOST_COUNTED:
                self._calls.clear()
            self._calls[shapes] += 1
        return self._pattern if self._calls[shapes] <= costs.CALLS_BEFORE_FIXING else None

    def is_short(self, shapes: Sequence[Sequence[Any]]) -> bool:
        """Whether a named axis is so short in these shapes that its own code would be faster."""
        pairs = (
            x for both in zip(self._pattern, shapes, strict=True) for x in zip(*both, strict=True)
        )
        return any(isinstance(axis, str) and size <= costs.SHORT_AXIS for axis, size in pairs)
