"""What `Function.__call__` does around a driver, as source: checks, updates and containers."""

from __future__ import annotations

import keyword
from abc import ABC, abstractmethod
from collections.abc import Iterator

from symtensor.codegen.cpu.text import as_tuple, indented, wrapped
from symtensor.codegen.naming import Names
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.size import Atom, Derived, Dim, Size, Symbol, literal_text, spell
from symtensor.expr.tree import Structure
from symtensor.review.model import Model

#: Names made from users' text never begin with an underscore, so generated code may use those.
DRIVER = "_driver"
_RESERVED = (*keyword.kwlist, "np", "max", "min", "ValueError")
_FORMULAS = {
    "floor_divide": "(({0}) // ({1}) if {1} else 0)",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "wrap": "({0} + {1} if {0} < 0 else {0})",
}


def label(x: Expr) -> str:
    """What errors call an argument."""
    return f"the {'shared variable' if isinstance(x, Shared) else 'input'} {x.name!r}"


def mismatch(x: Expr) -> str:
    """The start of a format string for an argument of the wrong shape, which is field 0."""
    return literal_text(f"{label(x)} is {x.type} (from {x.origin}), but got shape ") + "{0}: "


def wrong_rank(x: Expr) -> str:
    """A format string for the shape and the rank of an argument."""
    return f"{mismatch(x)}rank {{1}}, not {x.ndim}"


class Wrapper(ABC):
    """Writes the function that users call. Subclasses write what differs for Python and numba."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = Names(_RESERVED)

    @abstractmethod
    def argument(self, x: Expr) -> list[str]:
        """Lines that leave a clean array of the right rank in an input's or shared value's name."""

    @abstractmethod
    def error(self, template: str, *values: str) -> list[str]:
        """Lines that raise a ValueError."""

    @abstractmethod
    def update(self, x: Shared, value: str) -> str:
        """The line that assigns a shared variable."""

    @abstractmethod
    def container(self, structure: Structure, items: list[str]) -> str:
        """One level of the outputs' structure."""

    def label_checks(self) -> list[str]:
        """Lines that refuse pandas arguments whose labels disagree."""
        return []

    def attempts(self, lines: list[str]) -> list[str]:
        """What runs `lines`, which go from reading the shared values to returning."""
        return lines

    def packed(self, x: Expr) -> str:
        """A complex argument as the driver takes it."""
        return self.name(x)

    def name(self, x: Expr | Symbol) -> str:
        return self.names(x, x.name or "unnamed")

    def definition(self, name: str) -> list[str]:
        """The lines of the function."""
        model = self.model
        head = wrapped(f"def {name}(", list(map(self.name, model.inputs)), "):")
        arguments = [*model.inputs, *model.shared]
        start = [*self.label_checks(), *(line for x in model.inputs for line in self.argument(x))]
        body = [line for x in model.shared for line in self.argument(x)]
        for symbol, (x, axis) in model.sizes.items():
            body.append(f"{self.name(symbol)} = {self.name(x)}.shape[{axis}]")
        body += [line for x in arguments for line in self._shape_checks(x)]
        body += self._requirement_checks()
        passed = [self.packed(x) if x.dtype.kind == "c" else self.name(x) for x in arguments]
        body += wrapped(f"_results = {DRIVER}(", passed, ")", indent=4)
        arrays = [self._result(i, x) for i, x in enumerate(model.roots)]
        count = len(arrays) - len(model.updated)
        body += map(self.update, model.updated, arrays[count:])
        outputs = (a if x.shape else f"{a}[()]" for a, x in zip(arrays, model.roots, strict=True))
        body.append(f"return {self._filled(model.structure, outputs)}")
        return [*head, *indented([*start, *self.attempts(body)])]

    def _shape_checks(self, x: Expr) -> Iterator[str]:
        for axis, dim in enumerate(x.shape):
            reason = f"axis {axis} must be {{1}}"
            if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                giver, position = self.model.sizes[dim.atom]
                if giver is x and position == axis:
                    continue
                reason += literal_text(f", as {dim} is in {giver.name!r}")
                reason += "; only the literal size 1 broadcasts"
            shape, expected = f"{self.name(x)}.shape", self._size(dim)
            yield f"if {shape}[{axis}] != {expected}:"
            yield from indented(self.error(mismatch(x) + reason, shape, expected))

    def _requirement_checks(self) -> Iterator[str]:
        for need in self.model.requirements:
            left, right = self._size(need.left), self._size(need.right)
            yield f"if {left} {'!=' if need.relation == '==' else '<'} {right}:"
            yield from indented(self.error(need.message, left, right))

    def _size(self, dim: Dim) -> str:
        return spell(dim, self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Derived):
            return _FORMULAS[atom.function].format(self._size(atom.left), self._size(atom.right))
        assert isinstance(atom, Symbol), atom
        return self.name(atom)

    def _result(self, position: int, x: Expr) -> str:
        array = f"_results[{position}]"
        if x.dtype.kind != "c":
            return array
        return f"{array}.ravel().view(np.{x.dtype}).reshape({array}.shape[:-1])"

    def _filled(self, structure: Structure, leaves: Iterator[str]) -> str:
        if structure.kind is None:
            return next(leaves)
        if structure.kind is type(None):
            return "None"
        items = [self._filled(child, leaves) for child in structure.children]
        return as_tuple(items) if structure.kind is tuple else self.container(structure, items)
