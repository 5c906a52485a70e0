"""Runs a program in every way there is, and raises if two of them disagree."""

import os
from unittest import mock

import numpy as np
from fuzz import plain
from fuzz.thresholds import moved

import symtensor as st
from symtensor.codegen.cpu.support import driver

_STEP = 1e-6
_JITTERED_RUNS = 6


class Disagreement(AssertionError):
    """`stage` names the two things that differ."""

    def __init__(self, stage, detail):
        super().__init__(f"{stage}: {detail}")
        self.stage = stage


def _poisoned(shape, dtype=float):
    """What `np.empty` gives while emitted source runs: NaN, so that reading it shows."""
    array = np.zeros(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 1 if array.dtype == bool else 255
    return array


def _call_emitted(trial, function):
    """Call with unwritten memory poisoned, and with even the smallest work cut up for threads."""
    threads = {"SYMTENSOR_THREADS": str(1 + trial.program.seed % 3)}
    with (
        mock.patch.object(np, "empty", _poisoned),
        mock.patch.object(driver, "COST_PER_THREAD", 1),
        mock.patch.dict(os.environ, threads),
    ):
        return trial.call(function)


def _model(program, xp, jitter=None):
    namespace = {"xp": xp, "jitter": jitter, "at": plain.At, "label": lambda x, text: x}
    if xp is st:
        namespace["at"] = lambda x: x.at
        namespace["label"] = lambda x, text: x.named(text) if len(text) % 3 else x.comment(text)
    exec(program.source(jitter is not None), namespace)
    return namespace["model"]


def _loss(xp, outputs):
    """One number that every real or complex output has a part in."""
    parts = [y for y in outputs if y.dtype.kind == "f"]
    parts += [xp.real(y) + 2 * xp.imag(y) for y in outputs if y.dtype.kind == "c"]
    return sum(xp.arctan(y + 0.1 * i).sum() for i, y in enumerate(parts))


class Trial:
    """A program with its arguments. Its results are the outputs, then the derivatives."""

    def __init__(self, program):
        self.program, self.arrays = program, program.arrays()
        self.rng = np.random.default_rng(program.seed)
        is_differentiable = program.order and any(y.dtype.kind in "fc" for y in program.outputs)
        self.wrt = [
            i
            for i, item in enumerate(program.inputs)
            if item.value.name in program.wrt and item.value.dtype.kind == "f"
            if is_differentiable and not item.is_constant
        ]
        self.directions = [self._noise(self.arrays[i]) for i in self.wrt]
        text = str(program)
        self.is_single = "float32" in text or "complex64" in text
        #: Whether finite differences can tell what the derivatives should be.
        self.has_slopes = self.wrt and not (self.is_single or program.extreme or "truncate" in text)
        self.tolerance = 3e-5 if self.is_single else 1e-11
        #: Whether some comparison was left open because rounding alone moves the result.
        self.is_sensitive = False

    def _noise(self, like):
        return np.asarray(self.rng.normal(size=np.shape(like)), like.dtype)

    def graph(self, jitter=None):
        """The variables and the results, as expressions."""
        values, variables = [], []
        for item, array in zip(self.program.inputs, self.arrays, strict=True):
            shape = [dim.name or dim.size for dim in item.value.shape]
            variables.append(st.tensor(item.value.name, shape, item.value.dtype))
            values.append(st.constant(array) if item.is_constant else variables[-1])
        results = list(_model(self.program, st, jitter)(*values))
        wrt = [variables[i] for i in self.wrt]
        tangents = [st.tensor(f"d{x.name}", x.shape, x.dtype) for x in wrt]
        scalar = _loss(st, results)
        for order in range(self.program.order if wrt else 0):
            if self.program.forward_mode and order == self.program.order - 1:
                results.append(st.jvp(scalar, wrt, tangents))
            else:
                gradients = st.grad(scalar, wrt)
                results += gradients
                scalar = sum((g * t).sum() for g, t in zip(gradients, tangents, strict=True))
        return variables + tangents, results

    def function(self, backend, jitter=None):
        # Matrices are regular unless they hold NaN, for which the two settings differ.
        on_singular = "nan" if self.program.extreme or self.program.seed % 2 else "raise"
        with moved(self.program.thresholds):
            return st.function(*self.graph(jitter), backend=backend, on_singular=on_singular)

    def call(self, function, arrays=None):
        return function(*(self.arrays if arrays is None else arrays), *self.directions)

    def stepped(self, step):
        arrays = list(self.arrays)
        for i, direction in zip(self.wrt, self.directions, strict=True):
            arrays[i] = np.asarray(arrays[i] + step * direction)
        return arrays

    def compare(self, stage, results, expected):
        spreads = None
        for i, (got, want) in enumerate(zip(results, expected, strict=True)):
            got, want = np.asarray(got), np.asarray(want)
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                detail = f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
                raise Disagreement(f"{stage} in type", f"result {i} is {detail}")
            if self.program.extreme and i >= len(self.program.outputs):
                # Summed in another order, infinite terms of a derivative may give NaN.
                got = np.where(np.isfinite(want), got, want)
            error = _distance(got, want)
            if error <= (self.tolerance if want.dtype.kind in "fc" else 0):
                continue
            spreads = spreads or self._spreads()
            if error > 10 * spreads[i]:
                raise Disagreement(stage, f"result {i} is off by {error:.2g}\n{got}\nfor\n{want}")
            self.is_sensitive = True

    def _spreads(self):
        """How far each result moves when inputs and intermediates are off by a few ulps."""

        def jitter(x):
            return x * (1 + int(self.rng.integers(-4, 5)) * float(np.finfo(x.dtype).eps))

        def shaken(x):
            if x.dtype.kind not in "fc":
                return x
            return np.asarray(x * (1 + self._noise(x.real) * np.finfo(x.dtype).eps))

        exact = self.call(self.function("numpy"))
        runs = [
            self.call(self.function("numpy", jitter), [shaken(x) for x in self.arrays])
            for _ in range(_JITTERED_RUNS)
        ]
        return [max(_distance(run[i], y) for run in runs) for i, y in enumerate(exact)]

    def check_slopes(self, reference):
        """Compare each order of derivative with differences of the order below."""
        model = _model(self.program, plain)
        first = len(self.program.outputs)

        def slope(order, step):
            if order == 0:
                return _loss(np, model(*self.stepped(step)))
            results = self.call(reference, self.stepped(step))
            derivatives = results[first + (order - 1) * len(self.wrt) :]
            if self.program.forward_mode and order == self.program.order:
                return derivatives[0]
            return sum((g * d).sum() for g, d in zip(derivatives, self.directions, strict=False))

        for order in range(self.program.order):
            got = slope(order + 1, 0)
            below, above = slope(order, -_STEP), slope(order, _STEP)
            want = (above - below) / (2 * _STEP)
            allowed = 1e-5 * (1 + abs(want)) + 1e-8 * abs(above)
            if abs(got - want) <= allowed:
                continue
            # At a kink, a jump or a steep place, differences disagree among themselves.
            middle = slope(order, 0)
            others = [(above - middle) / _STEP, (slope(order, 4 * _STEP) - middle) / (4 * _STEP)]
            # In a chaotic program they may agree by chance, but the derivative itself swings.
            margin = np.fmin(abs(got - want) / 10, 1)
            swings = any(abs(slope(order + 1, step) - got) > margin for step in (-_STEP, _STEP))
            if not swings and all(abs(other - want) < margin for other in others):
                raise Disagreement("derivative against differences", f"{got} for {want}")
            self.is_sensitive = True


def _distance(got, want):
    """The largest difference; for floats, as a share of 1 plus the largest finite magnitude."""
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype.kind not in "fc":
        return 0.0 if np.array_equal(got, want) else np.inf
    is_finite = np.isfinite(want)
    if want.dtype.kind == "f":
        is_same = np.array_equal(got[~is_finite], want[~is_finite], equal_nan=True)
    else:
        is_same = True
    if not is_same or not np.array_equal(is_finite, np.isfinite(got)):
        return np.inf
    got, want = got[is_finite], want[is_finite]
    return float(abs(got - want).max(initial=0) / (1 + abs(want).max(initial=0)))


def check(program, backends=("python",)):
    """Raise if `program` goes wrong anywhere. Return whether every comparison was conclusive."""
    trial = Trial(program)
    with np.errstate(all="ignore"):
        reference = trial.function("numpy")
        expected = trial.call(reference)
        outputs = _model(program, plain)(*trial.arrays)
        trial.compare("reference against NumPy", expected[: len(outputs)], outputs)
        if trial.has_slopes:
            trial.check_slopes(reference)
        for backend in backends:
            function = trial.function(backend)
            # A compiled function's second call finds the first one's values in its workspace.
            for _ in range(2 if backend == "numba" else 1):
                results = _call_emitted(trial, function)
                trial.compare(f"{backend} against reference", results, expected)
            for before, after in zip(program.arrays(), trial.arrays, strict=True):
                if before.tobytes() != after.tobytes():
                    raise Disagreement(f"{backend} changed an argument", f"{before} to {after}")
    return not trial.is_sensitive
