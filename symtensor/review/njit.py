"""A function as a numba Dispatcher: the same kernels, under a driver that numba can compile."""

from __future__ import annotations

import ast
import collections
import functools
from typing import Any

import numba
import numpy as np

from symtensor.codegen.cpu.support import status
from symtensor.codegen.cpu.text import as_tuple, indented
from symtensor.codegen.naming import identifier
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.tree import Structure
from symtensor.review import njit_parts
from symtensor.review.model import Model
from symtensor.review.wrapper import DRIVER, Wrapper

_DETAILS = range(status.FIRST_DETAIL, status.FIRST_DETAIL + status.MAX_DETAILS)
# numba frees nothing that is live when an error passes by. The last line ends those lives.
_LAUNCH = f"""
_outcome = {{kernel}}(_status, {{arguments}})
if _outcome:
    _raise_failure(_outcome, {", ".join(f"_status[{i}]" for i in _DETAILS)})
    raise RuntimeError("a kernel failed unexpectedly")
"""


def as_dispatcher(model: Model) -> Any:
    """The function, for use inside and outside compiled code."""
    model.refuse_host_calls("call it from @njit code")
    wrapper = _NumbaWrapper(model)
    wrapper.namespace[DRIVER] = _driver(model)
    exec("\n".join(wrapper.definition("_function")), wrapper.namespace)
    function = wrapper.namespace["_function"]
    function.__name__ = function.__qualname__ = identifier(model.name)
    return numba.njit(function)


class _NumbaWrapper(Wrapper):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.namespace: dict[str, Any] = {"__name__": __name__, "np": np}
        self.state = njit_parts.SharedAccess(model.shared, model.updated)

    def _global(self, value: Any) -> str:
        name = f"_global_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def argument(self, x: Expr) -> list[str]:
        if isinstance(x, Shared):
            return [f"{self.name(x)} = {self._global(self.state.reader(x))}()"]
        return [f"{self.name(x)} = {self._global(njit_parts.converter(x))}({self.name(x)})"]

    def error(self, template: str, *values: str) -> list[str]:
        kind = self._global(njit_parts.FORMATTING[ValueError])
        return [f"raise {kind}({template!r}, {', '.join(values)})"]

    def update(self, x: Shared, value: str) -> str:
        return f"if not {self._global(self.state.writer(x))}({value}): continue"

    def attempts(self, lines: list[str]) -> list[str]:
        return ["while True:", *indented(lines)] if self.model.updated else lines

    def container(self, structure: Structure, items: list[str]) -> str:
        """numba's lists and dicts hold one type, so these become tuples and named tuples."""
        if structure.kind is list or not items:
            return as_tuple(items)
        kind = _record(structure.keys) if structure.kind is dict else structure.kind
        return f"{self._global(kind)}({', '.join(items)})"


@functools.cache
def _record(keys: tuple[Any, ...]) -> type:
    return collections.namedtuple("Outputs", map(str, keys), rename=True)


def _driver(model: Model) -> Any:
    module, translation = model.module, _Translation(model.module.entry)
    tree = ast.fix_missing_locations(translation.visit(ast.parse(module.source)))
    namespace = {"__name__": __name__, **module.namespace}
    exec(compile(tree, f"<symtensor njit {module.entry}>", "exec"), namespace)
    namespace.update((name, njit_parts.launcher(namespace[name])) for name in translation.kernels)
    namespace["_raise_failure"] = _raiser(module.tables.failures)
    return njit_parts.internal(namespace[module.entry])


def _raiser(failures: list[tuple[type[Exception], str]]) -> Any:
    details = ", ".join(f"detail_{i}" for i in _DETAILS)
    namespace: dict[str, Any] = {"__name__": __name__}
    lines = [f"def raise_failure(outcome, {details}):"]
    for outcome, (kind, template) in enumerate(failures, 1):
        namespace[kind.__name__] = njit_parts.FORMATTING[kind]
        lines.append(f"    if outcome == {outcome}:")
        lines.append(f"        raise {kind.__name__}({template!r}, {details})")
    exec("\n".join([*lines, "    return None"]), namespace)
    return njit_parts.internal(namespace["raise_failure"])


class _Translation(ast.NodeTransformer):
    """Takes the workspace and the threads out of an emitted module."""

    def __init__(self, entry: str) -> None:
        self.entry = entry
        self.kernels: set[str] = set()

    def visit_alias(self, node: ast.alias) -> ast.alias:
        return ast.alias("serial_product", "product") if node.name == "product" else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return self.generic_visit(node) if node.name == self.entry else node

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        self.generic_visit(node)
        start = ast.parse(f"_status = np.zeros({status.STATUS_SIZE}, np.int64)")
        return [*start.body, *node.body]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) == "thread_count":
            return ast.Constant(1)
        if ast.unparse(node.func) == "empty_for":
            return ast.Call(ast.parse("np.empty", mode="eval").body, node.args[:2], [])
        if isinstance(node.func, ast.Attribute) and node.func.attr == "ravel":
            return node.func.value  # a launcher takes arrays of any rank
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if not (isinstance(node.value, ast.Call) and _method(node.value) == "buffers"):
            return node
        names = node.targets[0].elts  # type: ignore[attr-defined]
        sharers: dict[tuple[str, str], dict[str, str]] = {}
        for name, request in zip(names, node.value.args, strict=True):
            slot, count, dtype = map(ast.unparse, request.elts[:3])  # type: ignore[attr-defined]
            sharers.setdefault((slot, dtype), {})[name.id] = count
        lines = [
            f"{' = '.join(counts)} = np.empty(max(0, {', '.join(counts.values())}), {dtype})"
            for (_, dtype), counts in sharers.items()
        ]
        return ast.parse("\n".join(lines)).body

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        if not (isinstance(node.value, ast.Call) and _method(node.value) in ("run", "run_parts")):
            return node
        kernel, _cost, *arguments = map(ast.unparse, node.value.args)
        self.kernels.add(kernel)
        if _method(node.value) == "run":
            return _launch(kernel, arguments)
        has_parts = ast.parse(f"{arguments[0]} > 0", mode="eval").body
        return ast.If(has_parts, _launch(kernel, ["0", *arguments]), [])


def _method(call: ast.Call) -> str | None:
    """The method of the workspace that a call uses, if it uses one."""
    owner, _, name = ast.unparse(call.func).partition(".")
    return name if owner == "work" else None


def _launch(kernel: str, arguments: list[str]) -> list[ast.stmt]:
    return ast.parse(_LAUNCH.format(kernel=kernel, arguments=", ".join(arguments))).body
