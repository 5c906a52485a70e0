"""Backward rules by name. A primitive's own rule is used unless one is registered in its place."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator
from typing import Any

from symtensor.expr.graph import Result
from symtensor.expr.leaves import Leaf
from symtensor.expr.node import Expr
from symtensor.expr.op import Op
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import TABLE, Elementwise
from symtensor.expr.primitives.reductions import COMBINERS, Reduce

#: `rule(bp, y, delta)` pushes `delta`, the gradient of `y`, to `y.inputs`.
Rule = Callable[[Any, Expr, Expr], object]

_registered: dict[str, Rule] = {}


def own_rule(bp: Any, y: Expr, delta: Expr) -> None:
    """The rule that the primitive defines."""
    y.op.backward(y, delta, bp)


def rule_for(op: Op) -> Rule:
    """The rule in force for a primitive."""
    return _registered.get(op.name, own_rule)


def registered_rules() -> dict[str, Rule]:
    """The rules that have been registered, in the dict that later ones go into."""
    return _registered


def is_built_in(rule: Rule) -> bool:
    """Whether `rule` is symtensor's own."""
    return (getattr(rule, "__module__", None) or "").startswith("symtensor.")


def _subclasses(kind: type[Op]) -> Iterator[type[Op]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _names() -> list[str]:
    kinds = (
        kind
        for kind in _subclasses(Op)
        if kind.backward is not Op.backward
        and not issubclass(kind, Leaf | Elementwise | Reduce | Result)
        and not isinstance(vars(kind).get("name"), property)
    )
    return sorted({*TABLE, *COMBINERS, *(object.__new__(kind).name for kind in kinds)})


def register_gradient(name: str, rule: Rule) -> Rule:
    """Replace the backward rule of a primitive, and return the old one so it can be put back.

    `rule(bp, y, delta)` gets the Backpropagation, the node and its gradient, and calls
    `bp.push_gradient_to(x, ...)` for each `x` in `y.inputs` that has one.
    """
    if name not in _names():
        close = [known for known in _names() if known.startswith(str(name))]
        close += difflib.get_close_matches(str(name), _names())
        hint = f"did you mean {close[0]!r}?" if close else "see st.show_registry()"
        raise located(ValueError, f"no primitive is called {name!r}; {hint}")
    if not callable(rule):
        raise located(TypeError, f"the rule for {name!r} must be a function, not {rule!r}")
    previous = _registered.get(name, own_rule)
    _registered[name] = rule
    return previous


def show_registry() -> str:
    """Print the name of each primitive and where its backward rule comes from; return the text."""
    lines = []
    for name in _names():
        rule = _registered.get(name, own_rule)
        source = "built in" if is_built_in(rule) else getattr(rule, "__name__", rule)
        lines.append(f"{name:20} {source}")
    text = "\n".join(lines)
    print(text)
    return text
