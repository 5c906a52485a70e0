"""Imports run one way, and the slow ones wait until they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import symtensor

PACKAGE = Path(symtensor.__file__).parent
#: The other parts of the package that each layer may import. The library sits on top of them all.
BELOW = {
    "expr": set(),
    "loop": {"expr"},
    "backprop": {"expr", "loop"},
    "codegen": {"expr", "loop"},
    "review": {"expr", "loop", "codegen"},
    "runtime": {"expr", "loop", "backprop", "codegen", "review"},
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            module = [*package, *([node.module] if node.module else [])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


@pytest.mark.parametrize("layer", BELOW)
def test_imports_run_one_way(layer):
    allowed = tuple(f"symtensor.{part}." for part in {layer, *BELOW[layer]})
    paths = list((PACKAGE / layer).rglob("*.py"))
    assert paths
    for path in paths:
        ours = (name for name in imported_names(path) if name.split(".")[0] == "symtensor")
        assert [name for name in ours if not f"{name}.".startswith(allowed)] == [], path


@pytest.mark.parametrize(
    ("use", "slow"),
    [
        ("pass", {"numba", "pandas", "scipy", "sympy"}),
        ("st.jit(st.tanh)(1.0)", {"scipy.linalg", "scipy.special", "sympy"}),
    ],
)
def test_slow_imports_wait(use, slow):
    code = f"import sys, symtensor as st; {use}; print(sorted({slow} & set(sys.modules)))"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=PACKAGE.parent, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
