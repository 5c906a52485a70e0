"""`x[1:3] = y` on a tile. A tile is a value, so the statement becomes `x = with_items(x, ...)`."""

from typing import Any

from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass

from .intrinsics import own_part, reserve

#: In an encoded index this stands for None, and as a step for an integer's lack of one.
_ABSENT = 2**31

_with_items: list[Any] = []


def assign_items_by(function: Any) -> None:
    """Name the function of a tile, an encoded index and a value that gives the changed tile."""
    _with_items[:] = [function]


def item_assigner() -> Any:
    """Return that function, or None if there are no tiles."""
    return _with_items[0] if _with_items else None


def encoded(index: Any) -> tuple[int, ...]:
    """Three integers for each axis, since numba's types can hold those as literals."""
    numbers: list[int | None] = []
    for item in index if isinstance(index, tuple) else (index,):
        is_slice = isinstance(item, slice)
        numbers += (item.start, item.stop, item.step or 1) if is_slice else (item, None, None)
    return tuple(_ABSENT if number is None else number for number in numbers)


def decoded(numbers: tuple[int, ...]) -> tuple[Any, ...]:
    """The index that was encoded."""
    parts = [None if number == _ABSENT else number for number in numbers]
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return tuple(
        start if step is None else slice(start, stop, step) for start, stop, step in triples
    )


def _calls(value: Any, code: Any, *functions: Any) -> bool:
    if not isinstance(value, ir.Expr) or value.op != "call":
        return False
    callees = (getattr(x, "value", None) for x in code._definitions[value.func.name])
    return any(callee is function for callee in callees for function in functions)


def _is_slicing(value: Any, code: Any) -> bool:
    if not isinstance(value, ir.Expr) or value.op not in ("getitem", "static_getitem"):
        return False
    if value.op == "static_getitem":
        return isinstance(value.index, slice)
    return any(_calls(x, code, slice) for x in code._definitions[value.index.name])


def _is_memory(name: str, code: Any, seen: set[str]) -> bool:
    """Whether a variable holds a parameter of the kernel, a part of one, or new memory."""
    seen.add(name)
    if name.partition(".")[0] in code.arg_names:
        return True
    for value in code._definitions.get(name, ()):
        if _calls(value, code, reserve, own_part):
            return True
        # A name may hold an element in one loop, and a tile after it.
        source = value.value if _is_slicing(value, code) else value
        is_new = isinstance(source, ir.Var) and source.name not in seen
        if is_new and _is_memory(source.name, code, seen):
            return True
    return False


@register_pass(mutates_CFG=False, analysis_only=False)
class AssignItems(FunctionPass):
    """Rewrites the assignments to constant indices of a kernel's tiles."""

    _name = f"{__name__}.assign_items"  # an exported copy of this package registers its own

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code, is_changed = state.func_ir, False
        # Subroutines have buffers of their own, and change no tiles.
        is_ours = (code.func_id.func.__module__ or "").startswith(__name__.rsplit(".", 2)[0] + ".")
        if is_ours or not _with_items:
            return False
        for block in code.blocks.values():
            body = []
            for s in block.body:
                is_item = isinstance(s, ir.StaticSetItem)
                if is_item and not _is_memory(s.target.name, code, set()):
                    body += _as_call(s, block.scope)
                    is_changed = True
                else:
                    body.append(s)
            block.body = body
        return is_changed


def _as_call(s: ir.StaticSetItem, scope: ir.Scope) -> list[ir.Assign]:
    if s.target.is_temp:
        raise TypeError(f"only a tile in a variable can be assigned to, in {s.loc}")
    made: list[ir.Assign] = []

    def held(value: Any) -> ir.Var:
        made.append(ir.Assign(value, scope.make_temp(s.loc), s.loc))
        return made[-1].target

    function = held(ir.Global("with_items", _with_items[0], s.loc))
    numbers = [held(ir.Const(number, s.loc)) for number in encoded(s.index)]
    index = held(ir.Expr.build_tuple(numbers, s.loc))
    call = ir.Expr.call(function, [s.target, index, s.value], (), s.loc)
    return [*made, ir.Assign(call, s.target, s.loc)]
