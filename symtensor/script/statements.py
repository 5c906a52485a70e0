"""Rewriting Python's statements. Each block becomes a function, which a hook may trace or run.

A jump sets flags of the running call, and whatever follows it runs only if they are clear.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from symtensor.script import liveness
from symtensor.script.expressions import (
    ExpressionRewriter,
    deferred,
    hook,
    operator_name,
    parameters,
    pattern_of,
    variable,
)
from symtensor.script.liveness import Live, assigned, jumps, never_ends, walk
from symtensor.script.source import Definition

Block = list[ast.stmt]


def rewritten(node: Definition, owner: str | None) -> Definition:
    """A function, changed in place. `owner` is the class around it."""
    if isinstance(node, ast.Lambda):
        node.body = _Rewriter(node, owner).visit(node.body)
    else:
        node.body = _Rewriter(node, owner).function(node)
    return node


def _nested(block: Block) -> Block:
    """What follows `if ...: continue` moves into its `else`, where it needs no test of its own."""
    for i, node in enumerate(block):
        if never_ends([node]):
            del block[i + 1 :]
        elif isinstance(node, ast.If):
            for leaving, staying in ((node.body, node.orelse), (node.orelse, node.body)):
                if never_ends(leaving) and jumps(leaving):
                    staying += block[i + 1 :]
                    del block[i + 1 :]
        for inner in liveness.blocks_of(node):
            _nested(inner)
    return block


def _define(name: str, names: Sequence[str], body: Block) -> ast.stmt:
    node: Any = ast.parse(f"def {name}(): pass").body[0]
    node.args, node.body = parameters(names), body or [ast.Pass()]
    for field in ("lineno", "end_lineno", "col_offset", "end_col_offset"):
        delattr(node, field)
    return node


class _Rewriter(ExpressionRewriter):
    def __init__(self, node: Definition, owner: str | None) -> None:
        positional = [*node.args.posonlyargs, *node.args.args]
        super().__init__(owner, positional[0].arg if positional else None)
        self.numbers = itertools.count()
        self.globals: Live = frozenset()
        #: A generator keeps its own control flow, which cannot then depend on data.
        self.is_traced = False

    def function(self, node: ast.FunctionDef) -> Block:
        nodes = list(walk(node.body))
        is_generator = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in nodes)
        if is_generator or any(jumps(getattr(x, "finalbody", ())) for x in nodes):
            return self.block(node.body)
        self.is_traced = True
        declared = [x for x in nodes if isinstance(x, ast.Global | ast.Nonlocal)]
        self.globals = frozenset(n for x in declared if isinstance(x, ast.Global) for n in x.names)
        outer = frozenset(name for x in declared for name in x.names)
        arguments = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        names = assigned(node.body)
        end = ast.Return(None, lineno=node.body[-1].end_lineno or node.lineno, col_offset=0)
        end.end_lineno, end.end_col_offset = end.lineno, 0
        body = _nested([*node.body, end])
        self.live = liveness.Liveness(body, liveness.captured(body) | outer)
        block: Block = [ast.Nonlocal(sorted(outer - self.globals))] if outer - self.globals else []
        # An annotation makes a variable local, and leaves it unset.
        block += [
            ast.AnnAssign(variable(name, ast.Store), ast.Constant(0), None, 1)
            for name in sorted(names - outer - arguments)
        ]
        run = self.closure(body, block)
        cells = ast.Tuple(
            list(map(variable, sorted((names | arguments) - self.globals))), ast.Load()
        )
        shared = self.names(names & outer), self.names(names & self.globals)
        return [*block, ast.Return(hook("run", run, deferred(cells), *shared, at=node))]

    def names(self, names: Live) -> tuple[str, ...]:
        return tuple(sorted(map(self.spelled, names)))

    def closure(
        self, block: Block, out: Block, start: Sequence[ast.stmt] = (), takes: Sequence[str] = ()
    ) -> ast.expr:
        """Define in `out` a function that runs `start` and `block` on this one's variables."""
        if not block and not start:
            return ast.Constant(None)
        names = assigned([*start, *block])
        kinds = (ast.Global, names & self.globals), (ast.Nonlocal, names - self.globals)
        body: Block = [kind(sorted(found)) for kind, found in kinds if found]
        body += [*self.block(start), *self.block(block)]
        name = f"_st_block_{next(self.numbers)}"
        out.append(_define(name, takes, body))
        return variable(name)

    def scope(self, names: Live, after: Live, at_jump: Live) -> tuple[Any, ...]:
        return self.names(names), self.names(names & after), self.names(names & at_jump)

    def block(self, block: Sequence[ast.stmt]) -> Block:
        out: Block = []
        for i, node in enumerate(block):
            is_last = not (self.is_traced and block[i + 1 :] and jumps([node]))
            new = self.visit(node)
            out += [ast.copy_location(x, node) for x in (new if isinstance(new, list) else [new])]
            if not is_last:
                out += self.guarded(list(block[i + 1 :]), [node])
                break
        return out

    def guarded(self, rest: Block, before: Block) -> Block:
        """`rest`, to be run unless a jump has left the statements `before` it."""
        at_jump = frozenset().union(*(self.live.at_jump[x] for x in [*before, *rest]))
        scope = self.scope(assigned(rest), self.live.after[rest[-1]], at_jump)
        out: Block = []
        first = rest[0]
        out.append(ast.Expr(hook("unless_jumped", self.closure(rest, out), scope, at=first)))
        return [ast.copy_location(x, rest[0]) for x in out]

    def visit_If(self, node: ast.If) -> Block:
        if not self.is_traced:
            return [ast.If(self.test(node.test), self.block(node.body), self.block(node.orelse))]
        names = assigned([*node.body, *node.orelse])
        scope = self.scope(names, self.live.after[node], self.live.at_jump[node])
        out: Block = []
        sides = self.closure(node.body, out), self.closure(node.orelse, out)
        return [*out, ast.Expr(hook("if_", self.test(node.test), *sides, scope, at=node))]

    def loop(self, node: ast.For | ast.While, name: str, out: Block, *start: Any) -> Block:
        """The call of the hook `name` for a loop, after the definitions in `out`."""
        is_for = isinstance(node, ast.For)
        steps = [*node.body, node.target if isinstance(node, ast.For) else node.test]
        live = self.live
        scope = self.scope(assigned(steps), live.between[node], live.after[node])
        at_jump = live.after[node] | live.at_jump[node]
        rest = self.scope(assigned(node.orelse), live.after[node], at_jump)
        target = getattr(node, "target", None)
        facts = self.names(liveness.written(node.body)), never_ends([node])
        facts += (getattr(target, "id", "_"),)  # type: ignore[assignment]
        binding = [ast.copy_location(ast.Assign([target], variable("_st_item")), node)] * is_for  # type: ignore[list-item]
        step = self.closure(node.body, out, binding, ["_st_item"] * is_for)
        otherwise = self.closure(node.orelse, out)
        return [*out, ast.Expr(hook(name, *start, step, (scope, *facts), otherwise, rest, at=node))]

    def visit_For(self, node: ast.For) -> Block:
        if self.is_traced:
            return self.loop(node, "for_", [], self.iterable(node.iter))
        node.target, node.iter = self.visit(node.target), hook("iterate", self.visit(node.iter))
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return [node]

    def visit_While(self, node: ast.While) -> Block:
        if not self.is_traced:
            return [ast.While(self.test(node.test), self.block(node.body), self.block(node.orelse))]
        names = assigned([node.test])
        declared: Block = [
            (ast.Global if name in self.globals else ast.Nonlocal)([name]) for name in names
        ]
        name, test = f"_st_test_{next(self.numbers)}", ast.copy_location(ast.Return(), node)
        out = [_define(name, (), [*declared, test])]
        # The names that the loop assigns are found before its test is rewritten.
        out = self.loop(node, "while_", out, variable(name))
        test.value = self.test(node.test)
        return out

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if not self.is_traced:
            return self.generic_visit(node)
        return ast.Expr(hook("return_", node.value and self.unchecked(node.value)))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.Expr(hook("break_")) if self.is_traced else node

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.Expr(hook("continue_")) if self.is_traced else node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Block:
        if self.is_traced:
            return [ast.Pass()]
        names = self.names(frozenset(node.names))
        shared, in_module = ((), names) if isinstance(node, ast.Global) else (names, ())
        cells = deferred(ast.Tuple(list(map(variable, shared)), ast.Load()))
        return [node, ast.Expr(hook("places_of", cells, shared, in_module))]

    visit_Nonlocal = visit_Global

    def visit_Assign(self, node: ast.Assign) -> Block:
        pattern = pattern_of(node.targets[0]) if len(node.targets) == 1 else None
        names = sorted(assigned(node.targets))
        self.generic_visit(node)
        if pattern is not None:
            node.value = hook("unpacked", node.value, pattern, at=node)
        return [node, *(ast.Expr(hook("name", variable(x), x)) for x in names)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Block:
        if node.value is None:
            return [ast.Pass()]
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Block:
        name, value, target = operator_name(node.op), self.visit(node.value), node.target
        if isinstance(target, ast.Name):
            result = hook("updated", name, hook("held", variable(target.id)), value, at=node)
            return [
                ast.Assign([target], result),
                ast.Expr(hook("name", variable(target.id), target.id)),
            ]
        place = self.visit(target)
        key = ast.Subscript(hook("Key"), place.slice, ast.Load())
        old, new = (
            ast.Subscript(variable("_st_owner"), variable("_st_key"), context())
            for context in (ast.Load, ast.Store)
        )
        return [
            ast.Assign([variable("_st_owner", ast.Store)], place.value),
            ast.Assign([variable("_st_key", ast.Store)], key),
            ast.Assign([new], hook("updated", name, old, value, at=node)),
        ]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        text = ast.unparse(node.test)
        message = deferred(self.visit(node.msg) if node.msg else ast.Constant(f"assert {text}"))
        check = ast.Expr(hook("assert_", self.test(node.test), message, at=node))
        return ast.If(variable("__debug__"), [check], [])

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        self.generic_visit(node)
        node.exc = node.exc and hook("raised", node.exc, at=node)
        return node

    def visit_With(self, node: ast.With) -> ast.stmt:
        node.items, node.body = list(map(self.visit, node.items)), self.block(node.body)
        for item in node.items:
            item.context_expr = hook("Entered", item.context_expr, at=item.context_expr)
        return node

    def visit_Try(self, node: ast.Try) -> Block:
        is_guarded = self.is_traced and node.orelse and jumps(node.body)
        node.orelse = (
            self.guarded(node.orelse, node.body) if is_guarded else self.block(node.orelse)
        )
        node.body = self.block(node.body)
        for handler in node.handlers:
            handler.body = [ast.Expr(hook("caught")), *self.block(handler.body)]
        if node.handlers:
            kinds = [x.type or variable("BaseException") for x in node.handlers]
            watch = hook("Trying", deferred(ast.Tuple(kinds, ast.Load())), at=node)
            node.body = [ast.With([ast.withitem(watch)], node.body)]
        if node.finalbody:
            node.finalbody = [
                ast.With([ast.withitem(hook("finishing"))], self.block(node.finalbody))
            ]
        return [node]

    visit_TryStar = visit_Try  # type: ignore[assignment]

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        node.subject = hook("known", self.visit(node.subject), "the subject of `match`")
        for case in node.cases:
            case.guard, case.body = case.guard and self.test(case.guard), self.block(case.body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [hook("decorator", self.visit(x), at=x) for x in node.decorator_list]
        return self.visit_Lambda(node)

    def visit_Lambda(self, node: Definition) -> ast.AST:
        self.generic_visit(node.args)
        return rewritten(node, self.owner)

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> ast.stmt:
        # Its methods are rewritten when they are called.
        return node

    visit_AsyncFunctionDef = visit_ClassDef
