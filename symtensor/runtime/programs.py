"""Compiled code that serves every trace of one form, whatever numbers its constants hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor.backprop.custom_gradient import CustomGradient
from symtensor.expr import tree
from symtensor.expr.graph import Compound, all_nodes
from symtensor.expr.leaves import Constant, Parameter, Variable, tensor
from symtensor.expr.node import Expr, Node
from symtensor.expr.patch import Patch
from symtensor.expr.primitives.host import DebugPrint
from symtensor.expr.size import Size, numbered
from symtensor.runtime.fixed_arguments import key_of
from symtensor.runtime.function import Function
from symtensor.runtime.graph import FunctionGraph

#: Each may hold data. A trace keeps its own program whether or not it is among these.
_MOST_PROGRAMS = 16


class Form:
    """A graph without the values of its constants. Graphs of equal keys differ in those alone."""

    def __init__(self, inputs: Sequence[Expr], roots: Sequence[Expr], layout: tree.Structure):
        self.inputs, self.roots, self.layout = inputs, roots, layout
        nodes = dict.fromkeys([*inputs, *all_nodes(roots)])
        self._numbers: dict[Any, int] = {node: i for i, node in enumerate(nodes)}
        self.constants = [x for x in nodes if isinstance(x, Expr) and isinstance(x.op, Constant)]
        self.fingerprints = [x.op.fingerprint for x in self.constants]  # type: ignore[attr-defined]
        self.key = (*map(self._node, nodes), self._plain(tuple(roots)), layout, repr(layout))

    def _number(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _node(self, node: Node) -> Any:
        # Errors cite the origin and the name.
        common = (type(node), node.origin, node.name, *map(self._number, node.deps))
        if isinstance(node, Compound):
            bodies = tuple((body.params, body.results) for body in node.bodies)
            parts = (node.settings(), getattr(node, "header", None), node.operands, node.types)
            return common, self._plain((*parts, bodies))
        assert isinstance(node, Expr)
        op: Any = node.op
        if isinstance(op, Constant | Parameter | Variable):
            op = type(op)
        elif isinstance(op, CustomGradient):
            # Its rule has been used by now.
            op = CustomGradient
        elif isinstance(op, DebugPrint):
            op = dataclasses.replace(op, site=self._number(("site", op.site)))
        return common, self._plain(op), node.dtype, self._plain(node.shape)

    def _plain(self, value: Any) -> Any:
        """`value` with numbers in place of the nodes in it."""
        if type(value) in (int, str, bool):
            return value
        if isinstance(value, tuple):
            return tuple(map(self._plain, value))
        if isinstance(value, Node):
            return Node, self._number(value)
        if isinstance(value, Size):
            return numbered(value, self._number)
        if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            fields = (x.name for x in dataclasses.fields(value) if x.compare)
            return type(value), *(self._plain(getattr(value, name)) for name in fields)
        return key_of(value) if isinstance(value, float | complex | np.generic) else value


class _Program(NamedTuple):
    """`fixed` has the fingerprint of each constant, or None for one that is an extra argument."""

    function: Function
    fixed: list[Any]


class Programs:
    """The compiled code of one jitted function.

    Constants are compiled in, where they make the best code. Those that a later trace of the same
    form changes become arguments, so changing them again costs no compilation.
    """

    def __init__(self, name: str | None, debug: bool) -> None:
        self._name, self._debug = name, debug
        self._by_form: dict[Any, _Program] = {}

    def find(self, form: Form) -> tuple[Function, list[np.ndarray]]:
        """A function for `form`, and the arguments that it takes after the form's inputs."""
        program = self._by_form.get(form.key)
        fixed = form.fingerprints
        if program is not None:
            fixed = [a if a == b else None for a, b in zip(program.fixed, fixed, strict=True)]
        varying = [x for x, kept in zip(form.constants, fixed, strict=True) if kept is None]
        if program is None or program.fixed != fixed:
            program = self._by_form[form.key] = _Program(self.compiled(form, varying), fixed)
            for key in list(self._by_form)[:-_MOST_PROGRAMS]:
                self._by_form.pop(key, None)
        return program.function, [x.op.value for x in varying]  # type: ignore[attr-defined]

    def compiled(self, form: Form, varying: Sequence[Expr] = ()) -> Function:
        """A new function for `form`, in which the constants `varying` are extra arguments."""
        extra = {x: tensor(x.name or x.alias or "outside", x.shape, x.dtype) for x in varying}
        outputs = form.layout.fill(Patch(extra).apply(list(form.roots)) if extra else form.roots)
        inputs = [*form.inputs, *extra.values()]
        # A jitted function chooses for itself which sizes to compile in.
        graph, name = FunctionGraph(inputs, outputs), self._name or "main"
        return Function(graph, "numba", name, self._debug, fixes_sizes=False)
