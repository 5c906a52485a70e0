"""One module that holds a function and all that it needs of symtensor.

The model comes first, for its reader. So the statements that need support code, such as the
compilation of the kernels, move to the end of the file, after the text of that code.
"""

from __future__ import annotations

import ast
import base64
import keyword
import re
import unicodedata
from typing import Any

import numpy as np

from symtensor.codegen.cpu.text import as_tuple, indented, wrapped
from symtensor.codegen.naming import Names, identifier
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.tree import Structure
from symtensor.review import vendoring
from symtensor.review.files import Destination, write_atomically
from symtensor.review.model import Model
from symtensor.review.recording import Record, record
from symtensor.review.selfcheck import Arrays, Run, sample
from symtensor.review.wrapper import DRIVER, Wrapper, label, wrong_rank

_LARGEST_WRITTEN_ARRAY = 256
_DATA_LINE = 92
#: What the module imports beside the support code of its kernels, each with an underscore.
_HELPERS = [
    ("expr.axis_labels", "require_paired"),
    ("expr.conversion", "to_array"),
    ("review.selfcheck", "check"),
    ("review.selfcheck", "made_up"),
]

_KERNEL_MARK = '''def kernel(function):
    """Marks a function that the end of this file compiles."""
    return function'''
_DIVIDER = f"""# {"-" * 98}
# The model ends here. The rest is its data, and the support code that compiles and runs it.
# {"-" * 98}"""
_DECODER = """def _array(dtype, shape, text):
    return np.frombuffer(_base64.b64decode(text), dtype).reshape(shape).copy()"""
_IN_TURN = """import functools as _functools
import os as _os
import threading as _threading

# Calls take turns, so that threads lose no updates. A fork waits for the one that is running.
_turn = _threading.RLock()
if _builtins.hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
    )
_unlocked = _function


@_functools.wraps(_unlocked)
def _function(*args, **kwargs):
    with _turn:
        return _unlocked(*args, **kwargs)
"""


def export(model: Model, path: Destination, run: Run, example: Arrays | None) -> None:
    """Write the module, which needs only NumPy, SciPy and numba. `run` gives what it records."""
    model.refuse_host_calls("export")
    write_atomically(path, _module_text(model, run, example))


class _PythonWrapper(Wrapper):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        #: The named tuples among the outputs, each with its name in the module.
        self.records: dict[type, str] = {}
        buffers = (name for name, x, _ in model.module.memory if x.role == "constant")
        #: The name of the module's dict of shared values.
        self.state = Names(buffers)(self, "shared")
        if model.shared or model.updated:
            self.names(self, self.state)
        keys = Names(())
        #: Where each shared value is in the module's dict.
        self.keys = {x: keys(x, x.name or "") for x in [*model.shared, *model.updated]}

    def argument(self, x: Expr) -> list[str]:
        name = self.name(x)
        given = f"{self.state}[{self.keys[x]!r}]" if isinstance(x, Shared) else name
        return [
            f"{name} = _to_array({given}, np.dtype({x.dtype.name!r}), {label(x)!r})",
            f"if {name}.ndim != {x.ndim}:",
            *indented(self.error(wrong_rank(x), f"{name}.shape", f"{name}.ndim")),
        ]

    def label_checks(self) -> list[str]:
        lines = []
        for group in self.model.paired:
            given = [(x, axis) for x, axis in group if x in set(self.model.inputs)]
            axes = [f"({x.name!r}, {self.name(x)}, {axis})" for x, axis in given]
            lines += wrapped("_require_paired(", axes, ")", indent=4) if len(axes) > 1 else []
        return lines

    def error(self, template: str, *values: str) -> list[str]:
        return ["raise ValueError(", f"    {template!r}", f"    .format({', '.join(values)})", ")"]

    def update(self, x: Shared, value: str) -> str:
        return f"{self.state}[{self.keys[x]!r}] = {value}"

    def packed(self, x: Expr) -> str:
        name = self.name(x)
        return f"{name}.ravel().view({name}.real.dtype).reshape(*{name}.shape, 2)"

    def container(self, structure: Structure, items: list[str]) -> str:
        if structure.kind is list:
            return f"[{', '.join(items)}]"
        if structure.kind is dict:
            pairs = zip(map(_key_text, structure.keys), items, strict=True)
            return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
        assert structure.kind is not None
        name = self.records.setdefault(structure.kind, f"_Record{len(self.records) + 1}")
        return f"{name}({', '.join(items)})"


