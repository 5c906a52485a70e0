"""`for` and `while`: a real loop where the steps allow one, and otherwise step by step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from symtensor import costs
from symtensor.expr.dtypes import BOOL
from symtensor.expr.graph import Compound, all_nodes, toposort
from symtensor.expr.leaves import Placeholder, constant
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.size import Dim, Size
from symtensor.loop.control import Cond
from symtensor.loop.loop import Counting, Loop
from symtensor.loop.raising.rewrite import raised
from symtensor.script import counting
from symtensor.script.branches import Block, Scope, branch, negated, unless_jumped
from symtensor.script.carries import Carried
from symtensor.script.checks import assume, is_programs_own, raise_if
from symtensor.script.errors import QUIET_STEPS, Mismatch, Unbounded, warn_of_unrolling
from symtensor.script.merging import Slot
from symtensor.script.sequences import iterate, steps_of, unpacked
from symtensor.script.state import Frame, Place, now, tracer, tracing

#: So many first steps are traced on their own, if they leave other types than they find.
_MOST_PEELED = 2
#: Unrolling stops once it has built this many nodes.
_MOST_NODES = 400_000


class Facts(NamedTuple):
    """What the syntax says of a loop. In its scope, `after` is what the next step may read."""

    scope: Any = Scope()
    written: Sequence[str] = ()
    #: Whether only `return` can end it.
    always_returns: bool = False
    #: The variable of a `for`.
    target: str = "_"


class _Loop:
    """One run of a loop statement. `test` is that of a `while`, and `length` that of a `for`."""

    def __init__(self, body: Callable[[Any], Any], facts: Facts, length: Dim | None, test: Block):
        self.body, self.facts, self.length, self.test = body, facts, length, test
        self.scope, self.frame = Scope(*facts.scope), tracer().frames[-1]
        #: Whether there is another step, as far as jumps and the test decide that.
        self.going = Place("going", test() if test else True)
        #: The start, stop and step of the range that it runs over, if it does.
        self.bounds: tuple[Dim, Dim, Dim] | None = None

    def step(self, item: Any) -> None:
        """One step, and the test for the next."""
        frame = self.frame
        frame.clear()
        self.going.set(True)
        self.body(item)
        frame.jumped.set(frame.stopped.value)
        if self.test is None:
            self.going.set(negated(frame.stopped.value))
        else:
            self.going.set(False)
            unless_jumped(lambda: self.going.set(self.test()), self.scope)  # type: ignore[misc]

    def if_going(self, block: Block) -> None:
        """Run steps, unless the loop has ended."""
        assigned, before, after = self.scope

        def ended() -> None:
            self.going.set(False)

        branch(
            self.going.value, block, ended, Scope(assigned, {*before, *after}, {*before, *after})
        )

    def unroll(self, items: Iterable[Any], reason: Exception | None = None) -> None:
        """Trace each step. `reason` is why a real loop would not do."""
        first, steps, remaining = constant(0).serial, 0, iter(items)
        is_exhausted = False

        def step() -> None:
            # A generator may have effects, which a `break` must stop.
            nonlocal is_exhausted
            item = next(remaining, remaining)
            is_exhausted = item is remaining
            if not is_exhausted:
                self.step(item)

        while self.going.value is not False:
            if self.going.value is not True and self.test is not None:
                if reason is not None:
                    raise reason
                return self.run(lambda _: None)
            if self.going.value is not True and remaining is items and self.length is None:
                tracer().overrun = now()
            self.if_going(step)
            if is_exhausted:
                break
            steps += 1
            is_endless = (
                self.length is None and self.going.value is not True and steps > 10 * QUIET_STEPS
            )
            if steps % 64 == 0 and (is_endless or constant(0).serial - first > _MOST_NODES):
                why = f": {reason}" if reason else "; loop over a range or an array instead"
                raise located(Unbounded, f"this loop is too long to unroll{why}")
        is_meant = reason is None and (tracer().is_eager or isinstance(items, Sized))
        if not is_meant and constant(0).serial - first > steps:
            why = str(reason or "it runs over an iterator; loop over a range or an array instead")
            warn_of_unrolling(steps, f"this loop is unrolled into {steps} steps, as {why}")

    def run(
        self, item: Callable[[Dim], Any], first: int = 0, reason: Exception | None = None
    ) -> None:
        """The steps from the `first` on."""
        active = tracer()
        left = None if self.length is None else counting.maximum(self.length - first, 0)
        if self.going.value is False or left == 0:
            return
        is_known = not isinstance(left, Size) and (self.test is None or self.going.value is True)
        rest = (
            map(item, itertools.count(first) if left is None else range(first, first + left))
            if is_known
            else None
        )
        if rest is not None and active.is_eager:
            return self.unroll(rest)
        try:
            if self._as_node(lambda i: item(i + first), first, left, is_known, rest):
                return None
        except Unbounded:
            raise
        except Exception as error:
            if first < _MOST_PEELED and isinstance(error, Mismatch | NameError):
                return self._peel(item, first, left, reason or error)
            if is_programs_own(error) and rest is None:
                runs = (
                    self.going.value
                    if left is None
                    else self.going.value & (counting.as_scalar(left) > 0)
                )
                return raise_if(runs, error)
            if rest is None:
                raise
            reason = error
        assert rest is not None
        return self.unroll(rest, reason)

    def _peel(
        self, item: Callable[[Dim], Any], first: int, left: Dim | None, reason: Exception
    ) -> None:
        if left is not None and not counting.is_at_least(left, 1):
            assume(left, 1, f"this loop needs a step, as {str(reason).split(' (at ')[0]}")

        def steps() -> None:
            self.step(item(first))
            self.if_going(lambda: self._resume(item, first + 1, reason))

        self.if_going(steps)

    def _resume(self, item: Callable[[Dim], Any], first: int, reason: Exception) -> None:
        self.frame.clear()
        self.going.set(True)
        self.run(item, first, reason)

    def _counting(self, first: int) -> Counting | None:
        """What the variable of a loop over a range holds, from the `first` step on."""
        start, stop, step = self.bounds or (0, 0, 0)
        lowest = start + first if step == 1 else stop + 1
        if step not in (1, -1) or not isinstance(lowest, int) or self.facts.target[0] == "_":
            return None
        return Counting(self.facts.target, lowest, step == -1)

    def _as_node(
        self, item: Callable[[Dim], Any], first: int, length: Dim | None, is_known: bool, rest: Any
    ) -> bool:
        """Build a real loop, unless its steps are better taken one by one."""
        active, variables = tracer(), self.frame.variables
        name = self.frame.name
        carried = Carried(name, length, self.going, lambda i: self.step(item(i)))
        carried.assigned = [variables[x] for x in self.scope.assigned]
        carried.before, carried.after = ({variables[x] for x in names} for names in self.scope[1:])
        carried.guess(variables[x] for x in self.facts.written if x in variables)
        if self.going.value is not True:
            carried.layouts[self.going] = Slot(BOOL, (), True)
        carried.trace()
        if (
            is_known
            and carried.growing
            and isinstance(length, int)
            and length <= costs.UNROLLED_APPENDS
        ):
            return False
        node = carried.build(self._counting(first))
        work = _work(node)
        is_constant = is_known and bool(node.types) and _is_constant(node)
        if is_constant and work <= costs.EAGER_STEPS:
            was, active.is_eager = active.is_eager, True
            try:
                self.unroll(rest)
            finally:
                active.is_eager = was
            return True
        if is_known and isinstance(node, Loop) and _is_tiny(node):
            return False
        active.steps = max(active.steps or 0, 0 if is_constant else work)
        carried.commit(raised(node) if isinstance(node, Loop) and node.carries else node.results)
        return True

    def finish(self, otherwise: Block, scope: Any) -> None:
        """Leave the loop, and run its `else`."""
        frame = self.frame
        if self.facts.always_returns:
            frame.returned.set(True)
        broke = frame.stopped.value
        for flag in (frame.jumped, frame.stopped):
            flag.set(frame.returned.value)

        def run() -> None:
            frame.clear()
            otherwise()  # type: ignore[misc]

        if otherwise is not None:
            branch(broke, None, run, Scope(*scope))


def _is_constant(node: Compound) -> bool:
    """Whether a loop computes the same in every call. Python then gets numbers that it can use."""
    outside = toposort(node.deps)
    return (
        not node.scope
        and not any(
            isinstance(x, Expr)
            and (isinstance(x.op, Placeholder) or any(isinstance(n, Size) for n in x.op.sizes()))
            for x in outside
        )
        and not any(
            isinstance(n, Size) and not n.computed for x in all_nodes([node]) for n in _sizes_in(x)
        )
    )


def _sizes_in(node: Any) -> Iterator[Dim]:
    yield from node.op.sizes() if isinstance(node, Expr) else [getattr(node, "length", 0)]


def _work(node: Compound) -> int:
    """About how many steps a loop takes, with those of the loops in it."""
    inner = sum(_work(x) for body in node.bodies for x in body.nodes if isinstance(x, Compound))
    if isinstance(node, Cond):
        return inner
    return (1 + inner) * (counting.typical(node.length) if isinstance(node, Loop) else 30)


def _is_tiny(loop: Loop) -> bool:
    """A few steps without loops of their own run faster with their indices known."""
    if not isinstance(loop.length, int) or loop.length > costs.UNROLLED_STEPS:
        return False
    return not any(isinstance(x, Compound) for x in loop.body.nodes)


def for_(
    iterable: Any, body: Callable[[Any], Any], facts: Any, otherwise: Block, scope: Any
) -> None:
    """A `for` statement."""
    steps = steps_of(iterable)
    loop = _Loop(body, Facts(*facts), None if steps is None else steps.length, None)
    if steps is None:
        loop.unroll(iterate(iterable))
    else:
        loop.bounds = steps.bounds
        loop.run(steps.item)
    loop.finish(otherwise, scope)


def while_(test: Block, body: Callable[[], Any], facts: Any, otherwise: Block, scope: Any) -> None:
    """A `while` statement."""
    loop = _Loop(lambda _: body(), Facts(*facts), None, test)
    loop.run(lambda _: None)
    loop.finish(otherwise, scope)


def each(iterable: Any, pattern: Any, body: Callable[..., Any]) -> None:
    """A `for` of a comprehension. `body` takes the variables in its target."""
    with tracing() as active:
        active.frames.append(Frame(active.frames[-1].name if active.frames else "loop", {}))
        try:
            for_(iterable, lambda x: body(*_flat(unpacked(x, pattern), pattern)), (), None, ())
        finally:
            active.frames.pop()


def _flat(value: Any, pattern: Any) -> list[Any]:
    if pattern is None:
        return [value]
    return [x for item, part in zip(value, pattern, strict=True) for x in _flat(item, part)]
