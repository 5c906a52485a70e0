"""Patch: simultaneous, type-checked substitution."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symtensor.expr import tree
from symtensor.expr.graph import Body, Compound, all_nodes
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import adopt_dtype
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import (
    Computed,
    Dim,
    Size,
    Symbol,
    leaves_of,
    of_atom,
    substitute,
)


class Patch:
    """Replaces expressions by others of the same type, all at once, inside loop bodies too.

    Replacements are not themselves patched, so `Patch({a: b, b: a})` swaps. Sizes that are
    spelled differently are checked when the result is called.
    """

    def __init__(self, replacements: Mapping[Expr, Any]) -> None:
        self.replacements = {old: _fitted(old, new) for old, new in replacements.items()}

    def apply(self, exprs: Any) -> Any:
        """An expression, or a nested container of them, with the replacements made."""
        leaves, structure = tree.flatten(exprs)
        roots = [as_expr(leaf) for leaf in leaves]
        return structure.fill(_Patcher(self.replacements, roots).run(roots))


def _fitted(old: Expr, new: Any) -> Expr:
    if not isinstance(old, Expr):
        raise located(TypeError, f"a Patch replaces expressions, not {old!r}")
    new = adopt_dtype(new, old.dtype) if is_weak(new) else as_expr(new)

    def context() -> str:
        return f"cannot replace {describe(old)} by {describe(new)}"

    if new.dtype != old.dtype:
        raise located(TypeError, f"{context()}: the dtypes differ")
    if new.ndim != old.ndim:
        raise located(ValueError, f"{context()}: the ranks differ")
    resize(new, old.shape, context)
    return new


class _Patcher(Rewriter):
    """Also renames the sizes that only the replaced expressions had, as no input gives them now."""

    def __init__(self, replacements: Mapping[Expr, Expr], roots: list[Expr]) -> None:
        self.renamed = _orphaned_sizes(replacements, roots)
        super().__init__({})
        self.replacements = {
            old: resize(new, tuple(map(self._rename, old.shape)), f"replacing {describe(old)}")
            if new.shape != old.shape or self.renamed
            else new
            for old, new in replacements.items()
        }
        self.done.update(self.replacements.items())
        self.inner_keys = [old for old in replacements if old.scope]

    def _rename(self, dim: Dim) -> Dim:
        def value_of(leaf: Symbol | Computed) -> Dim:
            return self.renamed.get(leaf, of_atom(leaf))

        return substitute(dim, value_of) if self.renamed else dim

    def size(self, dim: Dim) -> Dim:
        return super().size(self._rename(dim))

    def expr(self, node: Expr) -> Expr:
        if self.renamed and any(self._rename(dim) != dim for dim in node.op.sizes()):
            return self.copy(node)
        return super().expr(node)

    def reaches_into(self, node: Compound) -> bool:
        return bool(self.renamed) or (bool(self.inner_keys) and self._holds_key(node))

    def _holds_key(self, node: Compound) -> bool:
        inside = (n for body in node.bodies for n in body.nodes)
        return any(
            self._holds_key(n) if isinstance(n, Compound) else n in self.replacements
            for n in inside
        )

    def run_body(self, body: Body) -> list[Expr]:
        # A replacement for a node of the body is written in the body's old parameters.
        keys = [old for old in self.inner_keys if body.holds(old)]
        moved = Rewriter({})
        moved.done = dict(self.done)
        values = moved.run([self.replacements[old] for old in keys], body.holds)
        self.done.update(zip(keys, values, strict=True))
        return super().run_body(body)


def _orphaned_sizes(replacements: Mapping[Expr, Expr], roots: list[Expr]) -> dict[Any, Dim]:
    candidates: dict[Any, Dim] = {}
    for old, new in replacements.items():
        for was, now in zip(old.shape, new.shape, strict=True):
            if isinstance(was, Size) and isinstance(was.atom, Symbol) and was != now:
                candidates.setdefault(was.atom, now)
    if not candidates:
        return candidates
    remaining = Rewriter(
        {old: resize(new, old.shape, "") for old, new in replacements.items()}
    ).run(roots)
    for node in all_nodes(remaining):
        if isinstance(node, Expr) and not node.deps and not node.scope and not node.op.size_fields:
            for dim in node.shape:
                for leaf in leaves_of(dim):
                    candidates.pop(leaf, None)
    return candidates
