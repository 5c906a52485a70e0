"""The support code that a module uses, as text that makes itself importable."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Iterable

from symtensor.review.shaking import Need, Shaker

_SUPPORT = "codegen.cpu.support"
_COMPILED = f"{_SUPPORT}.compiled"
_OWN_IMPORT = re.compile(r"^(\s*from )symtensor\.([\w.]+)(?= import )", re.MULTILINE)
#: Conversion asks whether an argument is an expression, and without symtensor none is. Nothing
#: is published either.
_STAND_INS = {"expr.node": "Expr = ()\ndescribe = repr\n", "namespace": "publish = id\n"}

# The model's globals have the user's names, which may be those of builtins.
_IMPORTER = '''
import builtins as _builtins
import importlib.machinery as _machinery
import linecache as _linecache
import sys as _sys


class _Importer:
    """Serves `_SOURCES` as a private package, whose name depends on their text."""

    def find_spec(self, name, path, target=None):
        if name not in _SOURCES:
            return None
        is_package = _builtins.any(other.startswith(name + ".") for other in _SOURCES)
        return _machinery.ModuleSpec(name, self, is_package=is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        source = _SOURCES[module.__name__]
        file = module.__file__ = module.__name__.replace(".", "/") + ".py"
        _linecache.cache[file] = (_builtins.len(source), None, source.splitlines(True), file)
        _builtins.exec(_builtins.compile(source, file, "exec", dont_inherit=True), module.__dict__)
        # The cache of compiled kernels is keyed by the support code, whose files are not on disk.
        if "_SOURCE_DIGEST" in module.__dict__:
            module._SOURCE_DIGEST = module.__name__.encode()


_sys.meta_path.append(_Importer())'''


def support_code(source: str, needs: Iterable[Need]) -> tuple[str, str]:
    """The name and the text of a package that holds what emitted `source` and `needs` use."""
    sources = _sources(ast.parse(source), needs)
    package = f"_support_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    lines = ["_SOURCES = {}"]
    for name, text in sources.items():
        text = _OWN_IMPORT.sub(rf"\1{package}.\2", text)
        lines += ["", f'_SOURCES["{package}{"." if name else ""}{name}"] = {_quoted(text)}']
    return package, "\n".join([*lines, _IMPORTER])


def _sources(module: ast.Module, needs: Iterable[Need]) -> dict[str, str]:
    """The modules by their names within symtensor. Packages are empty."""
    syntax = list(ast.walk(module))
    has_threads = any(getattr(x, "attr", "") == "run_parts" for x in syntax)
    absent = [f"{_SUPPORT}.host.natives", *([] if has_threads else [f"{_SUPPORT}.jit.threads"])]
    shaker = Shaker(_STAND_INS, absent)
    imports = (s for s in module.body if isinstance(s, ast.ImportFrom))
    shaker.need((_COMPILED, alias.name) for s in imports for alias in s.names)
    shaker.need(needs)
    # Operators on tiles are used without being imported.
    used = shaker.syntax | set(map(type, syntax))
    operators = ["elementwise", "shapes", *(["products"] if ast.MatMult in used else [])]
    shaker.need((f"{_SUPPORT}.tiles.{name}", None) for name in operators)
    sources = shaker.sources()
    sources[_COMPILED] += "".join(f"from .tiles import {name} as _{name}\n" for name in operators)
    packages = (
        name.rsplit(".", depth)[0] for name in sources for depth in range(1, name.count(".") + 1)
    )
    return dict(sorted({**dict.fromkeys(["", *packages], ""), **sources}.items()))


def _quoted(text: str) -> str:
    is_plain = text.endswith("\n") and "'''" not in text
    return f"r'''{text}'''" if is_plain else repr(text)
