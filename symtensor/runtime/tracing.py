"""One run of a Python function on symbolic arguments, and how long its result stays right."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.registry import registered_rules
from symtensor.expr import state, tree
from symtensor.expr.dtypes import without_half
from symtensor.expr.leaves import as_expr, tensor
from symtensor.expr.node import Expr, is_weak
from symtensor.runtime.function import Function
from symtensor.runtime.integers import integer_test
from symtensor.runtime.outside.libraries import Unwatchable, global_draws
from symtensor.runtime.outside.snapshot import Snapshot
from symtensor.runtime.outside.watching import watch
from symtensor.runtime.pairing import Pairing
from symtensor.runtime.programs import Form, Programs

#: After watching has failed, this many calls are traced without trying it again.
_REST = 100
#: A check is given up if it takes this many seconds, and this many times as long as the trace.
_SLOW_CHECK, _SLOWER = 2e-3, 4


class Trace:
    """`fn` for one set of argument types. It is right for as long as `is_current()`.

    `leaves` are the arguments, and `traced` says which of them are data. `previous` is the trace
    that this one replaces.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        leaves: Sequence[Any],
        structure: tree.Structure,
        traced: Sequence[bool],
        programs: Programs,
        previous: Trace | None,
    ) -> None:
        #: Keys hold the ids of these, so they must stay alive.
        self.fixed = [x for x, flag in zip(leaves, traced, strict=True) if not flag]
        self.fixed += _in_structure(structure)
        self._rest: int = max(previous._rest - 1, 0) if previous else 0
        self._programs = programs
        snapshot = None if self._rest else self._watch(fn)
        draws, start = global_draws(), time.thread_time()
        with state.recording() as shared:
            self.form = _form(fn, leaves, structure, traced)
        seconds = time.thread_time() - start
        if snapshot is not None:
            for x, array in shared.items():
                snapshot.expect(functools.partial(getattr, x, "array"), array)
            is_kept = _is_same(draws, global_draws()) and self._is_worth(snapshot, seconds)
            snapshot = snapshot if is_kept else None
        self.is_current: Callable[[], bool] = bool if snapshot is None else snapshot.holds
        self.size = sum(x.size * x.dtype.itemsize for x in self.form.constants)
        self.size += snapshot.size if snapshot else 0
        self.integer_test = integer_test(self.form.inputs, self.form.roots)
        self.pairing = Pairing(self.form.inputs, self.form.roots)
        self.function, self.extra = programs.find(self.form)
        #: `function` for arrays in C order, without the checks that this trace's key has settled.
        self.call: Callable[..., Any] = self.function

    def _watch(self, fn: Callable[..., Any]) -> Snapshot | None:
        try:
            return watch(fn, registered_rules(), *self.fixed)
        except Unwatchable:
            self._rest = _REST
            return None

    def _is_worth(self, snapshot: Snapshot, seconds: float) -> bool:
        """A function that changes what it reads gives something else next time."""
        start = time.thread_time()
        holds = snapshot.holds()
        if time.thread_time() - start > max(_SLOW_CHECK, _SLOWER * seconds):
            # It reads a small part of much data.
            self._rest = _REST
        return holds and not self._rest

    @functools.cached_property
    def standalone(self) -> Function:
        """A function of the call's own arguments, with all else compiled in."""
        return self._programs.compiled(self.form) if self.extra else self.function


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_is_same(a[key], b.get(key)) for key in a)
    return bool(np.array_equal(a, b))


def _in_structure(structure: tree.Structure) -> list[Any]:
    """The keys of dicts and the classes of named tuples, which the function gets too."""
    found = [key for key in structure.keys if type(key) is not str]
    found += [structure.kind] if structure.keys and structure.kind is not dict else []
    return [*found, *(x for child in structure.children for x in _in_structure(child))]


def argument_labels(fn: Callable[..., Any], structure: tree.Structure) -> list[str]:
    """A name for each leaf of `(args, kwargs)`."""
    positional, keywords = structure.children
    try:
        params = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        params = []
    names = [p.name for p in params if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [names[i] if i < len(names) else f"arg_{i}" for i in range(len(positional.children))]
    pairs = zip([*names, *keywords.keys], [*positional.children, *keywords.children], strict=True)
    return [label for name, child in pairs for label in child.names(name)]


def _form(
    fn: Callable[..., Any], leaves: Sequence[Any], structure: tree.Structure, traced: Sequence[bool]
) -> Form:
    symbolic = list(leaves)
    inputs: list[Expr] = []
    for i, label in enumerate(argument_labels(fn, structure)):
        if traced[i]:
            array = np.asarray(leaves[i])
            symbolic[i] = tensor(label, array.shape, without_half(array.dtype))
            symbolic[i].weak = is_weak(leaves[i])
            inputs.append(symbolic[i])
    args, kwargs = structure.fill(symbolic)
    outputs, layout = tree.flatten(fn(*args, **kwargs))
    return Form(inputs, [as_expr(y) for y in outputs], layout)
