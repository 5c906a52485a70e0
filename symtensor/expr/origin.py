"""Which line of the user's code built a node, and errors that say so."""

import functools
import os
import sys
import threading
from types import FrameType
from typing import NamedTuple, TypeVar

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
#: A cached property runs from a frame of functools.
_NOT_THE_USERS = (_PACKAGE, functools.__file__)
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


_inherited = _Inherited()


def current_origin() -> Origin:
    """The innermost caller outside this package, unless a pass is working on behalf of a node."""
    if _inherited.origin is not None:
        return _inherited.origin
    frame = _users_frame()
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def inherited_origin() -> Origin | None:
    """The origin of the node on whose behalf a pass is working, if there is one."""
    return _inherited.origin


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs this package's code, or the comparison of one of its dataclasses."""
    return frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_code.co_name == "__eq__"


def _users_frame() -> FrameType:
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame


def variables_holding(value: object) -> list[str]:
    """The names that the user's running function has for `value`."""
    variables = {} if _inherited.origin is not None else _users_frame().f_locals
    if len(variables) > _MOST_VARIABLES:
        return []
    return [name for name, held in variables.items() if held is value and name[:1] != "_"]


class building_for:
    """Within this block, new nodes and errors cite `origin` as the user's line."""

    __slots__ = ("origin", "outer")

    def __init__(self, origin: Origin | None) -> None:
        self.origin = origin

    def __enter__(self) -> None:
        self.outer, _inherited.origin = _inherited.origin, self.origin

    def __exit__(self, *_: object) -> None:
        _inherited.origin = self.outer


class ShapeTypeError(TypeError, ValueError):
    """Both kinds of error: a shape is part of a type, but NumPy raises ValueError for one."""


def located(kind: type[_E], message: str, origin: Origin | None = None) -> _E:
    """An error of the given kind whose message ends with the user's line."""
    return kind(f"{message} (at {origin or current_origin()})")
