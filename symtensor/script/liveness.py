"""Which variables a statement assigns, and which of them later code may still read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Live = frozenset[str]
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NONE: Live = frozenset()


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. Of an inner function, only the node that defines it."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from walk([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            yield from walk(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> Live:
    """The variables that statements may bind or delete."""
    names: set[str | None] = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        else:
            names.add(getattr(node, "name", None))
    return frozenset(filter(None, names))


def written(nodes: Iterable[ast.AST]) -> Live:
    """The variables whose arrays the statements seem to write. It is a hint, and may be wrong."""
    names = set()
    for node in walk(nodes):
        is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        target = node.target if isinstance(node, ast.AugAssign) else node if is_store else None
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return frozenset(names)


def read(*nodes: ast.AST | None) -> Live:
    """The variables that occur in code other than as the target of an assignment."""
    inside = [x for node in nodes if node for x in ast.walk(node)]
    names = [x for x in inside if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)]
    names += [x.target for x in inside if isinstance(x, ast.AugAssign)]  # type: ignore[misc]
    return frozenset(x.id for x in names if isinstance(x, ast.Name))


def captured(body: Sequence[ast.stmt]) -> Live:
    """The variables that inner functions and generators may use at any time."""
    nodes = list(walk(body))
    consumed = {x.args[0] for x in nodes if is_reduction(x)}  # type: ignore[attr-defined]
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, (*_SCOPES, ast.GeneratorExp)) and node not in consumed:
            inside = list(ast.walk(node))
            own = {x.arg for x in ast.walk(getattr(node, "args", node)) if isinstance(x, ast.arg)}
            names.update(read(node) - own if hasattr(node, "args") else read(node))
            names.update(name for x in inside if isinstance(x, ast.Nonlocal) for name in x.names)
    return frozenset(names)


def is_reduction(node: ast.AST) -> bool:
    """Whether it is a call such as `sum(x * x for x in xs)`."""
    if not isinstance(node, ast.Call) or not node.args:
        return False
    name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
    consumers = ("sum", "min", "max", "any", "all", "prod", "fsum", "list")
    return name in consumers and isinstance(node.args[0], ast.GeneratorExp)


def is_endless(loop: ast.AST) -> bool:
    """Whether it is `while True`."""
    test = getattr(loop, "test", None)
    return isinstance(test, ast.Constant) and bool(test.value)


def jumps(statements: Iterable[ast.AST]) -> set[type]:
    """The kinds of jump by which control may leave the statements."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= jumps(node.body) & {ast.Return} | jumps(node.orelse)
        elif not isinstance(node, (*_SCOPES, ast.expr)):
            found |= jumps(ast.iter_child_nodes(node))
    return found


def never_ends(block: Sequence[ast.stmt]) -> bool:
    """Whether control cannot reach the end of a block."""

    def leaves(node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            return never_ends(node.body) and never_ends(node.orelse)
        if isinstance(node, ast.While):
            return is_endless(node) and ast.Break not in jumps(node.body)
        return isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)

    return any(map(leaves, block))


class Targets(NamedTuple):
    """What is live where `break` and `continue` lead, and what is live throughout."""

    always: Live
    at_break: Live = _NONE
    at_continue: Live = _NONE


class Liveness:
    """What is live around each statement of one function."""

    def __init__(self, body: Sequence[ast.stmt], always: Live) -> None:
        #: After the statement, if it ends in the ordinary way.
        self.after: dict[ast.stmt, Live] = {}
        #: Where a jump out of the statement may lead.
        self.at_jump: dict[ast.stmt, Live] = {}
        #: Between the steps of a loop.
        self.between: dict[ast.stmt, Live] = {}
        self._simple: dict[ast.stmt, tuple[Live, Live]] = {}
        self._block(body, always, Targets(always))

    def _block(self, block: Sequence[ast.stmt], live: Live, targets: Targets) -> Live:
        for node in reversed(block):
            self.after[node] = live = live | targets.always
            kinds = jumps([node])
            self.at_jump[node] = targets.always.union(
                targets.at_break if ast.Break in kinds else (),
                targets.at_continue if ast.Continue in kinds else (),
            )
            live = self._before(node, live, targets)
        return live | targets.always

    def _before(self, node: ast.stmt, live: Live, targets: Targets) -> Live:
        if isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise):
            return self.at_jump[node] | read(node)
        if isinstance(node, ast.If):
            sides = (self._block(side, live, targets) for side in (node.body, node.orelse))
            return read(node.test).union(*sides) - _surely_bound(node.test)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, targets)
        if isinstance(node, ast.With):
            return self._block(node.body, live, targets) | read(*node.items)
        if blocks := blocks_of(node):
            # Any part may follow any other.
            throughout = targets._replace(always=targets.always | live | read(node))
            return live.union(*(self._block(block, live, throughout) for block in blocks))
        if node not in self._simple:
            is_binding = not isinstance(node, ast.AnnAssign) or node.value is not None
            walrus = assigned(x for x in walk([node]) if isinstance(x, ast.NamedExpr))
            self._simple[node] = assigned([node]) - walrus if is_binding else _NONE, read(node)
        bound, used = self._simple[node]
        return (live - bound) | used

    def _loop(self, node: ast.For | ast.While, live: Live, targets: Targets) -> Live:
        at_end = self._block(node.orelse, live, targets)
        between = targets.always if is_endless(node) else at_end
        while True:
            head = between
            if isinstance(node, ast.While):
                head = (between | read(node.test)) - _surely_bound(node.test)
            start = self._block(node.body, head, Targets(targets.always, live, head))
            if isinstance(node, ast.For):
                start = (start - assigned([node.target])) | read(node.target) | targets.always
            if start <= between:
                self.between[node] = between
                return head | read(getattr(node, "iter", None))
            between |= start


def _surely_bound(test: ast.expr) -> Live:
    """The `x` of `(x := ...) > 0`, unless the test reads it first."""
    first = test.left if isinstance(test, ast.Compare) else test
    if not isinstance(first, ast.NamedExpr):
        return _NONE
    return frozenset([first.target.id]) - read(first.value)


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The blocks of a compound statement that defines no scope."""
    if isinstance(node, _SCOPES):
        return []
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = (getattr(x, field, None) for x in holders for field in ("body", "orelse", "finalbody"))
    return [block for block in found if block]
