"""The globals, closure variables, attributes and items that a code object names.

Bytecode is there even where source is not. An instruction that is not known here ends a path, so
that the whole of what the path has reached counts as read.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

#: The kinds of step. `x.name = ...` sets, and `x[...] = ...` stores.
ATTRIBUTE, ITEM, SET, STORE = "attribute", "item", "set", "store"
Step = tuple[str, Any]
Path = tuple[Step, ...]

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}


class Reads(NamedTuple):
    """Each of `globals` and `cells` is a name and a path from it. `paths` start at any object."""

    globals: set[tuple[str, Path]]
    cells: set[tuple[str, Path]]
    paths: set[Path]
    imports: set[str]


class _Instruction(NamedTuple):
    name: str
    argument: Any
    text: str = ""


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """What `code` and the functions defined in it may read."""
    reads = Reads(set(), set(), set(), set())
    _collect(code, set(code.co_freevars), reads)
    return reads


def _collect(code: CodeType, outer: set[str], reads: Reads) -> None:
    instructions = list(_instructions(code))
    for i, (name, argument, text) in enumerate(instructions):
        if name in _GLOBALS or (name in _CELLS and argument in outer):
            if not _counts(instructions, i + 1):
                found = reads.globals if name in _GLOBALS else reads.cells
                found.add((argument, _path(instructions, i + 1)))
        elif name in _ATTRIBUTES or name == "STORE_ATTR":
            reads.paths.add(_path(instructions, i))
        elif name == "IMPORT_NAME":
            reads.imports.add("." * (instructions[i - 2].argument or 0) + argument)
        elif name == "MATCH_CLASS":
            reads.paths.add(((ATTRIBUTE, "__dict__"),))
        elif _tests_equality(name, text) and instructions[i - 1].name not in _CONSTANTS:
            reads.paths.update([((ATTRIBUTE, "__eq__"),), ((ATTRIBUTE, "__ne__"),)])
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _collect(inner, outer & set(inner.co_freevars), reads)


def _tests_equality(name: str, text: str) -> bool:
    return name == "CONTAINS_OP" or (name == "COMPARE_OP" and ("==" in text or "!=" in text))


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for x in dis.get_instructions(code):
        if x.is_jump_target:
            yield _Instruction("LABEL", None)
        if x.opname == "BINARY_OP" and x.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR", None)
        elif x.opname != "EXTENDED_ARG":
            yield _Instruction(x.opname, x.argval, x.argrepr)
    # Room to look ahead.
    yield from [_Instruction("END", None)] * 6


def _path(instructions: Sequence[_Instruction], i: int) -> Path:
    steps: list[Step] = []
    while True:
        # `x.name += ...` copies x before it reads the attribute.
        i += instructions[i][:2] == ("COPY", 1) and _counts(instructions, i + 2)
        name, argument, _ = instructions[i]
        following = instructions[i + 1].name
        if name == "STORE_ATTR" or (name in _ATTRIBUTES and _counts(instructions, i + 1)):
            return (*steps, (SET, argument))
        if name in _ATTRIBUTES:
            steps.append((ATTRIBUTE, argument))
            # What `from m import a, b` leaves on the stack is m again.
            if name == "IMPORT_FROM":
                return tuple(steps)
            i += 1
        elif name in _CONSTANTS and following == "BINARY_SUBSCR" and type(argument) in (int, str):
            steps.append((ITEM, argument))
            i += 2
        elif name in _CONSTANTS and (following == "STORE_SUBSCR" or _counts_item(instructions, i)):
            return (*steps, (STORE, None))
        else:
            return tuple(steps)


def _counts(instructions: Sequence[_Instruction], i: int) -> bool:
    """Whether `+= 1` or the like starts here. Its old value goes nowhere but into the new one."""
    constant, operation = instructions[i], instructions[i + 1]
    return constant.name in _CONSTANTS and operation.name == "BINARY_OP" and "=" in operation.text


def _counts_item(instructions: Sequence[_Instruction], i: int) -> bool:
    names = [x.name for x in instructions[i + 1 : i + 4]]
    return names == ["COPY", "COPY", "BINARY_SUBSCR"] and _counts(instructions, i + 4)
