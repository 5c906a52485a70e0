"""Finding the syntax tree of a function, and making sure that it is the one that runs."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
_WITH_NAMES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_OPERATIONS = ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "KW_NAMES")


def definition_of(function: FunctionType) -> Definition | None:
    """A copy of the function's definition. None if it has no source, or that has been edited."""
    code = function.__code__
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        for node in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
            if _is_source_of(node, code):
                return copy.deepcopy(node)
        # The module may have been reloaded since its lines were cached.
        linecache.checkcache(code.co_filename)
    return None


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """The functions in a file, by their names and first lines."""
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])] = [node]
    return found


def class_of(code: CodeType) -> str | None:
    """The innermost class around a function, which decides how its private names are spelled."""
    parts = code.co_qualname.split(".")
    pairs = itertools.pairwise(parts)
    return next((a for a, b in reversed(list(pairs)) if "<" not in a and b != "<locals>"), None)


def compile_like(node: Definition, code: CodeType, free: Iterable[str] = ()) -> CodeType:
    """The code of `node`, in the surroundings that `code` had and with more `free` variables."""
    node = copy.copy(node)
    node.args = copy.copy(node.args)
    # The function that is made from the code gets the values of these.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    inner: Any = node
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.name = [], "_st_function"
    else:
        inner = ast.Expr(node)
    owner = class_of(code)
    text = f"def _st_outer({', '.join([*code.co_freevars, *free])}):\n"
    if owner and owner not in code.co_freevars:
        text += f" global {owner}\n"
    module: Any = ast.parse(text + (f" class {owner}: pass" if owner else " pass"))
    (module.body[0].body[-1] if owner else module.body[0]).body = [inner]
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        found = compile(ast.fix_missing_locations(module), code.co_filename, "exec", flags, True)
    for _ in range(3 if owner else 2):
        found = [x for x in found.co_consts if isinstance(x, CodeType)][-1]
    return found.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _is_source_of(node: Definition, code: CodeType) -> bool:
    try:
        compiled = compile_like(node, code)
    except SyntaxError:
        return False
    # pytest rewrites these.
    asserts = [x for x in ast.walk(node) if isinstance(x, ast.Assert)]
    skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    if not asserts or not any("@py" in str(x) for x in _outline(code, set())):
        return list(_outline(compiled, set())) == list(_outline(code, set()))
    return set(_outline(compiled, skipped)) == set(_outline(code, skipped))


def _outline(code: CodeType, skipped: set[int]) -> Iterator[Any]:
    """The names, numbers and operators of code, with their places. The rest varies with context."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for x in dis.get_instructions(code):
        if x.positions is None or x.positions.lineno in skipped:
            continue
        if isinstance(x.argval, CodeType):
            yield from _outline(x.argval, skipped)
        elif x.opname in ("MAKE_CELL", "LOAD_CLOSURE") or "__qualname__" in code.co_names:
            continue
        elif x.opcode in _WITH_NAMES or x.opname in _OPERATIONS:
            yield x.argval, x.positions.end_lineno, x.positions.end_col_offset
        elif x.opname in _CONSTANTS and x.argval is not None:
            yield x.argval if isinstance(x.argval, frozenset) else repr(x.argval)
        elif x.opname.startswith("UNARY"):
            yield x.opname
