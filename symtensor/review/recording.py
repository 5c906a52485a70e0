"""The values that an export checks itself against."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symtensor.expr.graph import all_nodes
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.size import substitute
from symtensor.loop.control import While
from symtensor.review import selfcheck
from symtensor.review.model import Model
from symtensor.review.selfcheck import Arrays, Gradient, Run

#: What every named size is set to, in the order in which these are tried.
_SIZES = (6, 32)
_REFUSALS = (ValueError, IndexError, RuntimeError, ArithmeticError, AssertionError, MemoryError)


@dataclass
class Record:
    """Arguments, and what the function made of them."""

    arguments: Arrays
    #: The attempt with which `selfcheck.made_up` gives the arguments, unless the user gave them.
    attempt: int | None
    results: Arrays
    gradients: list[Gradient]
    #: The positions of the outputs that are derivatives, but not among those gradients.
    unchecked: list[int]


def record(model: Model, run: Run, example: Arrays | None) -> Record | None:
    """What `run` gives for the example, or else for the first made-up arguments that suit it."""
    shared = [np.asarray(x.array) for x in model.shared]
    if example is not None:
        return _recorded(model, run, example, None, run([*example, *shared]))
    # A loop without a limit might never end on arguments that it was not meant for.
    if any(isinstance(x, While) and x.limit is None for x in all_nodes(model.roots)):
        return None
    for attempt, arguments in _made_up(model):
        try:
            results = run([*arguments, *shared])
        except _REFUSALS:
            continue
        if all(np.isfinite(x).all() for x in results):
            return _recorded(model, run, arguments, attempt, results)
    return None


def _made_up(model: Model) -> Iterator[tuple[int, Arrays]]:
    sizes = _SIZES if model.sizes else _SIZES[:1]
    for size, attempt in itertools.product(sizes, range(len(selfcheck.RANGES))):
        types = [
            (x.dtype.name, tuple(max(substitute(dim, lambda _: size), 0) for dim in x.shape))  # noqa: B023
            for x in model.inputs
        ]
        yield attempt, selfcheck.made_up(types, attempt)


def _recorded(
    model: Model, run: Run, arguments: Arrays, attempt: int | None, results: Arrays
) -> Record:
    """An output counts as a gradient if it is a derivative and finite differences agree with it."""
    arrays = [*arguments, *(np.asarray(x.array) for x in model.shared)]
    outputs = list(enumerate(model.roots[: len(model.roots) - len(model.updated)]))
    floats = [(i, x) for i, x in outputs if x.dtype.kind == "f"]
    derived = [
        i for i, x in floats if any(isinstance(y.origin, DerivativeOrigin) for y in all_nodes([x]))
    ]
    scalars = [i for i, x in floats if not x.shape]
    found: dict[int, Gradient] = {}
    for position, x in enumerate(arrays):
        left = [i for i in derived if i not in found and results[i].shape == x.shape]
        if not left or not scalars or x.dtype.kind != "f":
            continue
        try:
            change, effects = selfcheck.finite_difference(run, arrays, position)
        except _REFUSALS:
            continue
        for i, value in itertools.product(left, scalars):
            # The margin leaves room for the rounding of another machine.
            if effects[value] and selfcheck.mismatch(results[i], change, effects[value]) < 0.5:
                found.setdefault(i, Gradient(value, i, position))
    unchecked = [i for i in derived if i not in found]
    return Record(arguments, attempt, results, list(found.values()), unchecked)
