"""Everything that a rewritten function calls, and the way into one from expressions."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.script import protocols as protocols
from symtensor.script.access import Attributes as Attributes, Items as Items, Key as Key
from symtensor.script.arrays import Array, held as held, is_symbolic
from symtensor.script.branches import (
    Block,
    both as both,
    branch,
    break_ as break_,
    choose as choose,
    continue_ as continue_,
    either as either,
    if_ as if_,
    negated as negated,
    return_ as return_,
    truth as truth,
    unless_jumped as unless_jumped,
)
from symtensor.script.calls import call as call
from symtensor.script.checks import Optional, is_programs_own, raised as raised
from symtensor.script.errors import is_located, refusal
from symtensor.script.folds import FOLDS, Producer
from symtensor.script.loops import each as each, for_ as for_, while_ as while_
from symtensor.script.operators import (
    binary as binary,
    compare as compare,
    unary as unary,
    updated as updated,
)
from symtensor.script.sequences import combined, iterate as iterate, unpacked as unpacked
from symtensor.script.state import (
    Entry,
    Frame,
    Place,
    Variable,
    made as made,
    tracer,
    tracing,
)
from symtensor.script.text import formatted as formatted, joined as joined
from symtensor.script.users import NOT_DEFINED, special


def run(body: Any, cells: Any, shared: Sequence[str], global_names: Sequence[str]) -> Any:
    """Run the body of a function. `cells` closes over its variables, the `shared` ones too."""
    with tracing() as active:
        variables = places_of(cells, shared, global_names)
        frame = Frame(sys._getframe(1).f_code.co_name, variables)
        active.frames.append(frame)
        try:
            body()
        finally:
            active.frames.pop()
        return frame.result.value


def places_of(cells: Any, shared: Sequence[str], global_names: Sequence[str]) -> dict[str, Place]:
    """The variables that `cells` closes over, and globals. Those that others own may now change."""
    active, variables = tracer(), {}
    for label, cell in zip(cells.__code__.co_freevars, cells.__closure__ or (), strict=True):
        if id(cell) not in active.places:
            active.places[id(cell)] = Variable(label, cell, 0 if label in shared else None)
        variables[label] = active.places[id(cell)]
    for label in global_names:
        variables[label] = active.place(Entry, cells.__globals__, label, cells.__globals__)
    for label in (*shared, *global_names):
        variables[label].touch()
    return variables


def name(value: Any, label: str) -> None:
    """Let the emitted source call a value as the user does."""
    if isinstance(value, np.ndarray) and value.base is None:
        tracer().labels[id(value)] = label
    if isinstance(value, Array) and value.store is value.buffer and value.buffer.label == "array":
        value.buffer.label, value = label, value.buffer.value
    if isinstance(value, Expr) and value.alias is None and label[0] != "_":
        value.alias = None if value.name or isinstance(value.op, Constant) else label


def held_or_none(value: Any) -> Any:
    """`held`, for code that tests whether a value is None."""
    return value if isinstance(value, Optional) else held(value)


def known(value: Any, what: str) -> Any:
    """A value that Python itself has to look at."""
    if is_symbolic(value):
        raise refusal(f"{what} is not known yet; write it with `if` statements")
    return value


def combine(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of `zip` or the like, whose result a loop runs over."""
    return combined(function, *args, **kwargs) or call(function, *args, **kwargs)


def when(test: Any, then: Block) -> None:
    """An `if` of a comprehension."""
    branch(test, then, None)


def listed(produce: Producer) -> list[Any]:
    """A list comprehension."""
    items = made([])
    produce(lambda element: call(items.append, element()))
    return items


def reduce(produce: Producer, function: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(generator(), ...)`, where `produce` runs the loops of that generator."""
    if function is list:
        return listed(produce)
    if id(function) not in FOLDS:
        return call(function, generator(), *args, **kwargs)
    if kwargs.get("key") is not None:
        kwargs["key"] = functools.partial(call, kwargs["key"])
    return FOLDS[id(function)](produce, *args, **kwargs)


def decorator(function: Any) -> Callable[[Any], Any]:
    """A decorator of an inner function."""
    return functools.partial(call, function)


def assert_(test: Any, message: Callable[[], Any]) -> None:
    """An `assert` statement."""

    def fail() -> None:
        text = str(formatted(message()))
        raise raised(located(AssertionError, text), text)

    branch(negated(test), fail, None)


class Entered:
    """The manager of a `with`. Its methods are traced, if they are the user's."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return self._call("enter")

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        is_swallowed = self._call("exit", kind, error, traceback)
        return is_swallowed and error is not None and not is_located(error)

    def _call(self, name: str, *args: Any) -> Any:
        found = special(self.manager, name, *args)
        return getattr(self.manager, f"__{name}__")(*args) if found is NOT_DEFINED else found


class Trying:
    """The body of a `try`. Its handlers cannot run for an error that only a call will find."""

    def __init__(self, handled: Callable[[], tuple[Any, ...]]) -> None:
        self.handled = handled

    def __enter__(self) -> None:
        self.checks, self.index_checks = tracer().checks, tracer().index_checks

    def __exit__(self, failure: Any, *_: Any) -> None:
        active = tracer()
        has_indexed = active.index_checks > self.index_checks
        if active.checks > self.checks or (has_indexed and issubclass(IndexError, self.handled())):
            raise refusal(
                "`except` cannot catch an error that depends on data; test for its cause instead"
            )


def caught() -> None:
    """The start of a handler, which must not swallow a failure to trace."""
    error = sys.exception()
    if error is not None and not is_programs_own(error) and is_located(error):
        raise error


@contextlib.contextmanager
def finishing() -> Iterator[None]:
    """A `finally` block, which runs whatever jump has been made."""
    frames = tracer().frames
    places = [*frames[-1].flags, frames[-1].result] if frames else []
    values = [place.value for place in places]
    if frames:
        frames[-1].clear()
    yield
    for place, value in zip(places, values, strict=True):
        place.set(value)
