"""A function whose loops have a state of a named size gets code of its own for that size.

The sizes of the first call are compiled in. Other sizes share the general program, until one set
of them has run enough steps to repay a compilation. A length is never compiled in, but whether it
is short or very long may be, since that decides how much a loop keeps for its gradient.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor import costs
from symtensor.expr.graph import all_nodes, toposort
from symtensor.expr.leaves import SizeValue, tensor
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import building_for, current_origin
from symtensor.expr.patch import Patch
from symtensor.expr.primitives.collectives import is_collective
from symtensor.expr.size import Dim, Symbol, computed_in, leaves_of, of_atom, substitute
from symtensor.loop.control import While
from symtensor.loop.loop import Loop
from symtensor.loop.passes.recomputing import history_bytes
from symtensor.loop.passes.reusing import reusable_bytes
from symtensor.runtime.arguments import Signature
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.loading import Run

_MOST_COUNTED = 4096


def variants_of(graph: FunctionGraph, name: str, fixes_sizes: bool) -> Variants | None:
    """The programs of a graph, or None if one program suits all its sizes.

    Without `fixes_sizes`, only a call that needs checkpoints gets a program of its own.
    """
    nodes = list(all_nodes(graph.roots)) if graph.sizes and costs.MOST_VARIANTS else []
    # Ranks must run the same code to keep their weights equal, whatever the sizes of their batches.
    if any(map(is_collective, nodes)):
        return None
    symbols = _state_sizes(graph, nodes) if fixes_sizes else []
    reusable = reusable_bytes(nodes) if fixes_sizes else []
    named = (x for x in history_bytes(nodes) if not isinstance(x, int))
    histories = [x for x in named if _symbols([x]) <= set(graph.sizes)]
    if not (symbols or reusable or histories):
        return None
    return Variants(graph, name, symbols, reusable, histories)


def _state_sizes(graph: FunctionGraph, nodes: Sequence[Node]) -> list[Symbol]:
    """The named sizes of what loops carry or read in each step, unless they count steps too."""
    dims: list[Dim] = []
    lengths: list[Dim] = []
    for node in nodes:
        if isinstance(node, Loop) and not node.header.is_adjoint:
            dims += (dim for param in node.body.params for dim in param.shape)
        elif isinstance(node, While):
            dims += (dim for x in node.inits for dim in x.shape)
        # An inner loop may well run over the states.
        if isinstance(node, Loop) and not node.scope:
            lengths += [node.length, *_sizes_read_by(computed_in([node.length]))]
        elif isinstance(node, While) and not node.scope:
            counters = [x for x in node.inits if x.dtype.kind in "iu"]
            lengths += _sizes_read_by([*node.test.results, *counters])
    found = _symbols(dims) - _symbols(lengths)
    return [symbol for symbol in graph.sizes if symbol in found]


def _sizes_read_by(values: Sequence[Expr]) -> list[Dim]:
    """The sizes that some values are computed from by the arithmetic of integers."""

    def is_counting(x: Node) -> bool:
        return isinstance(x, Expr) and not x.shape and x.dtype.kind in "biu"

    ops = (x.op for x in toposort(values, is_counting) if isinstance(x, Expr))
    return [op.size for op in ops if isinstance(op, SizeValue)]


def _symbols(dims: Iterable[Dim]) -> set[Any]:
    return {leaf for dim in dims for leaf in leaves_of(dim)}


def _lengths_of_loops(graph: FunctionGraph) -> list[Dim]:
    """The steps of each outermost loop, or a guess where the shapes do not decide them."""
    loops = (x for x in toposort(graph.roots) if isinstance(x, Loop | While))
    lengths = (x.length if isinstance(x, Loop) else costs.LIKELY_STEPS for x in loops)
    known = [x if _symbols([x]) <= set(graph.sizes) else costs.LIKELY_STEPS for x in lengths]
    return known or [costs.LIKELY_STEPS]


def _with_sizes(graph: FunctionGraph, values: dict[Any, int]) -> FunctionGraph:
    """The graph for some values of its sizes. Its caller has checked the old requirements."""
    inputs = {}
    for x in graph.inputs:
        shape = tuple(substitute(dim, lambda s: values.get(s, of_atom(s))) for dim in x.shape)
        if shape != x.shape:
            with building_for(x.origin):
                inputs[x] = tensor(x.name or "input", shape, x.dtype)
    fixed = object.__new__(FunctionGraph)
    vars(fixed).update(vars(graph))
    fixed.inputs = [inputs.get(x, x) for x in graph.inputs]
    fixed.roots = Patch(inputs).apply(list(graph.roots))
    for new, old in zip(fixed.roots, graph.roots, strict=True):
        new.alias = new.alias or old.alias
    kept = ((symbol, x, axis) for symbol, (x, axis) in graph.sizes.items() if symbol not in values)
    fixed.sizes = {symbol: (inputs.get(x, x), axis) for symbol, x, axis in kept}
    fixed.requirements = []
    return fixed


class _Key(NamedTuple):
    #: The sizes of the state. One that is 0 here stays named.
    sizes: tuple[int, ...]
    is_short: bool
    #: If a history may be too large, the number of binary digits in its size, and otherwise 0.
    magnitude: int


class _Variant(NamedTuple):
    source: str
    run: Run


class Variants:
    """The programs of one graph. Calling this runs the one that suits the arguments."""

    def __init__(
        self,
        graph: FunctionGraph,
        name: str,
        symbols: Sequence[Symbol],
        reusable: Sequence[Dim],
        histories: Sequence[Dim],
    ) -> None:
        self._graph, self._name, self._symbols = graph, name, symbols
        self._reusable, self._histories = reusable, histories
        self._origin, self._lengths = current_origin(), _lengths_of_loops(graph)
        positions = {x: i for i, x in enumerate(graph.inputs)}
        self._axes = [(positions[x], axis) for x, axis in graph.sizes.values()]
        self._seen: dict[tuple[int, ...], tuple[_Key, int]] = {}
        self._by_key: dict[_Key, _Variant] = {}
        self._steps: Counter[_Key] = Counter()
        self._general: _Variant | None = None
        self._latest: _Variant | None = None
        if not (symbols or reusable):
            self._latest = self._for_any_sizes()  # which all but the largest calls run

    @property
    def source(self) -> str:
        """The text that the latest call ran, or the general program before the first call."""
        from symtensor.runtime.cpu import CpuProgram

        return (self._latest or CpuProgram(self._graph, self._name, compiled=True)).source

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        sizes = tuple([arrays[i].shape[axis] for i, axis in self._axes])
        key, steps = self._seen.get(sizes) or self._measure(sizes)
        self._latest = variant = self._by_key.get(key) or self._choose(key, steps, sizes)
        return variant.run(*arrays)

    def _measure(self, sizes: tuple[int, ...]) -> tuple[_Key, int]:
        """What to compile in for a call, and how many steps that call takes."""
        bound: dict[Any, int] = dict(zip(self._graph.sizes, sizes, strict=True))
        fixed = [bound[x] if bound[x] <= costs.LARGEST_FIXED_STATE else 0 for x in self._symbols]
        reusable = [substitute(x, bound.__getitem__) for x in self._reusable]
        is_short = bool(reusable) and max(reusable) <= costs.REUSED_BYTES
        histories = (substitute(x, bound.__getitem__) for x in self._histories)
        largest = max(histories, default=0)
        magnitude = largest.bit_length() if largest > costs.LARGEST_HISTORY else 0
        steps = sum(substitute(x, bound.__getitem__) for x in self._lengths)
        if len(self._seen) > _MOST_COUNTED:
            self._seen.clear()
            self._steps.clear()
        self._seen[sizes] = found = _Key(tuple(fixed), is_short, magnitude), steps
        return found

    def _choose(self, key: _Key, steps: int, sizes: tuple[int, ...]) -> _Variant:
        if not self._is_worth_compiling(key, steps):
            if not key.magnitude:
                return self._for_any_sizes()
            key = _Key((0,) * len(key.sizes), False, key.magnitude)
        if key not in self._by_key:
            self._by_key[key] = self._fixed(key, sizes)
        return self._by_key[key]

    def _is_worth_compiling(self, key: _Key, steps: int) -> bool:
        if not (any(key.sizes) or key.is_short) or len(self._by_key) >= costs.MOST_VARIANTS:
            return False
        if not (self._general or self._by_key):
            return True
        # Steps are counted, and not seconds, so that a script rounds alike in every run.
        self._steps[key] += steps
        return self._steps[key] > costs.STEPS_BEFORE_FIXING

    def _fixed(self, key: _Key, sizes: tuple[int, ...]) -> _Variant:
        values = {x: size for x, size in zip(self._symbols, key.sizes, strict=True) if size}
        try:
            with building_for(self._origin):
                graph = _with_sizes(self._graph, values)
                graph.has_short_loops = key.is_short
                if key.magnitude:
                    graph.likely_sizes = dict(zip(self._graph.sizes, sizes, strict=True))
                return self._compiled(graph)
        except (ArithmeticError, IndexError, ValueError):
            # What cannot be built for these sizes may lie in a branch that no call takes.
            return self._for_any_sizes()

    def _for_any_sizes(self) -> _Variant:
        if self._general is None:
            with building_for(self._origin):
                self._general = self._compiled(self._graph)
        return self._general

    def _compiled(self, graph: FunctionGraph) -> _Variant:
        from symtensor.runtime.warm import start

        program, run = start(graph, self._name)
        further = [need for need in program.requirements if need not in self._graph.requirements]
        if not further:
            return _Variant(program.source, run)
        signature = Signature(self._name, graph.inputs, graph.sizes, further)

        def checked(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            signature.check_shapes(arrays[: len(graph.inputs)])
            return run(*arrays)

        return _Variant(program.source, checked)
