"""Names for the values that the user left unnamed, after the named ones that they serve.

These are `hint`s, which only emitted source uses. A step is named before it is differentiated, so
that `d_gain_1` is the gradient of `gain_1`. What the passes add is named just before lowering.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from symtensor.expr.graph import Body, Compound, Result, region, toposort
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, SliceUpdate, Transpose
from symtensor.loop.control import Cond, While
from symtensor.loop.loop import Loop

#: These hold the same numbers as their input, and so share its name.
_SAME = Marker | Broadcast | Reshape | Cast
#: These are the array that is their first input, later on.
_UPDATES = Scatter | SliceUpdate
_WORDS = {"add": "plus", "subtract": "minus", "multiply": "times", "divide": "over"}
_WORDS |= {"greater": "above", "less": "below"}
_NUMBERS: dict[object, str] = {0: "zero", 1: "one"}


def label_of(x: Node) -> str | None:
    """What emitted source calls `x`, if that is settled."""
    return x.name or x.alias or x.hint


def name_graph(roots: Sequence[Expr], names: Sequence[str]) -> None:
    """Name every node of a graph whose results have these `names`."""
    _Namer().name(region(roots, None), dict(zip(roots, names, strict=True)))


def name_step(loop: Loop) -> None:
    """Name every node of a loop's body, and what the body takes from outside."""
    namer = _Namer()
    namer.describe(loop.free)
    namer.enter(loop, {})


def _users_name(x: Expr) -> str | None:
    while isinstance(x.op, _SAME | CheckedIndex) and not (x.name or x.alias):
        x = x.inputs[0]
    is_pick = isinstance(x.op, Slice) and x.size == 1
    return x.name or x.alias or (_description(x) if is_pick else None)


def _number(x: Expr) -> object:
    """The one number that all of `x` holds, if that is known."""
    while isinstance(x.op, _SAME):
        x = x.inputs[0]
    return uniform_value(x)


def _description(x: Expr) -> str | None:
    """A name that says what `x` is, if it is a simple function of values that the user named."""
    op, names = x.op, [_users_name(y) for y in x.inputs]
    is_forward = not isinstance(x.origin, DerivativeOrigin)
    if is_call(x, "divide") and _number(x.inputs[0]) == 1:
        divisor = names[1] or (None if is_forward else _forward_name(x.inputs[1]))
        return divisor and f"{divisor}_inverse"
    if isinstance(op, Slice) and x.size == 1:
        names = [names[0] or x.inputs[0].hint]
    if is_forward and isinstance(op, Elementwise) and op.function in _WORDS:
        a, b = (_NUMBERS.get(_number(y), n) for y, n in zip(x.inputs, names, strict=True))
        b = b or ("limit" if x.dtype.kind == "b" and _number(x.inputs[1]) is not None else None)
        return f"{a}_{_WORDS[op.function]}_{b}" if a and b else None
    if not is_forward and is_call(x, "not_equal") and _number(x.inputs[1]) == 0:
        return (operand := label_of(x.inputs[0])) and f"{operand}_is_nonzero"
    if not is_forward and _is_function(x) and len(names) == 1:
        # A slope, such as the cosine that a sine gives, is named after the forward value.
        return (operand := _forward_name(x.inputs[0])) and f"{op.name}_{operand}"
    if not is_forward and isinstance(op, Where):
        kept = [y for y in x.inputs[1:] if uniform_value(y) != 0]
        return (
            operand := _forward_name(kept[0]) if len(kept) == 1 else None
        ) and f"{operand}_or_zero"
    if is_call(x, "power") and names[0] and uniform_value(x.inputs[1]) == 2:
        return f"{names[0]}_squared"
    if isinstance(op, Gather) and names[0] and x.size == 1:
        return f"{names[0]}_at_{names[1]}" if len(names) == 2 and names[1] else f"{names[0]}_item"
    if not names or not all(names):
        return None
    if isinstance(op, _SAME):
        return names[0]
    if isinstance(op, CheckedIndex):
        return f"{names[0]}_checked"
    if isinstance(op, Transpose):
        return f"{names[0]}_T"
    if isinstance(op, Slice) and x.size == 1 and all(isinstance(i, int) for i in op.starts):
        return "_".join(map(str, [*names, *op.starts]))
    if isinstance(op, Slice) and set(op.steps) == {1}:
        axes = zip(op.starts, x.shape, x.inputs[0].shape, strict=True)
        cuts = [(start, start + size) for start, size, whole in axes if size != whole]
        if len(cuts) == 1 and all(isinstance(end, int) for end in cuts[0]):
            return "{}_{}_to_{}".format(names[0], *cuts[0])
    if not is_forward:
        return None
    if isinstance(op, Matmul):
        return "_".join(map(str, names))
    return f"{op.name}_{names[0]}" if _is_function(x) and len(names) == 1 else None


