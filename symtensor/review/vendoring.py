"""Copies of symtensor's support modules, as text that makes itself importable."""

from __future__ import annotations

import functools
import hashlib
import re
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_SUPPORT = "codegen.cpu.support"
_OWN_IMPORT = re.compile(r"^(\s*from )symtensor\.([\w.]+)(?= import )", re.MULTILINE)
#: Conversion asks whether an argument is an expression, and without symtensor none is.
_STAND_INS = {"expr.node": "Expr = ()\ndescribe = repr\n"}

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


@functools.cache
def support_code() -> tuple[str, str]:
    """The name of the copied package, and the statements that define it."""
    sources = _sources()
    package = f"_support_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    lines = ["_SOURCES = {}"]
    for name, source in sources.items():
        text = _OWN_IMPORT.sub(rf"\1{package}.\2", source)
        lines += ["", f'_SOURCES["{package}{"." if name else ""}{name}"] = {_quoted(text)}']
    return package, "\n".join([*lines, _IMPORTER])


def _sources() -> dict[str, str]:
    """The modules by their names within symtensor. Packages are empty."""
    folder = _ROOT.joinpath(*_SUPPORT.split("."))
    paths = (path.relative_to(_ROOT).with_suffix("") for path in folder.rglob("[!_]*.py"))
    pending = [".".join(path.parts) for path in paths if "plain" not in path.parts]
    pending.append("expr.conversion")
    sources = dict(_STAND_INS)
    while pending:
        name = pending.pop()
        if name not in sources:
            parts = name.split(".")
            sources.update((".".join(parts[:depth]), "") for depth in range(len(parts)))
            sources[name] = _ROOT.joinpath(*parts).with_suffix(".py").read_text(encoding="utf-8")
            pending += (module for _, module in _OWN_IMPORT.findall(sources[name]))
    return dict(sorted(sources.items()))


def _quoted(text: str) -> str:
    is_plain = text.endswith("\n") and "'''" not in text
    return f"r'''{text}'''" if is_plain else repr(text)
