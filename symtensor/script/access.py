"""Reading and writing items and attributes."""

from __future__ import annotations

import collections
import functools
import types
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import Constant, as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.size import Size
from symtensor.script import tables
from symtensor.script.arrays import (
    Array,
    as_array,
    converted,
    current,
    held,
    is_symbolic,
    plain_index,
    spread_mask,
)
from symtensor.script.errors import refusal
from symtensor.script.lists import Growing, Rows
from symtensor.script.memory import Buffer
from symtensor.script.methods import Method, attribute_of
from symtensor.script.operators import changing, fresh, target_of
from symtensor.script.scalars import is_number
from symtensor.script.selections import Selection, gathered, is_same_mask
from symtensor.script.state import Entry, Field, tracer
from symtensor.script.users import (
    NOT_DEFINED,
    call_users,
    is_users,
    is_users_class,
    member,
    special,
)


class Key:
    """`Key()[i, j:]` is that index."""

    def __getitem__(self, index: Any) -> Any:
        return index


def _mask_in(index: Any, array: Array) -> Expr | None:
    """The index, if it is a mask that depends on data and covers every axis."""
    if not isinstance(index, Array | Expr) or index.dtype != BOOL or index.ndim != array.ndim:
        return None
    mask = as_expr(index)
    return None if isinstance(mask.op, Constant) else mask


def _read_only(x: Expr) -> Array:
    array = Array(Buffer(x))
    array.buffer.locked = (
        "an expression from outside the function cannot be written; write to a .copy()"
    )
    return array


def _unknown_key(owner: Any) -> Exception:
    return refusal(
        f"this {type(owner).__name__} is indexed by a value that is not known yet; "
        "keep its items in an array"
    )


class Items:
    """The items of an object."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, index: Any) -> Any:
        if (found := special(self.owner, "getitem", index)) is not NOT_DEFINED:
            return found
        owner, index = gathered(current(self.owner)), gathered(held(index))
        if isinstance(owner, Rows | Growing):
            return owner.get(index)
        if isinstance(owner, Expr):
            if not owner.shape:
                return owner[index] if index in ((), ...) else Array(Buffer(owner[index]))
            owner = _read_only(owner)
        elif is_symbolic(index) and isinstance(owner, np.ndarray):
            owner = as_array(owner)
        if isinstance(owner, Array):
            mask = _mask_in(index, owner)
            table = tables.indexed(owner, index)
            part = owner.get(index) if mask is None else Selection(owner.read(), mask)
            return tables.marked(part, table)
        if not is_symbolic(index):
            return self._known(owner, index)
        if type(owner).__name__ == "At":
            return owner[plain_index(index)]
        if isinstance(owner, tuple | list | range | collections.deque) and len(owner):
            items = list(map(held, owner))
            is_grid = all(
                type(x) in (tuple, list) and all(type(y) in (int, float) for y in x) for x in items
            )
            if all(map(is_number, items)) or (is_grid and len(set(map(len, items))) == 1):
                return Rows.of(items).get(index)
        raise _unknown_key(owner)

    def _known(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, collections.defaultdict) and index not in owner:
            changing(owner)
            return fresh(owner[index])
        item = owner[index]
        is_new = isinstance(owner, np.ndarray) or isinstance(index, slice)
        return held(fresh(item, owner) if is_new else item)

    def __setitem__(self, index: Any, value: Any) -> None:
        if special(self.owner, "setitem", index, value) is not NOT_DEFINED:
            return
        owner, index = gathered(current(self.owner)), gathered(held(index))
        if isinstance(owner, np.ndarray):
            owner = target_of(owner, index, value)
        if isinstance(owner, Array):
            tables.indexed(owner, index)
            mask = _mask_in(index, owner)
            if isinstance(value, Selection) and mask is not None and is_same_mask(mask, value.mask):
                old = owner.read()
                owner.write(where(spread_mask(mask, old), converted(value.values, old.dtype), old))
            else:
                owner.set(index, value)
        elif type(self.owner) is list and (
            is_symbolic(index) or (isinstance(owner, Rows) and is_number(value))
        ):
            if (
                isinstance(owner, Growing)
                or isinstance(index, slice)
                or id(self.owner) in tracer().merged
            ):
                raise _unknown_key(self.owner)
            rows = owner if isinstance(owner, Rows) else Rows.of(owner)
            tracer().contents(self.owner).set(rows.with_item(index, value))
        else:
            self._changing(index)[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._changing(index)[index]

    def _changing(self, index: Any) -> Any:
        owner = self.owner
        if is_symbolic(index) and not isinstance(owner, Expr):
            raise _unknown_key(owner)
        is_known = isinstance(owner, list | dict | collections.deque | np.ndarray | Expr)
        if tracer().traced_since and not is_known:
            raise refusal(
                f"a {type(owner).__name__} cannot be changed inside a compiled loop or branch"
            )
        return changing(owner)


class Attributes:
    """The attributes of an object, as items."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        owner = held(self.owner)
        if isinstance(owner, Array | Expr | Size | Selection):
            return attribute_of(owner, name)
        if isinstance(owner, np.ndarray) and name == "flat":
            return attribute_of(as_array(owner), name)
        if isinstance(owner, np.ndarray) and callable(getattr(np.ndarray, name, None)):
            return Method(owner, name)
        found = member(type(owner), name) if is_users_class(type(owner)) else None
        if isinstance(found, property) and is_users(found.fget):
            return call_users(found.fget, owner)  # type: ignore[arg-type]
        if isinstance(found, functools.cached_property) and name not in vars(owner):
            self[name] = call_users(found.func, owner)  # type: ignore[arg-type]
        return held(getattr(owner, name))

    def __setitem__(self, name: str, value: Any) -> None:
        found = member(type(self.owner), name)
        if isinstance(found, property) and is_users(found.fset):
            call_users(found.fset, self.owner, value)  # type: ignore[arg-type]
        else:
            setattr(touched(self.owner, name), name, value)

    def __delitem__(self, name: str) -> None:
        delattr(touched(self.owner, name), name)


def touched(owner: Any, name: str) -> Any:
    """`owner`, of which an attribute is about to change."""
    active = tracer()
    if isinstance(owner, Array | Expr) or (
        isinstance(owner, np.ndarray) and id(owner) in active.places
    ):
        raise refusal(f"`.{name}` of an array cannot be assigned; make a new array")
    if isinstance(member(type(changing(owner)), name), types.MemberDescriptorType):
        active.place(Field, owner, name, None).touch()
    elif isinstance(getattr(owner, "__dict__", None), dict):
        active.place(Entry, owner, name, vars(owner)).touch()
    elif active.traced_since:
        raise refusal(f"`.{name}` of this object cannot change inside a compiled loop or branch")
    return owner
