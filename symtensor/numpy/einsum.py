"""einsum, as a sequence of diagonals, sums and matrix products."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symtensor.expr.dtypes import as_dtype
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import (
    broadcast_shapes,
    cast,
    common_dim,
    promoted,
    stretch,
)
from symtensor.expr.primitives.shapes import reshaped, spread, transposed
from symtensor.expr.size import Dim, count, estimate
from symtensor.numpy.contractions import total_of
from symtensor.numpy.diagonals import diagonal

#: A letter, or for an axis under the ellipsis its place from the right, as "-1".
Label = str
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    value: Expr
    labels: list[Label]

    def size_of(self, labels: Iterable[Label]) -> tuple[Dim, ...]:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, *groups: Sequence[Label]) -> Expr:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = tuple(count(self.size_of(group)) for group in groups)
        return reshaped(transposed(self.value, order), shape)

    def summed_to(self, needed: set[Label]) -> _Term:
        axes = tuple(i for i, label in enumerate(self.labels) if label not in needed)
        return _Term(total_of(self.value, axes), [i for i in self.labels if i in needed])


def _spelled(sublist: Sequence[Any]) -> str:
    if any(item is not Ellipsis and not 0 <= item < len(_LETTERS) for item in sublist):
        raise located(ValueError, f"subscripts must be from 0 to 51, unlike {sublist}")
    return "".join("..." if item is Ellipsis else _LETTERS[item] for item in sublist)


def _subscripts_and_operands(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if arguments and isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    output = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[:-1:2]


def _labels(spec: str, hidden_rank: int) -> list[Label]:
    before, ellipsis, after = spec.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise located(ValueError, f"subscripts are letters and at most one ellipsis, not {spec!r}")
    return [*before, *(map(str, range(-hidden_rank, 0)) if ellipsis else ()), *after]


def _term(x: Expr, spec: str) -> _Term:
    """An operand with each of its labels once, as repeated ones mean a diagonal."""
    labels = _labels(spec, x.ndim - len(spec.replace("...", "")))
    context = f"the subscripts {spec!r} do not match {describe(x)}"
    if len(labels) != x.ndim:
        raise located(ValueError, context)
    for label in dict.fromkeys(labels):
        while len(axes := [i for i, other in enumerate(labels) if other == label][:2]) == 2:
            length = common_dim([x.shape[i] for i in axes])
            square = tuple(length if i in axes else dim for i, dim in enumerate(x.shape))
            x = diagonal(resize(x, square, context), 0, *axes)
            labels = [*(other for i, other in enumerate(labels) if i not in axes), label]
    return _Term(x, labels)


def _output_labels(inputs: str, output: str | None, terms: list[_Term]) -> list[Label]:
    known = {label for term in terms for label in term.labels}
    hidden = known - set(_LETTERS)
    if output is None:
        once = (label for label, times in Counter(inputs).items() if times == 1)
        output = "..." + "".join(sorted(label for label in once if label in _LETTERS))
    labels = _labels(output, len(hidden))
    if len(set(labels)) < len(labels) or not hidden <= set(labels) <= known:
        message = f"the result {output!r} must have distinct subscripts of {inputs!r}"
        raise located(ValueError, f"{message}, and any ellipsis")
    return labels


def _with_common_sizes(terms: list[_Term], subscripts: str) -> tuple[list[_Term], dict[Label, Dim]]:
    dims: dict[Label, Dim] = {}
    for term in terms:
        for label, dim in zip(term.labels, term.value.shape, strict=True):
            (dims[label],) = broadcast_shapes([(dims.get(label, 1),), (dim,)])

    def context() -> str:
        shown = ", ".join(describe(term.value) for term in terms)
        return f"cannot broadcast {shown} in einsum {subscripts!r}"

    return [
        _Term(stretch(x, tuple(dims[label] for label in labels), context), labels)
        for x, labels in terms
    ], dims


def _contracted(a: _Term, b: _Term, needed: set[Label], dims: dict[Label, Dim]) -> _Term:
    a, b = a.summed_to(needed | set(b.labels)), b.summed_to(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if summed and (rows or columns):
        stack = [batch] if batch else []
        product = a.arranged(*stack, rows, summed) @ b.arranged(*stack, summed, columns)
        return _Term(reshaped(product, tuple(dims[label] for label in labels)), labels)
    labels += summed
    factors = []
    for term in (a, b):
        axes = [i for i, label in enumerate(labels) if label in term.labels]
        in_order = term.arranged(*([labels[i]] for i in axes))
        factors.append(spread(in_order, tuple(dims[label] for label in labels), axes))
    return _Term(factors[0] * factors[1], labels).summed_to(needed)


def _after_cheapest_product(
    terms: list[_Term], output: list[Label], dims: dict[Label, Dim]
) -> list[_Term]:
    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for i, term in enumerate(terms) if i not in pair]

    def needed(pair: tuple[int, int]) -> set[Label]:
        return {*output, *(label for term in others(pair) for label in term.labels)}

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        first, second = (set(terms[i].labels) for i in pair)
        work = estimate(count(dims[label] for label in first | second))
        result = estimate(count(dims[label] for label in (first | second) & needed(pair)))
        return first.isdisjoint(second), result, work

    i, j = best = min(itertools.combinations(range(len(terms)), 2), key=cost)
    return [*others(best), _contracted(terms[i], terms[j], needed(best), dims)]


def einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Expr:
    """Sums of products in Einstein's notation, by a string of subscripts or by lists of ints.

    Operands are always multiplied in pairs, smallest result first, whatever `optimize` says.
    """
    subscripts, values = _subscripts_and_operands(operands)
    inputs, arrow, spec = subscripts.partition("->")
    if inputs.count(",") + 1 != len(values):
        raise located(ValueError, f"{subscripts!r} does not describe {len(values)} operands")
    arrays = promoted(*map(as_expr, values))
    if dtype is not None:
        arrays = [cast(x, as_dtype(dtype)) for x in arrays]
    terms = list(map(_term, arrays, inputs.split(",")))
    output = _output_labels(inputs, spec if arrow else None, terms)
    terms, dims = _with_common_sizes(terms, subscripts)
    while len(terms) > 1:
        terms = _after_cheapest_product(terms, output, dims)
    return terms[0].summed_to(set(output)).arranged(*([label] for label in output))