def _forward_name(x: Expr) -> str | None:
    name = (_description(x) if isinstance(x.op, Transpose) else None) or label_of(x)
    return None if name is None or name.startswith("d_") else name


def _is_function(x: Expr) -> bool:
    return isinstance(x.op, Elementwise) and not x.op.row.symbol


class _Namer:
    """Names one region, or one body with the branches inside it."""

    def __init__(self) -> None:
        self.taken: set[str | None] = set()
        self._numbers: dict[str, Iterable[int]] = {}

    def fresh(self, stem: str, first: int | None = None, mark: str = "") -> str:
        """`stem`, or `stem` with the next free number. With `first`, it always gets a number."""
        name = stem if first is None else None
        numbers = iter(self._numbers.setdefault(f"{stem}_{mark}", itertools.count(first or 2)))
        while name is None or name in self.taken:
            name = f"{stem}_{mark}{next(numbers)}"
        self.taken.add(name)
        return name

    def describe(self, nodes: Iterable[Node]) -> None:
        for x in nodes:
            if isinstance(x, Expr) and not label_of(x):
                same = x
                while isinstance(same.op, _SAME) and not label_of(same):
                    same = same.inputs[0]
                x.hint = label_of(same) or _description(same)

    def enter(self, node: Compound, served: Mapping[Node, str]) -> None:
        for body in node.bodies:
            for x, y in _served(node, body) if isinstance(node, Cond) else ():
                y.hint = y.hint or (_users_name(x) if body.holds(x) else None)
                if not y.hint and _is_count(x):
                    y.hint = f"{x.op.source.name}_steps"  # type: ignore[attr-defined]
            wanted = {
                x: label_of(y) or served.get(y) or node.name or "branch"
                for x, y in _served(node, body)
            }
            carries: Iterable[tuple[Expr, Expr]] = ()
            if isinstance(node, Loop):
                carries = [(carry.param, carry.next) for carry in node.carries]
                self._name_parameters(node)
            elif isinstance(node, While) and body is node.step:
                carries = zip(body.params[1:], body.results, strict=False)
                count = node.results[len(node.inits)]
                count.hint = count.hint or f"{node.name}_steps"
            is_adjoint = isinstance(node, Loop) and node.header.is_adjoint
            suffix = "new" if is_adjoint else "next"
            for param, new in carries:
                old = label_of(param)
                if old and new.deps and body.holds(new) and not new.name:
                    wanted[new] = f"{old}_{suffix}"
                    # The old value and the new one are both needed on the way back.
                    new.alias = wanted[new] if new.alias == old else new.alias
                    new.hint = wanted[new]
            self.taken.update(map(label_of, [*body.params, *body.free]))
            given = _as_results(node, body) if isinstance(node, Cond) else set()
            self._tell_apart([] if is_adjoint else [x for x in body.nodes if x not in given])
            outside = toposort(body.free, lambda x: not label_of(x) and _is_plain(x))
            self.name([*outside, *body.nodes], wanted)

    def _name_parameters(self, loop: Loop) -> None:
        """An element of a history is called what it was in the loop that recorded it."""
        for carry, final in zip(loop.carries, loop.finals, strict=True):
            carry.param.hint = label_of(carry.param) or label_of(final)
        for param, sequence in loop.feeds:
            while isinstance(sequence.op, _SAME | Slice | Transpose) and not sequence.name:
                sequence = sequence.inputs[0]
            op = sequence.op
            if isinstance(op, Result) and isinstance(op.source, Loop) and not sequence.name:
                recorded = op.source.body.results[op.index]
                param.alias, param.hint = recorded.name or recorded.alias, label_of(recorded)
            param.hint = param.hint or label_of(sequence)

    def _tell_apart(self, nodes: Sequence[Node]) -> None:
        """The later values of a variable are its versions: `soil`, `soil_v2`, `soil_v3`."""
        for x in sorted(nodes, key=lambda node: node.serial):
            if x.alias and x.deps and not x.name and not isinstance(x.origin, DerivativeOrigin):
                is_same = isinstance(x, Expr) and isinstance(x.op, _SAME)
                if not (is_same and _users_name(x.inputs[0]) == x.alias):  # type: ignore[attr-defined]
                    x.alias = self.fresh(x.alias, mark="v")

    def name(self, nodes: Sequence[Node], wanted: Mapping[Expr, str]) -> None:
        """Name the sorted `nodes`, of which those in `wanted` are results."""
        self.taken.update(map(label_of, nodes))
        served, whole = _service(nodes, wanted)
        if compounds := [x for x in nodes if isinstance(x, Compound)]:
            # A body knows best what its parameters, and the values that it closes over, are for.
            for node in compounds:
                (self if isinstance(node, Cond) else _Namer()).enter(node, served)
            served, whole = _service(nodes, wanted)
        for x in (x for x in nodes if isinstance(x, Expr) and _is_computed(x)):
            if isinstance(x.op, Transpose) and _description(x):
                x.hint = _description(x)
            elif not label_of(x):
                self.describe([] if x in whole else [x])
                x.hint = x.hint or self._after(x, served.get(x, "value"), x in whole)

    def _after(self, x: Expr, name: str, is_whole: bool) -> str:
        if is_whole:
            return name
        # A number alone would make it look like the gradient of a forward temporary.
        is_derivative = isinstance(x.origin, DerivativeOrigin)
        stem = name.removesuffix("_next").removesuffix("_new").removesuffix("_part")
        stem = stem.removesuffix("_is_used").removesuffix("_test")
        if is_derivative and x.dtype.kind == "b":
            # Only the sweep knows whether a test holds where a value is used, or where it is not.
            return stem.removeprefix("d_") + "_test"
        if is_derivative and x.dtype.kind in "iu":
            return "index" if isinstance(x.op, Constant) else stem.removeprefix("d_") + "_index"
        if is_derivative or isinstance(x.op, Constant):
            return f"{stem}_part" if is_derivative else f"{stem}_constant"
        if isinstance(x.op, CheckedIndex):
            return self.fresh(f"{stem}_index")
        if _is_function(x) or isinstance(x.op, Reduce | Factorisation):
            return self.fresh(f"{stem}_{x.op.name}")
        return self.fresh(stem, first=1)


