"""Which line of the user's code built a node, and errors that say so."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple, TypeVar

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
#: A cached property runs from a frame of functools.
_NOT_THE_USERS = (_PACKAGE, functools.__file__)
#: These libraries write loops of their own, whose variables emitted source is named after.
_WITH_LOOPS = tuple(f"{_PACKAGE}{name}{os.sep}" for name in ("solve", "filters"))
#: Searching a larger namespace for every node would make building slow.
_MOST_VARIABLES = 500
_E = TypeVar("_E", bound=BaseException)


class Origin(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class DerivativeOrigin(Origin):
    """The line whose derivative a node is part of. It equals that line's own origin."""

    __slots__ = ()


class _Inherited(threading.local):
    origin: Origin | None = None
    #: The calls that have built nodes, while somebody collects them.
    frames: dict[FrameType, None] | None = None


_inherited = _Inherited()


def current_origin() -> Origin:
    """The innermost caller outside this package, unless a pass is working on behalf of a node."""
    if _inherited.origin is not None:
        return _inherited.origin
    frame = _users_frame()
    if _inherited.frames is not None:
        _inherited.frames[frame] = None
        inner: FrameType | None = sys._getframe(1)
        while inner is not None and inner is not frame:
            if inner.f_code.co_filename.startswith(_WITH_LOOPS):
                _inherited.frames[inner] = None
            inner = inner.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def inherited_origin() -> Origin | None:
    """The origin of the node on whose behalf a pass is working, if there is one."""
    return _inherited.origin


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs this package's code, or the comparison of one of its dataclasses."""
    return frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_code.co_name == "__eq__"


def _users_frame(frame: FrameType | None = None) -> FrameType:
    frame = frame or sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame


def variables_holding(value: object) -> list[str]:
    """The names that the user's running function has for `value`."""
    found: list[str] = []
    frame = None if _inherited.origin is not None else _users_frame()
    while frame is not None:
        names = [name for name, held in _variables(frame) if held is value]
        found = names or found
        # A helper's parameter gives way to what its caller calls the value.
        is_given = names and set(names) <= set(frame.f_code.co_varnames[: frame.f_code.co_argcount])
        frame = _users_frame(frame.f_back) if is_given and frame.f_back else None
    return found


def _variables(frame: FrameType) -> list[tuple[str, object]]:
    variables = frame.f_locals
    if len(variables) > _MOST_VARIABLES:
        return []
    return [(name, held) for name, held in variables.items() if name[:1].isalpha()]


@contextmanager
def last_variables() -> Iterator[list[tuple[str, object, bool]]]:
    """A list that ends up with the variables of the calls that built nodes in this block.

    Each has its name, its value, and whether it is the user's. Those of a library come last.
    """
    found: list[tuple[str, object, bool]] = []
    outer, frames = _inherited.frames, dict[FrameType, None]()
    _inherited.frames = frames
    try:
        yield found
    finally:
        _inherited.frames = outer
    for frame in sorted(frames, key=is_ours):
        code = frame.f_code
        # What a library's function is given has a better name where it was made.
        given = (*code.co_varnames[: code.co_argcount], *code.co_freevars)
        if not is_ours(frame):
            found += ((name, value, True) for name, value in _variables(frame))
        elif code.co_name.isidentifier():
            found += (
                (name, value, False) for name, value in _variables(frame) if name not in given
            )


class building_for:
    """Within this block, new nodes and errors cite `origin` as the user's line."""

    __slots__ = ("origin", "outer")

    def __init__(self, origin: Origin | None) -> None:
        self.origin = origin

    def __enter__(self) -> None:
        self.outer, _inherited.origin = _inherited.origin, self.origin

    def __exit__(self, *_: object) -> None:
        _inherited.origin = self.outer


def adding_for(term: Origin) -> building_for:
    """Within a backward rule, adding or masking a `term` is charged to that term's line."""
    own = _inherited.origin
    is_derived = isinstance(own, DerivativeOrigin) and isinstance(term, DerivativeOrigin)
    return building_for(term if is_derived else own)


class ShapeTypeError(TypeError, ValueError):
    """Both kinds of error: a shape is part of a type, but NumPy raises ValueError for one."""


def located(kind: type[_E], message: str, origin: Origin | None = None) -> _E:
    """An error of the given kind whose message ends with the user's line."""
    return kind(f"{message} (at {origin or current_origin()})")
