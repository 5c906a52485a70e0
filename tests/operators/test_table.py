"""Every row of docs/operators.md exists, is called as the page says, and is tested."""

import ast
import importlib
import inspect
import re
import sys
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import pytest

import symtensor as st
from tests.helpers import variable_like
from tests.operators.harness import cases_of, families

TESTS = Path(__file__).parent.parent
PAGE = (TESTS.parent / "docs" / "operators.md").read_text(encoding="utf-8")
NAME = re.compile(r"\bst(?:\.\w+)+")


class Row(NamedTuple):
    spelling: str
    meaning: str
    oracle: str

    @property
    def signature(self):
        """What the spelling declares, or None if it is a bare name or a composition."""
        match = re.fullmatch(rf"{NAME.pattern}\((.*?)(?:, \.\.\.)?\)", self.spelling)
        try:
            return match and inspect.signature(eval(f"lambda {match[1]}: None", {}))
        except (SyntaxError, NameError):
            return None

    @property
    def key(self):
        """How cases spell it."""
        return self.spelling if self.signature is None else self.spelling.partition("(")[0]


def _rows():
    for line in PAGE.splitlines():
        if line.startswith("|") and not line.startswith(("| Spelling", "| ---")):
            spelling, meaning, _, oracle = (cell.strip() for cell in line.split("|")[1:-1])
            yield Row(spelling.strip("`"), meaning, oracle.strip("`"))


ROWS = list(_rows())
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.key)


def resolved(name):
    return reduce(getattr, name.split(".")[1:], st)


def test_no_row_has_gone():
    assert len({row.key for row in ROWS}) == len(ROWS) >= 325


def assert_accepts(function, written):
    """Every call that fits `written` means the same to `function`, which may take more."""
    actual = dict(inspect.signature(function).parameters)
    in_order = list(actual)
    for position, parameter in enumerate(written.parameters.values()):
        assert parameter.name in actual, f"it has no parameter {parameter.name}"
        found = actual.pop(parameter.name)
        assert found.kind == parameter.kind, parameter.name
        assert parameter.default in (parameter.empty, found.default), parameter.name
        assert found.kind == found.KEYWORD_ONLY or in_order[position] == parameter.name
    assert [name for name, extra in actual.items() if extra.default is extra.empty] == []


@each_row
def test_spelling(row):
    for name in NAME.findall(f"{row.spelling} {row.meaning}"):
        module, _, last = name.rpartition(".")
        assert resolved(name)
        assert last in getattr(resolved(module), "__all__", [last]), f"{name} is not exported"
    if row.signature is not None:
        assert_accepts(resolved(row.key), row.signature)
        return
    for call in ast.walk(ast.parse(row.spelling)):
        if isinstance(call, ast.Call) and NAME.fullmatch(name := ast.unparse(call.func)):
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(resolved(name)).bind(*call.args, **keywords)


@pytest.mark.extended
@pytest.mark.parametrize("row", [row for row in ROWS if "..." in row.spelling], ids=lambda r: r.key)
def test_options_are_the_oracles(row):
    module, _, name = row.oracle.rpartition(".")
    theirs = inspect.signature(getattr(importlib.import_module(module), name)).parameters
    ours = inspect.signature(resolved(row.key)).parameters
    options = [option for option in ours if ours[option].default is not inspect.Parameter.empty]
    assert {key: ours[key].default for key in options} == {k: theirs[k].default for k in options}


@cache
def _cases():
    """The cases for each spelling. A file that does not load has its own failing test."""
    found = {}
    for family in families():
        try:
            cases = cases_of(family)
        except Exception:
            continue
        for case in cases:
            found.setdefault(case.spelling, []).append(case)
    return found


def _is_beside(value, path):
    return (
        inspect.ismodule(value)
        and Path(getattr(value, "__file__", None) or "").parent == path.parent
    )


@cache
def _covered():
    """For each spelling in a `covers` mark, the source of its test and the programs it uses."""
    found = {}
    for path in TESTS.rglob("test_*.py"):
        if path != Path(__file__) and "covers(" in (source := path.read_text(encoding="utf-8")):
            parts = path.relative_to(TESTS.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts))
            programs = (x for x in vars(module).values() if _is_beside(x, path))
            source += "".join(map(inspect.getsource, programs))
            for name, test in vars(module).items():
                marks = getattr(test, "pytestmark", []) if name.startswith("test_") else []
                if {mark.name for mark in marks}.isdisjoint(["slow", "skip", "xfail"]):
                    spellings = (x for mark in marks if mark.name == "covers" for x in mark.args)
                    found.update(dict.fromkeys(spellings, source))
    return found


def _functions_run_by(case):
    variables = [variable_like("x", value) for value in case.values]
    seen, previous = set(), sys.getprofile()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_code))
    try:
        case.ours(*variables)
    finally:
        sys.setprofile(previous)
    return seen


@each_row
def test_is_tested(row):
    """By a case that runs the row's functions, or by a test that `covers` it and names them."""
    names = NAME.findall(row.spelling)
    if row.key in _cases():
        needed = {inspect.unwrap(resolved(name)).__code__ for name in names}
        assert any(needed <= _functions_run_by(case) for case in _cases()[row.key])
    else:
        assert row.key in _covered(), "it has no case, and no test covers it"
        code = re.sub(r"@covers\(.*?\)\n", "", _covered()[row.key], flags=re.DOTALL)
        assert all(re.search(rf"\b{name.rpartition('.')[2]}\b", code) for name in names)


def test_a_wrong_signature_is_found():
    for written in ("st.flip(m, axis=0)", "st.flip(a, axis=None)", "st.flip(m, *, axis=None)"):
        with pytest.raises(AssertionError):
            test_spelling(Row(written, "", ""))
    with pytest.raises(AttributeError):
        test_spelling(Row("st.flop", "", ""))
    with pytest.raises(AssertionError, match="no case"):
        test_is_tested(Row("st.flop", "", ""))