def _service(
    nodes: Sequence[Node], wanted: Mapping[Expr, str]
) -> tuple[dict[Node, str], set[Node]]:
    """The name that each node serves, and the nodes that are that value apart from their shape."""
    served: dict[Node, str] = {x: label_of(x) or name for x, name in wanted.items()}
    whole: set[Node] = set(wanted)
    nearness: dict[Node, int] = {}
    for x in reversed(nodes):
        own = x.name or x.alias if isinstance(x, Expr) else None
        name = own or served.get(x) or x.hint or "value"
        parts = _operands(x)
        if isinstance(x, Expr) and isinstance(x.op, Transpose) and own:
            parts = [(x.deps[0], f"{name}_T")]
        elif isinstance(x, Expr) and isinstance(x.op, _SAME | _UPDATES) and (own or x in whole):
            parts = [(x.deps[0], name)]
        elif isinstance(x, Expr) and isinstance(x.op, _UPDATES) and x.hint:
            parts = [(x.deps[0], x.hint)]
        for dep, part in (pair for pair in parts if pair[0] not in whole):
            whole.add(dep)
            served[dep] = part
        # Of its users, a value serves first one of its own direction, and best one of its line.
        for dep in (dep for dep in x.deps if dep not in whole):
            is_alike = type(dep.origin) is type(x.origin)
            near = is_alike + (is_alike and dep.origin == x.origin)
            if near > nearness.get(dep, -1):
                is_forward = not is_alike and not isinstance(dep.origin, DerivativeOrigin)
                served[dep], nearness[dep] = name.removeprefix("d_") if is_forward else name, near
    return served, whole


def _operands(node: Node) -> list[tuple[Node, str]]:
    """What a loop starts from and walks over, with the names that these have inside it."""
    if not isinstance(node, Loop):
        return []
    pairs = [*((carry.param, carry.init) for carry in node.carries), *node.feeds]
    return [(x, name) for param, x in pairs if (name := label_of(param))]


def _as_results(node: Cond, body: Body) -> set[Node]:
    """What a branch leaves in a variable is the same version of it as the branch's result."""
    found: set[Node] = set()
    for x, y in _served(node, body):
        while isinstance(x.op, _SAME) and not x.alias:
            x = x.inputs[0]
        variables = {re.sub(r"_(v\d+|next)$", "", z.alias or "") for z in (x, y)}
        if body.holds(x) and x.alias and len(variables) == 1:
            x.alias = y.alias
            found.add(x)
    return found


def _is_count(x: Expr) -> bool:
    """Whether `x` is the number of steps that a while loop took."""
    op = x.op
    is_result = isinstance(op, Result) and isinstance(op.source, While)
    return is_result and op.index == len(op.source.inits)  # type: ignore[attr-defined]


def _is_plain(x: Node) -> bool:
    return isinstance(x, Expr) and not isinstance(x.op, Result)


def _is_computed(x: Expr) -> bool:
    """Results of loops are named after their steps' values, and numbers need no name."""
    if isinstance(x.op, Result):
        return not isinstance(x.op.source, Loop)
    return not (isinstance(x.op, Constant) and x.size == 1)


def _served(node: Compound, body: object) -> Iterable[tuple[Expr, Expr]]:
    """Each result of a body, with the result of its compound that it becomes."""
    is_test = isinstance(node, While) and body is node.test
    return () if is_test else zip(body.results, node.results, strict=False)  # type: ignore[attr-defined]
