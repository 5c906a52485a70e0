"""What `import symtensor` offers, and what it loads."""

import ast
import inspect
import operator
import subprocess
import sys
from pathlib import Path

import pytest

import symtensor as st
from symtensor.expr.leaves import Shared
from symtensor.runtime.function import Function
from symtensor.runtime.jit import Jitted

PACKAGE = Path(st.__file__).parent
CLASSES = [st.Scalar, st.Tensor, st.For, st.Patch, st.Backpropagation, Shared, Function, Jitted]
#: What the reference page calls each thing that has public names.
OWNERS = {"st": st, "x": st.Tensor, "ys": st.For, "patch": st.Patch, "bp": st.Backpropagation}
OWNERS |= {"shared": Shared, "f": Function, "jitted": Jitted}


def output_of(code):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=PACKAGE.parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_list_of_names_is_complete():
    libraries = {name for name in st.__all__ if inspect.ismodule(getattr(st, name))}
    assert {"linalg", "nn"} <= libraries
    assert libraries | set(st.api.__all__) == set(st.__all__) == set(dir(st))
    assert (PACKAGE / "py.typed").exists()
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = st.nothing


def test_type_checkers_see_every_public_name():
    for module in [st, *filter(inspect.ismodule, (getattr(st, name) for name in st.__all__))]:
        source = inspect.getsource(module) + (inspect.getsource(st.api) if module is st else "")
        nodes = list(ast.walk(ast.parse(source)))
        seen = {x.name for x in nodes if isinstance(x, ast.alias) and x.name == x.asname}
        seen |= {ast.unparse(x.targets[0]) for x in nodes if isinstance(x, ast.Assign)}
        assert set(module.__all__) <= seen, module


def test_every_released_name_still_works():
    for name in (Path(__file__).parent / "released_names.txt").read_text().split():
        owner, _, path = name.partition(".")
        operator.attrgetter(path)(OWNERS[owner])


def test_every_public_name_has_a_docstring():
    modules = [st, *filter(inspect.ismodule, (getattr(st, name) for name in st.__all__))]
    public = [(module, name) for module in modules for name in module.__all__]
    public += [(kind, name) for kind in CLASSES for name in dir(kind) if name[0] != "_"]
    compilers_own = {"can_fail", "has_effect"}
    undocumented = [
        f"{owner.__name__}.{name}"
        for owner, name in public
        if callable(value := getattr(owner, name)) or isinstance(value, property)
        if not value.__doc__ and name not in compilers_own
    ]
    assert undocumented == []


def test_building_a_model_loads_nothing_slow():
    code = """
import sys
from symtensor import *
x = vector("x")
print(grad(linalg.norm(x), x).eval({x: [2]}))
print({"numba", "scipy", "sympy", "cupy", "torch"} & set(sys.modules))
"""
    assert output_of(code).splitlines() == ["[1.]", "set()"]


def test_any_part_can_be_imported_first():
    # Unpickling imports modules in an order of its own.
    code = """
import importlib, sys
for part in "interop linalg numpy backprop loop.loop runtime.jit expr.pickling".split():
    for name in [name for name in sys.modules if name.startswith("symtensor")]:
        del sys.modules[name]
    importlib.import_module(f"symtensor.{part}")
    print(sys.modules["symtensor"].scalar("x") + 1)
"""
    assert output_of(code).splitlines() == ["x + 1.0"] * 7
