"""Finds the syntax tree of a function, and makes sure that it is what the function runs."""

import ast
import functools
import linecache
import warnings
from types import CodeType, FunctionType
from typing import Any

from .variables import UnsupportedError


def tree_of(function: FunctionType) -> ast.FunctionDef:
    """Return the definition of a top-level `function`."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename))
    found = _definitions(text).get((code.co_name, code.co_firstlineno))
    if found is None or _meaning(found[1]) != _meaning(code):
        raise UnsupportedError("a function whose source is missing or has changed")
    return found[0]


@functools.lru_cache(maxsize=4)
def _definitions(text: str) -> dict[tuple[str, int], tuple[ast.FunctionDef, CodeType]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            module = compile(text, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    codes = {(x.co_name, x.co_firstlineno): x for x in module.co_consts if type(x) is CodeType}
    functions = (s for s in tree.body if isinstance(s, ast.FunctionDef))
    places = {(s.name, _first_line(s)): s for s in functions}
    return {place: (s, codes[place]) for place, s in places.items() if place in codes}


def _first_line(s: ast.FunctionDef) -> int:
    return s.decorator_list[0].lineno if s.decorator_list else s.lineno


def _meaning(code: CodeType) -> tuple[Any, ...]:
    # Unlike equality, repr tells 0.0 from -0.0, and 1 from True.
    return code.co_code, repr(code.co_consts), code.co_names, code.co_varnames, code.co_argcount


def assigned_in(statement: ast.stmt) -> tuple[dict[str, None], dict[str, None]]:
    """Return the variables that a statement assigns, and those whose items it assigns."""
    bound: dict[str, None] = {}
    indexed: dict[str, None] = {}
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            bound[node.id] = None
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            indexed[node.value.id] = None
        else:
            for field in ("body", "orelse", "targets", "elts"):
                pending += getattr(node, field, ())
            pending += [node.target] if hasattr(node, "target") else []
    return bound, indexed
