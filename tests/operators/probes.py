"""A case as a graph of its value, its gradient and a Hessian-vector product, in several forms."""

from functools import cache

import numpy as np

import symtensor as st
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from tests.helpers import normal, variable_like

PARTS = ("value", "first", "second")
STEPS = 3
_SINGLE = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}


def arrays(case):
    return [np.asarray(value) for value in case.values]


def differentiated(case):
    """The positions of the values that have a gradient."""
    return [i for i, value in enumerate(arrays(case)) if value.dtype in _SINGLE]


def narrowed(value):
    return value.astype(_SINGLE.get(value.dtype, value.dtype))


def noise_like(seed, value):
    real = normal(seed, *value.shape)
    return real + 1j * normal(seed + 500, *value.shape) if value.dtype.kind == "c" else real


def directions(case):
    """Where the second derivative is taken along."""
    return {i: noise_like(100 + i, np.asarray(case.values[i])) for i in differentiated(case)}


def loss(xp, results, weights, finite):
    """A real number from the results that have weights, in NumPy, PyTorch or symtensor.

    It is not linear, or the rules of linear operators would never be differentiated.
    """
    total = 0.0
    for k, weight in weights.items():
        y = results[k] if finite[k] else xp.where(xp.isfinite(results[k]), results[k], 0.0)
        parts = [(y, weight)]
        if "complex" in str(y.dtype):
            parts = [(xp.real(y), xp.real(weight)), (xp.imag(y), xp.imag(weight))]
        for part, factor in parts:
            total = total + (part * (factor + 0.05 * part)).sum()
    return total


def weighting(results):
    """The last two arguments of `loss`, for results like these arrays."""
    weights = {k: noise_like(200 + k, y) for k, y in enumerate(results) if y.dtype.kind in "fc"}
    return weights, [np.isfinite(y).all() for y in results]


def results_of(case, variables):
    return [as_expr(y) for y in tree.flatten(case.ours(*variables))[0]]


@cache
def plain_results(case):
    """The values alone, from the reference back end."""
    variables = [variable_like(f"x{i}", value) for i, value in enumerate(arrays(case))]
    f = st.function(variables, results_of(case, variables), backend="numpy")
    return [np.asarray(y) for y in f(*arrays(case))]


class Probe:
    """`outputs` holds a dict for each of PARTS, and `inputs` the value of each variable.

    With `over` ("scan" or "vmap"), the values at the positions `mapped` have a leading axis.
    """

    def __init__(self, case, values, *, order=2, named=False, single=False, over=None, mapped=()):
        self.case, self.single, self.inputs = case, single, {}
        allowed = [case.named] * len(values) if isinstance(case.named, bool) else case.named
        self.variables = [
            self._input(variable_like(f"x{i}", self._cast(value), named and may), value)
            for i, (value, may) in enumerate(zip(values, allowed, strict=True))
        ]
        self.weights, self.finite = weighting(plain_results(case))
        run = {None: self._once, "scan": self._scanned, "vmap": self._vmapped}[over]
        results, total = run(mapped)
        self.outputs = {"value": dict(enumerate(results)), "first": {}, "second": {}}
        wrt = {i: self.variables[i] for i in differentiated(case)}
        order = min(order, case.order) if wrt and self.weights else 0
        if order >= 1:
            first = self.outputs["first"] = st.grad(total, wrt)
        if order >= 2:
            along = sum(
                st.real(first[i] * self._beside(first[i], np.conj(direction))).sum()
                for i, direction in directions(case).items()
            )
            self.outputs["second"] = st.grad(along, wrt)

    def _cast(self, value):
        return narrowed(np.asarray(value)) if self.single else np.asarray(value)

    def _input(self, variable, value):
        self.inputs[variable] = self._cast(value)
        return variable

    def _beside(self, y, value):
        """A variable for `value` that fits the last axes of `y` and fixes none of their sizes."""
        shape = [n if isinstance(n, int) else None for n in y.shape[y.ndim - np.ndim(value) :]]
        return self._input(st.tensor("weight", shape, self._cast(value).dtype), value)

    def _loss(self, results):
        weights = {k: self._beside(results[k], weight) for k, weight in self.weights.items()}
        return loss(st, results, weights, self.finite)

    def _once(self, mapped):
        results = results_of(self.case, self.variables)
        return results, self._loss(results)

    def _merged(self, rows):
        return [rows.get(i, x) for i, x in enumerate(self.variables)]

    def _vmapped(self, mapped):
        def row(*rows):
            return results_of(self.case, self._merged(dict(zip(mapped, rows, strict=True))))

        results = st.vmap(row)(*(self.variables[i] for i in mapped))
        return results, self._loss(results)

    def _scanned(self, mapped):
        def step(total, rows):
            # The operator reads the carry and feeds it, so no pass can move it out of the loop.
            rows = {i: st.where(st.isnan(total), st.zeros_like(x), x) for i, x in rows.items()}
            results = results_of(self.case, self._merged(rows))
            return total + 1.0 + self._loss(results), results

        xs = {i: self.variables[i] for i in mapped}
        total, results = st.scan(step, 0.0, xs, length=None if xs else STEPS)
        return results, total


@cache
def reference(case):
    """A function from the case's values to its PARTS, on the reference back end."""
    probe = Probe(case, arrays(case))
    f = st.function(list(probe.inputs), probe.outputs, backend="numpy")
    rest = list(probe.inputs.values())[len(case.values) :]
    return lambda values: tree.map_leaves(np.asarray, f(*values, *rest))
