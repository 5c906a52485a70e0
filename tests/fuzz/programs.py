"""The description of a random program, and its text, which symtensor and NumPy can both run."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

_NAME = re.compile(r"\bv\d+\b")
_SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
_RECIPES = {
    "zeros": lambda rng, shape, seed: np.zeros(shape),
    "level": lambda rng, shape, seed: np.full(shape, rng.uniform(0.1, 1)),
    "tenths": lambda rng, shape, seed: rng.integers(1, 10, shape) / 10,
    "twin": lambda rng, shape, seed: np.random.default_rng(seed).normal(size=shape),
}


@dataclass(frozen=True)
class Dim:
    """The size of an axis. With a name, symtensor learns it only at call time."""

    size: int
    name: str | None = None

    @property
    def is_computed(self):
        """Whether data decides the size. Then the name holds a "?" and `size` is a lower bound."""
        return "?" in (self.name or "")


ONE = Dim(1)


def count(shape):
    return math.prod(dim.size for dim in shape)


@dataclass(frozen=True)
class Value:
    """A variable of the program. Its name is unique in the whole program."""

    name: str
    shape: tuple[Dim, ...]
    dtype: np.dtype

    def __str__(self):
        return self.name

    @property
    def ndim(self):
        return len(self.shape)


@dataclass(frozen=True)
class Input:
    """An argument. An index lies in `[-bound, bound)`; a constant is built into the graph."""

    value: Value
    bound: int | None = None
    is_constant: bool = False
    #: A number that stands in a few places, as NaN does for missing data.
    holes: float | None = None
    #: A key of `_RECIPES`, for floats that are not simply normal.
    recipe: str | None = None
    #: With a scale, all magnitudes are between half of it and twice it.
    scale: float | None = None

    def array(self, seed, extreme, zeros):
        rng = np.random.default_rng([seed, int(self.value.name[1:])])
        shape, dtype = [dim.size for dim in self.value.shape], self.value.dtype
        if self.bound is not None:
            return np.asarray(rng.integers(-self.bound, self.bound, shape), dtype)
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.kind == "c":
            return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)
        if self.recipe:
            return np.asarray(_RECIPES[self.recipe](rng, shape, seed), dtype)
        if self.scale:
            signs = rng.choice([-1, 1], shape)
            return np.asarray(signs * rng.uniform(0.5, 2, shape) * self.scale, dtype)
        if self.holes is not None:
            array = np.asarray(rng.normal(size=shape), dtype)
            places = [*rng.integers(max(array.size, 1), size=rng.integers(1, 3)), -1]
            array.flat[places[-1:] if rng.random() < 0.4 else places[:-1]] = self.holes
            return array
        if dtype.kind == "f":
            usual, special = rng.normal(size=shape), _SPECIAL_FLOATS
            usual = np.where(rng.random(shape) < 0.3, 0, usual) if zeros else usual
        else:
            usual = rng.integers(-4 if dtype.kind == "i" else 0, 5, shape)
            special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        is_special = rng.random(shape) < (0.1 if extreme else 0)
        chosen = rng.choice(np.array(special, dtype), shape)
        return np.where(is_special, chosen, np.asarray(usual, dtype))


@dataclass(frozen=True)
class Statement:
    """`targets = text`, after the definitions of the functions that the text calls."""

    targets: tuple[Value, ...]
    text: str
    functions: tuple["Function", ...] = ()
    #: How the targets are unpacked, where there is not simply one.
    pattern: str | None = None
    #: Whether two correct implementations may round the result differently.
    rounds: bool = False
    #: Whether the program is only of its kind with this statement, so that shrinking leaves it.
    is_pinned: bool = False

    def names_used(self):
        names = set(_NAME.findall(self.text))
        for function in self.functions:
            names |= names_in(function.result)
            names = names.union(*(inner.names_used() for inner in function.statements))
        return names


@dataclass(frozen=True)
class Function:
    """The body of a loop, a branch or a mapped function."""

    name: str
    #: For each parameter, the pattern that unpacks it.
    parameters: tuple[str, ...]
    statements: tuple[Statement, ...]
    result: str


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[Value, ...]
    seed: int = 0
    #: A key of `generator.KINDS`, which decides what the checker demands.
    kind: str = "general"
    #: How many derivatives are taken, and of which inputs.
    order: int = 0
    wrt: frozenset[str] = frozenset()
    forward_mode: bool = False
    #: Whether the arguments hold NaN, infinities and the limits of the integers.
    extreme: bool = False
    #: Whether many of the floats are exactly zero.
    zeros: bool = False
    #: For a smooth program, how far its first derivative may be from finite differences.
    slope_error: float | None = None
    #: Whether NaN is a right answer for a derivative.
    may_be_nan: bool = False
    #: A further check, from `calls.py` or `usage.py`.
    also: str | None = None
    #: The compiler's thresholds that are changed for this program.
    thresholds: dict[str, int] = field(default_factory=dict)

    def arrays(self):
        return [item.array(self.seed, self.extreme, self.zeros) for item in self.inputs]

    def source(self, jitter=False):
        """The text of `model`. With `jitter`, each rounded result passes through `jitter`."""
        names = ", ".join(item.value.name for item in self.inputs)
        lines = [f"def model({names}):", *_lines(self.statements, jitter)]
        return "\n".join([*lines, f"    return {tuple_of(self.outputs)}"])

    def __str__(self):
        lines = []
        for item in self.inputs:
            dims = [f"{d.name}={d.size}" if d.name else str(d.size) for d in item.value.shape]
            kind = "constant " if item.is_constant else ""
            lines.append(f"# {item.value}: {kind}{item.value.dtype}[{', '.join(dims)}]")
            details = {"holes": item.holes, "recipe": item.recipe, "scale": item.scale}
            lines[-1] += "".join(f" {key}={value}" for key, value in details.items() if value)
        wrt = [item.value.name for item in self.inputs if item.value.name in self.wrt]
        lines.append(
            f"# kind={self.kind} order={self.order} {wrt=} forward_mode={self.forward_mode}"
        )
        lines.append(f"# extreme={self.extreme} zeros={self.zeros} also={self.also}")
        lines.append(f"# thresholds={self.thresholds}")
        return "\n".join([*lines, self.source()])

    __repr__ = __str__


def names_in(text):
    return set(_NAME.findall(text))


def tuple_of(items):
    texts = [str(item) for item in items]
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def _lines(statements, jitter):
    lines = []
    for statement in statements:
        for function in statement.functions:
            parameters = [p if p.isidentifier() else f"p{i}" for i, p in _numbered(function)]
            lines.append(f"def {function.name}({', '.join(parameters)}):")
            unpacked = [(i, p) for i, p in _numbered(function) if p != "()"]
            lines += [f"    {p} = p{i}" for i, p in unpacked if not p.isidentifier()]
            lines += [*_lines(function.statements, jitter), f"    return {function.result}"]
        text = f"jitter({statement.text})" if jitter and statement.rounds else statement.text
        lines.append(f"{statement.pattern or statement.targets[0]} = {text}")
    return [f"    {line}" for line in lines]


def _numbered(function):
    return enumerate(function.parameters)
