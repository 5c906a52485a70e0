"""One run of a Python function on symbolic arguments, and how long its result stays right."""

from __future__ import annotations

import functools
import inspect
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor.backprop.registry import registered_rules
from symtensor.expr import state, tree
from symtensor.expr.dtypes import without_half
from symtensor.expr.leaves import as_expr, tensor
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.origin import located
from symtensor.expr.size import formulas_compared
from symtensor.runtime.function import Function
from symtensor.runtime.integers import integer_test
from symtensor.runtime.lengths import Pattern
from symtensor.runtime.outside.snapshot import Snapshot
from symtensor.runtime.outside.watching import watch
from symtensor.runtime.pairing import Pairing
from symtensor.runtime.programs import Form, Programs
from symtensor.script.errors import Refused
from symtensor.script.libraries import Unwatchable, global_draws
from symtensor.script.state import tracer, tracing
from symtensor.script.tables import Table

#: After watching has failed, this many calls are traced without trying it again.
_REST = 100
#: A check is given up if it takes this many seconds, and this many times as long as the trace.
_SLOW_CHECK, _SLOWER = 2e-3, 4


class Call(NamedTuple):
    """The arguments of a call, as the leaves of `(args, kwargs)`, and which of them are data."""

    leaves: Sequence[Any]
    structure: tree.Structure
    is_data: Sequence[bool]
    tables: tuple[Table | None, ...]

    @property
    def data(self) -> list[Any]:
        return list(itertools.compress(self.leaves, self.is_data))


class Trace:
    """`fn` for one set of argument types. It is right for as long as `is_current()`.

    `previous` is the trace that this one replaces. With a `pattern`, some axes have names.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        call: Call,
        programs: Programs,
        previous: Trace | None,
        pattern: Pattern | None = None,
    ) -> None:
        #: Keys hold the ids of these, so they must stay alive.
        self.fixed = [x for x, flag in zip(call.leaves, call.is_data, strict=True) if not flag]
        self.fixed += _in_structure(call.structure)
        self.pattern = pattern
        self._rest: int = max(previous._rest - 1, 0) if previous else 0
        self._programs = programs
        snapshot = None if self._rest else self._watch(fn)
        draws, start = global_draws(), time.thread_time()
        compared = formulas_compared.by_user
        with state.recording() as shared, tracing() as active:
            self.form = _form(fn, call, pattern)
        if pattern and (active.needs_fixed_sizes or formulas_compared.by_user > compared):
            raise TypeError("the function looks at the values of its sizes")
        #: By position, the arguments that it writes: where, and whether their layout matters.
        self.written = {
            i: active.written[x] for i, x in enumerate(self.form.inputs) if x in active.written
        }
        self._outside = snapshot.arrays if snapshot else []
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

    def accepts(self, data: Sequence[Any]) -> bool:
        """Whether the sizes of these arguments are related as the function needs."""
        try:
            self.function._signature.arrays([*data, *self.extra], {})
        except ValueError:
            return False
        return True

    def require_separate(self, data: Sequence[Any]) -> None:
        """Refuse arguments for which working on copies would give another result than Python's."""
        for i, (origin, is_reshaped) in self.written.items():
            array, name = data[i], self.form.inputs[i].name
            others = [*data[:i], *data[i + 1 :], *(find() for find in self._outside)]
            if any(type(x) is np.ndarray and np.shares_memory(x, array) for x in others):
                reason = "shares memory with another array that the function reads; pass a .copy()"
            elif is_reshaped and not array.flags.c_contiguous:
                reason = "is reshaped, which copies it unless it is in C order; pass a .copy()"
            else:
                continue
            raise located(Refused, f"the argument {name!r} is written, and {reason}", origin)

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


def _form(fn: Callable[..., Any], call: Call, pattern: Pattern | None) -> Form:
    leaves, structure, is_data, tables = call
    symbolic = list(leaves)
    inputs: list[Expr] = []
    for i, label in enumerate(argument_labels(fn, structure)):
        if is_data[i]:
            array = np.asarray(leaves[i])
            symbolic[i] = tensor(
                label, pattern[len(inputs)] if pattern else array.shape, without_half(array.dtype)
            )
            symbolic[i].weak = is_weak(leaves[i])
            inputs.append(symbolic[i])
            tracer().tables[symbolic[i]] = tables[i]
    args, kwargs = structure.fill(symbolic)
    outputs, layout = tree.flatten(fn(*args, **kwargs))
    return Form(inputs, [as_expr(y) for y in outputs], layout)
