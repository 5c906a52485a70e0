"""The parts of symtensor's own modules that some names need, and nothing else.

A module is cut into its top-level statements. One that only defines names is kept if something
kept uses them. Any other, such as one that registers an operator with numba, stays with its module.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

_ROOT = Path(__file__).parent.parent
#: Definitions under these decorators do their work by being defined.
_REGISTERING = (
    "register_default",
    "lower",
    "lower_builtin",
    "lower_getattr",
    "infer",
    "infer_getattr",
)
#: The entries of these dicts are looked up by strings that stand in the code that needs them.
_TABLES = ("_FORMULAS",)

#: A module's name within symtensor, and a name in it. With None, only the module's effects.
Need = tuple[str, str | None]


def _path(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


@functools.cache
def _parsed(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


def _defined(s: ast.stmt) -> list[str]:
    """The names that a statement defines, if that is all it does."""
    if isinstance(s, ast.FunctionDef | ast.ClassDef):
        called = (ast.unparse(x).partition("(")[0].rpartition(".")[2] for x in s.decorator_list)
        return [] if any(name in _REGISTERING for name in called) else [s.name]
    if isinstance(s, ast.Assign | ast.AnnAssign):
        targets = s.targets if isinstance(s, ast.Assign) else [s.target]
        parts = [x for y in targets for x in (y.elts if isinstance(y, ast.Tuple) else [y])]
        return [x.id for x in parts if isinstance(x, ast.Name)]
    if isinstance(s, ast.Import | ast.ImportFrom) and getattr(s, "module", "") != "__future__":
        return [(alias.asname or alias.name).partition(".")[0] for alias in s.names]
    return []


def _source_of(s: ast.ImportFrom, module: str) -> str | None:
    """The module or package within symtensor that an import names, if it is one."""
    if s.level:
        return ".".join([*module.split(".")[: -s.level], *filter(None, [s.module])])
    package, _, rest = (s.module or "").partition(".")
    return rest if package == "symtensor" else None


class Shaker:
    """Collects what is needed. Only code that cannot run imports the modules in `absent`."""

    def __init__(self, stand_ins: Mapping[str, str], absent: Container[str]) -> None:
        self._texts, self._absent = dict(stand_ins), absent
        self._needed: set[Need] = set()
        self._kept: dict[str, dict[ast.stmt, None]] = {}
        self._strings: set[str] = set()
        self._waiting: dict[tuple[str, str], ast.expr] = {}
        #: The kinds of syntax in what is kept.
        self.syntax: set[type] = set()

    def _statements(self, module: str) -> list[ast.stmt]:
        if module not in self._texts:
            self._texts[module] = _path(module).read_text(encoding="utf-8")
        return _parsed(self._texts[module])

    def need(self, needs: Iterable[Need]) -> None:
        pending = list(needs)
        while pending:
            module, name = need = pending.pop()
            if need not in self._needed and module not in self._absent:
                self._needed.add(need)
                pending += [(module, None), *self._keep(module, name)]
            for owner, key in [x for x in self._waiting if x[1] in self._strings]:
                pending += self._uses(owner, self._waiting.pop((owner, key)))

    def _keep(self, module: str, name: str | None) -> Iterator[Need]:
        kept = self._kept.setdefault(module, {})
        for s in self._statements(module):
            names = _defined(s)
            if name not in names and (name or names):
                continue
            kept[s] = None
            if name and isinstance(s, ast.ImportFrom):
                yield from self._imported(module, s, name)
            elif name in _TABLES:
                table = s.value  # type: ignore[attr-defined]
                entries = zip(table.keys, table.values, strict=True)
                self._waiting.update(((module, key.value), value) for key, value in entries)
                yield from self._uses(module, s.annotation)  # type: ignore[attr-defined]
            else:
                yield from self._uses(module, s)

    def _imported(self, module: str, s: ast.ImportFrom, name: str) -> Iterator[Need]:
        source = _source_of(s, module)
        for alias in s.names if source is not None else ():
            if (alias.asname or alias.name) == name:
                is_module = _path(inner := f"{source}.{alias.name}").exists()
                yield (inner, None) if is_module else (str(source), alias.name)

    def _uses(self, module: str, code: ast.AST) -> Iterator[Need]:
        imports = [s for s in self._statements(module) if isinstance(s, ast.ImportFrom)]
        for x in ast.walk(code):
            self.syntax.add(type(x))
            if isinstance(x, ast.Name):
                yield module, x.id
            elif isinstance(x, ast.Constant) and isinstance(x.value, str):
                self._strings.add(x.value)
            elif isinstance(x, ast.ImportFrom):
                yield from (y for name in _defined(x) for y in self._imported(module, x, name))
            elif isinstance(x, ast.Attribute) and isinstance(x.value, ast.Name):
                owners = (y for s in imports for y in self._imported(module, s, x.value.id))
                yield from ((owner, x.attr) for owner, part in owners if part is None)

    def sources(self) -> dict[str, str]:
        """The text of each module that is needed."""
        return {module: self._text(module) for module in sorted(self._kept)}

    def _text(self, module: str) -> str:
        lines, parts, start = self._texts[module].splitlines(True), [], 0
        for s in self._statements(module):
            if s in self._kept[module]:
                parts += self._lines(module, s, lines, start)
            start = s.end_lineno or start
        return "".join(parts)

    def _lines(self, module: str, s: ast.stmt, lines: list[str], start: int) -> list[str]:
        """A statement with the comments above it, less the names or entries that are not needed."""
        if isinstance(s, ast.ImportFrom) and _defined(s):
            pairs = zip(s.names, _defined(s), strict=True)
            aliases = [alias for alias, name in pairs if (module, name) in self._needed]
            shorter = ast.unparse(ast.ImportFrom(s.module, aliases, s.level))
            return [*lines[start : s.lineno - 1], shorter + "\n"]
        waiting = (x for (owner, _), x in self._waiting.items() if owner == module)
        dropped = {i for x in waiting for i in range(x.lineno - 1, x.end_lineno or 0)}
        return [lines[i] for i in range(start, s.end_lineno or 0) if i not in dropped]
