"""Keys for the arguments that jit does not trace."""

from __future__ import annotations

import dataclasses
import types
from typing import Any

import numpy as np

from symtensor.script.libraries import is_native

_DEEPEST = 20


def key_of(value: Any, depth: int = 0) -> Any:
    """A key that, unlike `==`, tells 2 from 2.0, 1 from True and 0.0 from -0.0, at any depth.

    An object that can change goes by its identity, so whoever keeps the key must keep the object.
    """
    kind = type(value)
    if kind is str or value is None:
        return value
    if kind in (bool, int, bytes) or isinstance(value, np.dtype):
        return kind, value
    if depth > _DEEPEST or kind.__hash__ in (None, object.__hash__):
        return id(value)
    if isinstance(value, types.MethodType):
        return kind, id(value.__func__), key_of(value.__self__, depth + 1)
    if isinstance(value, tuple | frozenset):
        return kind, *(key_of(item, depth + 1) for item in value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        fields = {name: getattr(value, name, None) for name in names}
        fields.update(getattr(value, "__dict__", {}))
        return kind, *((name, key_of(item, depth + 1)) for name, item in fields.items())
    if is_native(kind) and kind.__repr__ is not object.__repr__ and not callable(value):
        return kind, repr(value), value if value == value else None
    return id(value)