def _key_text(key: Any) -> str:
    key = key.item() if isinstance(key, np.generic) else key
    if type(key) is tuple:
        return as_tuple(list(map(_key_text, key)))
    is_finite_float = type(key) is float and np.isfinite(key)
    if key is None or type(key) in (str, bytes, int, bool) or is_finite_float:
        return repr(key)
    raise located(ValueError, f"cannot export: the outputs' key {key!r} is not a plain literal")


class _Sections:
    """The emitted module, sorted into what the reader wants first and what must wait."""

    def __init__(self, model: Model, package: str) -> None:
        source, self.entry = model.module.source, model.module.entry
        self.lines = source.split("\n")
        self.front: list[str] = []
        self.back: list[str] = []
        self.kernels: list[str] = []
        #: The names that are only defined at the end of the file.
        self._late = {"constants"}
        self._package = package
        start = 0
        for statement in ast.parse(source).body:
            self._place(statement, "\n".join(self.lines[start : statement.end_lineno]))
            start = statement.end_lineno or start

    def _place(self, statement: ast.stmt, text: str) -> None:
        if isinstance(statement, ast.FunctionDef):
            self._place_function(statement.name, text)
        elif isinstance(statement, ast.ImportFrom):
            names = [alias.name for alias in statement.names]
            dtypes = [name for name in names if re.fullmatch(r"bool_|(u?int|float)\d+", name)]
            self._late.update(set(names) - set(dtypes))
            self.front += [f"from numpy import {', '.join(dtypes)}"] if dtypes else []
            self.back.append(text.replace("from symtensor.", f"from {self._package}.", 1))
        elif self._late.isdisjoint(_names_in(statement)):
            self.front.append(text)
        else:
            self._late.update(_names_in(statement, ast.Store))
            self.back.append(text.strip("\n"))

    def _place_function(self, name: str, text: str) -> None:
        if name == self.entry:
            text = re.sub(rf"^def {name}\(", f"def {DRIVER}(", text, count=1, flags=re.MULTILINE)
        else:
            self.front += [] if self.kernels else ["", "", _KERNEL_MARK]
            self.kernels.append(name)
        self.front.append(text)


def _names_in(node: ast.AST, context: type = ast.expr_context) -> set[str]:
    found = (x for x in ast.walk(node) if isinstance(x, ast.Name))
    return {x.id for x in found if isinstance(x.ctx, context)}


def _module_text(model: Model, run: Run, example: Arrays | None) -> str:
    package, support = vendoring.support_code(model.module.source, _HELPERS)
    sections, wrapper = _Sections(model, package), _PythonWrapper(model)
    name = _public_name(model.name)
    function = wrapper.definition(name)
    front = "\n".join(sections.front)
    _check_name_is_free(name, "\n".join([front, *function]))
    # Kernels are annotated with names that do not exist until the end of the file.
    front = front.replace("\nimport ", "\nfrom __future__ import annotations\n\nimport ", 1)
    lines = [front, "", "", *function, "", "", _DIVIDER]
    lines += ["import base64 as _base64", "import collections as _collections", ""]
    lines += [f"_function = {name}", f"del {name}", "", "", _DECODER, "", ""]
    for kind, alias in wrapper.records.items():
        fields = f"{identifier(kind.__name__)!r}, {kind._fields!r}"  # type: ignore[attr-defined]
        lines.append(f"{alias} = _collections.namedtuple({fields}, rename=True)")
    lines += ["constants = [", *indented(_constants(model)), "]", "", support, ""]
    lines += [f"from {package}.{module} import {x} as _{x}" for module, x in _HELPERS]
    lines += sections.back
    lines += [f"{kernel} = kernel({kernel})" for kernel in sections.kernels]
    if wrapper.keys:
        lines += [f"{wrapper.state} = {{", *indented(_shared_values(wrapper)), "}"]
    if model.updated:
        lines += ["", _IN_TURN, ""]
    # Until the kernels are compiled, they may need this name for support code or a builtin.
    lines += [f"{name} = _function", "", 'if __name__ == "__main__":']
    return "\n".join([*lines, *indented(_self_check(wrapper, record(model, run, example))), ""])


