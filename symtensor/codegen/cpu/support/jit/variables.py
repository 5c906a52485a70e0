"""The values of a kernel's variables while it is translated, in static single assignment."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types


class UnsupportedError(Exception):
    """A function goes beyond what the translator does, so numba's passes must compile it."""


class Value(NamedTuple):
    """A numba type, and an LLVM value of it."""

    kind: types.Type
    value: Any


class Merge:
    """A variable where paths meet. It becomes a phi only if something reads it.

    numba would widen a variable whose types differ from path to path. Here that is unsupported.
    """

    def __init__(self, block: ir.Block) -> None:
        self._block = block
        self._paths: list[tuple[Value | Merge | None, ir.Block]] = []
        self._phi: Value | None = None

    def add(self, held: "Value | Merge | None", source: ir.Block) -> None:
        """Note what the variable holds at the end of `source`, if anything."""
        self._paths.append((held, source))
        if self._phi is not None:
            self._connect(self._phi, held, source)

    def read(self) -> Value:
        """Return the variable's value at the start of the block."""
        if self._phi is None:
            kind, value = self._example()
            phi = ir.PhiInstr(self._block, value.type, "")
            self._block.instructions.insert(0, phi)
            self._phi = Value(types.unliteral(kind), phi)
            for path in self._paths:
                self._connect(self._phi, *path)
        return self._phi

    def _example(self) -> Value:
        pending: list[Value | Merge | None] = [self]
        seen: set[Merge] = set()
        while pending:
            held = pending.pop()
            if isinstance(held, Value):
                return held
            if held is not None and held not in seen:
                seen.add(held)
                pending += [held._phi] if held._phi else [x for x, _ in held._paths]
        raise UnsupportedError("a variable is read before any line has assigned it")

    @staticmethod
    def _connect(phi: Value, held: "Value | Merge | None", source: ir.Block) -> None:
        if held is None:
            held = Value(phi.kind, ir.Constant(phi.value.type, None))
        kind, value = held.read() if isinstance(held, Merge) else held
        is_data = not isinstance(kind, types.Dummy | types.Opaque)
        if not is_data or types.unliteral(kind) != phi.kind or value.type != phi.value.type:
            raise UnsupportedError(f"a variable is both {kind} and {phi.kind}")
        phi.value.add_incoming(value, source)


Variables = dict[str, Value | Merge]


class Junction:
    """A block that several paths lead to. They differ at most in the variables `changed`."""

    def __init__(self, builder: ir.IRBuilder, changed: dict[str, None]) -> None:
        self._builder, self._block = builder, builder.append_basic_block()
        self._merges = {name: Merge(self._block) for name in changed}
        self._arrivals: list[Variables] = []

    def jump(self, variables: Variables) -> None:
        """End the builder's block by coming here."""
        self._arrivals.append(variables)
        for name, merge in self._merges.items():
            merge.add(variables.get(name), self._builder.block)
        self._builder.branch(self._block)

    def enter(self, is_complete: bool = True) -> Variables | None:
        """Go on building here, and return the variables, or None if nothing leads here.

        The head of a loop is not complete, since the path from the loop's end is yet to come.
        """
        self._builder.position_at_end(self._block)
        if not self._arrivals:
            self._builder.unreachable()
            return None
        # The phis come late, so they have this block to themselves, where no builder stands.
        following = self._builder.append_basic_block()
        self._builder.branch(following)
        self._builder.position_at_end(following)
        first, *others = self._arrivals
        variables = dict(first)
        for name, merge in self._merges.items():
            held = first.get(name)
            if not is_complete or any(other.get(name) is not held for other in others):
                variables[name] = merge
        return variables
