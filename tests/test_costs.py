"""The cost model is read at the moment of use, so that the fuzzer's changes to it take effect."""

import ast
from pathlib import Path

from symtensor import costs


def test_every_constant_is_read_and_none_is_copied():
    read = set()
    for path in Path(costs.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert "\nfrom symtensor.costs import" not in source, path
        if "costs." in source:
            module = ast.parse(source)
            functions = [x for x in ast.walk(module) if isinstance(x, ast.FunctionDef)]
            in_bodies = {x for f in functions for part in f.body for x in _reads(part)}
            assert in_bodies == set(_reads(module)), f"{path} reads a cost while it is imported"
            read |= {x.attr for x in in_bodies}
    assert read == {name for name in vars(costs) if name.isupper()}


def _reads(node):
    attributes = (x for x in ast.walk(node) if isinstance(x, ast.Attribute))
    return [x for x in attributes if ast.unparse(x.value) == "costs" and x.attr.isupper()]
