"""Slow imports wait until they are needed. `./run lint` checks that imports run one way."""

import subprocess
import sys
from pathlib import Path

import pytest

import symtensor

PACKAGE = Path(symtensor.__file__).parent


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