def _self_check(wrapper: _PythonWrapper, found: Record | None) -> list[str]:
    """The statements that compare the function with what was `found`, and exit with the verdict."""
    model = wrapper.model
    names = [name for name, x, _ in model.module.memory if x.role == "output"]
    if found is None:
        example, found = ["None,"], Record([], None, [], [], [])
    elif found.attempt is None:
        example = ["[", *indented(x for a in found.arguments for x in _array_lines("", a)), "],"]
    else:
        types = [repr((x.dtype.name, x.shape)) for x in found.arguments]
        example = wrapped("_made_up([", types, f"], {found.attempt}),", indent=8)
    recorded = []
    for name, result in zip(names, found.results, strict=False):
        recorded += [*_array_lines(f"({name!r}, ", sample(result)), "),"]
    settings = {
        "read": [wrapper.keys[x] for x in model.shared],
        "updated": [wrapper.keys[x] for x in model.updated],
        "arguments": [wrapper.name(x) for x in [*model.inputs, *model.shared]],
        "gradients": list(map(tuple, found.gradients)),
        "unchecked": [names[i] for i in found.unchecked],
    }
    arguments = [f"_function, {wrapper.state if wrapper.keys else {}},", *example]
    arguments += [f"{key}={value!r}," for key, value in settings.items()]
    arguments += ["recorded=[", *indented(recorded), "],"]
    return ["_sys.exit(_check(", *indented(arguments), "))"]


def _public_name(name: str) -> str:
    is_kept = name.isidentifier() and unicodedata.is_normalized("NFKC", name) and name[0] != "_"
    return name if is_kept and not keyword.iskeyword(name) else Names(keyword.kwlist)(0, name)


def _check_name_is_free(name: str, model_text: str) -> None:
    """The function must not hide a global that is still needed once the kernels are compiled."""
    taken = {"np"}
    for statement in ast.parse(model_text).body:
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
            local = _names_in(statement, ast.Store) | {x.arg for x in statement.args.args}
            taken |= _names_in(statement) - local
    if name in taken:
        raise located(
            ValueError,
            f"cannot export a function called {name!r}, because the module needs that name; "
            "give it another with name=",
        )


def _constants(model: Model) -> list[str]:
    arrays = model.module.namespace["constants"]
    return [line for array in arrays for line in _array_lines("", array)]


def _shared_values(wrapper: _PythonWrapper) -> list[str]:
    pairs = wrapper.keys.items()
    return [line for x, key in pairs for line in _array_lines(f"{key!r}: ", np.asarray(x.array))]


def _array_lines(prefix: str, array: np.ndarray) -> list[str]:
    """An item of a container: numbers that can be read and edited if they are few, else bytes."""
    is_plain = array.dtype.kind != "c" and np.isfinite(array).all()
    if is_plain and array.size <= _LARGEST_WRITTEN_ARRAY:
        closing = f"], {array.dtype.name!r}).reshape({array.shape}),"
        numbers = list(map(repr, array.ravel().tolist()))
        return wrapped(f"{prefix}np.array([", numbers, closing, indent=4)
    text = base64.b64encode(array.tobytes()).decode()
    pieces = [f'"{text[i : i + _DATA_LINE]}"' for i in range(0, len(text) + 1, _DATA_LINE)]
    return [f"{prefix}_array({array.dtype.str!r}, {array.shape},", *pieces, "),"]
