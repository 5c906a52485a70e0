"""Simplification: local rewrites, merging of equal nodes, and pruning of unused results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symtensor.expr.graph import Body, Compound, Result, node_requirements
from symtensor.expr.identities import simpler
from symtensor.expr.leaves import Constant, Placeholder
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.elementwise import Elementwise
from symtensor.expr.primitives.markers import Label, Pin
from symtensor.expr.rewrite import Rewriter

#: A rewrite of one node whose inputs are simplified; None leaves it as it is.
Expansion = Callable[[Expr], Expr | None]

COMMUTATIVE = {"add", "multiply"}


def simplify(roots: Sequence[Expr], expansion: Expansion | None = None) -> list[Expr]:
    """Equal expressions in new nodes. Differentiate first: this erases identity and markers.

    The caller must keep the graph's requirements on sizes, except those that depend on data.
    """
    return _Simplifier(expansion).run(roots)


class _Simplifier(Rewriter):
    def __init__(self, expansion: Expansion | None) -> None:
        super().__init__({})
        self.expansion = expansion
        self.known: dict[tuple[Any, ...], Expr] = {}
        self.finished: set[Node] = set()
        #: The first parameter of the body that is being simplified.
        self.token: Expr | None = None

    def run(self, roots: Sequence[Expr], enter: Any = None) -> list[Expr]:
        return super().run(roots, lambda node: node not in self.finished)

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, Placeholder):
            return node
        new = self.copy(node)
        if isinstance(new.op, Label) and not _belongs_to_the_user(new.inputs[0]):
            return _annotated(new.inputs[0], new)
        serials = [x.serial for x in new.inputs]
        if isinstance(new.op, Elementwise) and new.op.function in COMMUTATIVE:
            serials.sort()
        key = (new.op, *serials, *([new.name, new.note] if isinstance(new.op, Label) else []))
        if key not in self.known:
            self.known[key] = self._reduced(new)
        found = self.known[key]
        return _annotated(self._kept_inside(found) if new.can_fail else found, new)

    def _kept_inside(self, x: Expr) -> Expr:
        """What can fail stays in its body, even if it turns out not to need the parameters."""
        if self.token is None or not (x.can_fail and x.inputs) or self.token.scope <= x.scope:
            return x
        return self.run([x.op(Pin()(x.inputs[0], self.token), *x.inputs[1:])])[0]

    def _reduced(self, node: Expr) -> Expr:
        found = None
        if isinstance(node.op, Label):
            found = None if node.name or node.note else node.inputs[0]
        elif not any(need.depends_on_data for need in node_requirements(node)):
            found = node.op.expand(*node.inputs)
            found = simpler(node) if found is None else found
        if found is None and self.expansion is not None:
            found = self.expansion(node)
        if found is None:
            self.finished.add(node)
            return node
        assert found.type == node.type, (node.op, found.type, node.type)
        return self.run([found])[0]

    def compound(self, node: Compound) -> Sequence[Expr]:
        results = node.rebuild(self)
        if not results:
            return results
        assert isinstance(results[0].op, Result)
        rebuilt = results[0].op.source
        found = rebuilt.simplified()
        if found is not None:
            return self.run(found)
        self.finished.update([rebuilt, *results])
        return results

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        # The body may be one that this pass has finished already, under its old parameters.
        self.finished.difference_update(body.nodes)
        self.finished.update(params)
        return super().body(body, params)

    def run_body(self, body: Body) -> list[Expr]:
        self.token = self.operand(body.params[0])
        return super().run_body(body)


def _belongs_to_the_user(x: Expr) -> bool:
    return isinstance(x.op, Placeholder) and not x.scope


def _annotated(kept: Expr, dropped: Expr) -> Expr:
    """`kept`, which takes over the name and comment of a node that was merged into it."""
    if kept is dropped or _belongs_to_the_user(kept):
        return kept
    if isinstance(kept.op, Constant) and not isinstance(dropped.op, Label):
        return kept
    kept.alias, kept.hint = kept.alias or dropped.alias, kept.hint or dropped.hint
    is_named_param = isinstance(kept.op, Placeholder) and kept.name
    if not kept.name or (isinstance(dropped.op, Label) and not is_named_param and dropped.name):
        kept.name = dropped.name
    if dropped.note and dropped.note not in (kept.note or "").split("; "):
        kept.note = f"{kept.note}; {dropped.note}" if kept.note else dropped.note
    return kept
