"""Rewriting Python's expressions, so that each operation calls `symtensor.script.hooks`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from symtensor.script.liveness import is_reduction

#: The free variable through which rewritten code finds the hooks.
HOOKS = "_st_hooks"
_OPERATORS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and"},
    **{ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"},
}


def hook(name: str, *arguments: Any, at: ast.AST | None = None) -> ast.Call:
    """A call of one of the hooks. Arguments that are not syntax are constants."""
    operands = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    call: Any = ast.Call(ast.Attribute(variable(HOOKS), name, ast.Load()), operands, [])  # type: ignore[arg-type]
    if at is not None and hasattr(at, "lineno"):
        # Python charges a call of a method to the line of its name.
        ast.copy_location(call, at)
        vars(call.func).update(
            lineno=call.lineno, end_lineno=call.lineno, col_offset=0, end_col_offset=0
        )
    return call


def variable(name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    """A use of a variable."""
    return ast.Name(name, context())


def parameters(names: Sequence[str] = ()) -> ast.arguments:
    """The parameters of a function that takes these by position."""
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def deferred(body: ast.expr, names: Sequence[str] = ()) -> ast.Lambda:
    """A lambda."""
    return ast.Lambda(parameters(names), body)


def operator_name(op: ast.AST) -> str:
    """The name of an operator, as in its special method."""
    return _OPERATORS[type(op)]


def pattern_of(target: ast.expr) -> Any:
    """How a value is unpacked: None for not at all, "*" for a starred name, or a tuple of those."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(pattern_of, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _contains(nodes: Sequence[ast.AST], *kinds: type) -> bool:
    return any(isinstance(x, kinds) for node in nodes for x in ast.walk(node))


def _can_be_deferred(*nodes: ast.AST) -> bool:
    """Inside a lambda, these would bind or yield in the wrong function."""
    return not _contains(nodes, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


class ExpressionRewriter(ast.NodeTransformer):
    """`owner` is the class around the function, and `first` the name of its first parameter."""

    def __init__(self, owner: str | None, first: str | None) -> None:
        self.owner, self.first = owner, first

    def spelled(self, name: str) -> str:
        """A name as Python spells it inside a class."""
        is_private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{str(self.owner).lstrip('_')}{name}" if is_private else name

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_be_deferred(*node.values[1:]):
            return self._chain(node, list(map(self.test, node.values)))
        return hook("truth", self.unchecked(node), at=node)

    def unchecked(self, node: ast.expr) -> ast.expr:
        """An expression whose user can take a value that may be None."""
        return (
            hook("held_or_none", node, at=node) if isinstance(node, ast.Name) else self.visit(node)
        )

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop runs over. There, `zip` and the like need not give Python's iterators."""
        if not isinstance(node, ast.Call) or _contains(node.args, ast.Starred, ast.GeneratorExp):
            return self.visit(node)
        arguments = map(self.iterable, node.args) if _is_combiner(node) else None
        if arguments is None:
            return self.visit(node)
        call = hook("combine", self.visit(node.func), *arguments, at=node)
        call.keywords = list(map(self.visit, node.keywords))
        return call

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return hook("held", node, at=node) if isinstance(node.ctx, ast.Load) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return hook("binary", operator_name(node.op), *operands, at=node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("negated", self.test(node.operand), at=node)
        return hook("unary", operator_name(node.op), self.visit(node.operand), at=node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_be_deferred(*node.values[1:]):
            node.values = [hook("known", self.visit(x), "this test", at=x) for x in node.values]
            return node
        return self._chain(node, list(map(self.visit, node.values)))

    def _chain(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        result = values.pop()
        for value in reversed(values):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = hook(name, value, deferred(result), at=node)
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        is_deferred = _can_be_deferred(node.body, node.orelse)
        test, sides = self.test(node.test), (self.visit(node.body), self.visit(node.orelse))
        if not is_deferred:
            return ast.copy_location(ast.IfExp(test, *sides), node)
        return hook("choose", test, *map(deferred, sides), at=node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not _can_be_deferred(*node.comparators[1:]):
            return self.generic_visit(node)
        visit = self.unchecked if isinstance(node.ops[0], ast.Is | ast.IsNot) else self.visit
        left, right, *rest = map(visit, [node.left, *node.comparators])
        names = tuple(map(operator_name, node.ops))
        return hook("compare", names, left, right, *map(deferred, rest), at=node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        items = hook("Items", self.visit(node.value), at=node)
        return ast.copy_location(ast.Subscript(items, self.visit(node.slice), node.ctx), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        attributes = hook("Attributes", self.visit(node.value), at=node)
        name = ast.Constant(self.spelled(node.attr))
        return ast.copy_location(ast.Subscript(attributes, name, node.ctx), node)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            node.value = hook("iterate", node.value, at=node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", "") == "super" and not node.args and self.owner and self.first:
            node.args = [variable("__class__"), variable(self.first)]
        loops = self._loops(copy.deepcopy(node.args[0])) if is_reduction(node) else None
        self.generic_visit(node)
        first = ("call",) if loops is None else ("reduce", loops)
        call = hook(*first, node.func, *node.args, at=node)
        if loops is not None:
            call.args[2] = deferred(call.args[2])
        call.keywords = node.keywords
        return call

    def _loops(self, node: Any) -> ast.expr | None:
        """A comprehension as a function that calls its argument for each element, if it can be."""
        targets = [x for clause in node.generators for x in ast.walk(clause.target)]
        is_plain = not _contains(targets, ast.Starred, ast.Subscript, ast.Attribute)
        # A lambda would see the last value of the counter, and not that of its own step.
        if not is_plain or not _can_be_deferred(node) or _contains([node], ast.Lambda):
            return None
        body = ast.copy_location(
            ast.Call(variable("_st_emit"), [deferred(self.visit(node.elt))], []), node
        )
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                body = hook("when", self.test(condition), deferred(body), at=condition)
            names = _names_in(clause.target)
            names = [f"_st_{i}" if x in names[i + 1 :] else x for i, x in enumerate(names)]
            step = deferred(body, names)
            iterable = self.iterable(clause.iter)
            body = hook("each", iterable, pattern_of(clause.target), step, at=node)
        return deferred(body, ["_st_emit"])

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        loops = self._loops(node)
        return hook("listed", loops, at=node) if loops else self._made(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = hook("iterate", self.visit(node.iter), at=node.iter)
        node.target, node.ifs = self.visit(node.target), list(map(self.test, node.ifs))
        return node

    def _made(self, node: ast.expr) -> ast.expr:
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return self.generic_visit(node)  # type: ignore[return-value]
        return hook("made", self.generic_visit(node), at=node)

    visit_List = visit_Dict = visit_Set = _made
    visit_DictComp = visit_SetComp = visit_GeneratorExp = _made

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("joined", *map(self.visit, node.values), at=node)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return hook("formatted", self.visit(node.value), node.conversion, spec)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return node


def _is_combiner(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    return name in ("zip", "enumerate", "reversed", "product", "ndindex", "ndenumerate", "count")


def _names_in(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Name):
        return [target.id]
    return [name for x in target.elts for name in _names_in(x)]  # type: ignore[attr-defined]
