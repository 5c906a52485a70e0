"""A program with its arguments: its graph, its derivatives, and how its results are compared."""

import functools

import numpy as np

import symtensor as st
from tests.fuzz import plain
from tests.fuzz.running import compiled

_STEP = 1e-6
_JITTERED_RUNS = 6


class Disagreement(AssertionError):
    """`stage` names the two things that differ."""

    def __init__(self, stage, detail):
        super().__init__(f"{stage}: {detail}")
        self.stage = stage


def _built_at_once(build):
    value = build()
    return lambda: value


def model_of(program, xp, jitter=None, watch=lambda x: x):
    namespace = {"xp": xp, "jitter": jitter, "at": plain.At, "label": lambda x, text: x}
    # `beforehand` builds a value where it stands. NumPy computes it only if it is asked for.
    namespace |= {"watch": watch, "beforehand": lambda build: build}
    if xp is st:
        namespace["beforehand"] = _built_at_once
        namespace["at"] = lambda x: x.at
        namespace["label"] = lambda x, text: x.named(text) if len(text) % 3 else x.comment(text)
    exec(program.source(jitter is not None), namespace)
    return namespace["model"]


def loss_of(xp, outputs):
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
        self.directions = [
            self.noise(self.arrays[i], program.inputs[i].scale or 1) for i in self.wrt
        ]
        text = str(program)
        self.is_single = "float32" in text or "complex64" in text
        #: Whether finite differences can tell what the derivatives should be.
        self.has_slopes = self.wrt and not (self.is_single or program.extreme or program.may_be_nan)
        self.is_truncated = "truncate" in text
        #: What plain NumPy gives, once the checker has run it.
        self.outputs = None
        self.tolerance = 3e-5 if self.is_single else 1e-11
        #: Whether some comparison was left open because rounding alone moves the result.
        self.is_sensitive = False

    def noise(self, like, scale=1):
        return np.asarray(scale * self.rng.normal(size=np.shape(like)), like.dtype)

    def variables(self):
        values = [item.value for item in self.program.inputs]
        return [st.tensor(x.name, [d.name or d.size for d in x.shape], x.dtype) for x in values]

    def graph(self, jitter=None):
        """The variables and the results, as expressions."""
        variables = self.variables()
        values = [
            st.constant(array) if item.is_constant else x
            for item, array, x in zip(self.program.inputs, self.arrays, variables, strict=True)
        ]
        results = list(model_of(self.program, st, jitter)(*values))
        wrt = [variables[i] for i in self.wrt]
        tangents = [st.tensor(f"d{x.name}", x.shape, x.dtype) for x in wrt]
        scalar = loss_of(st, results)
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
        has_nan = self.program.extreme or self.program.kind in ("dropped", "edges")
        on_singular = "nan" if has_nan or self.program.seed % 2 else "raise"
        return compiled(
            self.program,
            backend,
            lambda name: st.function(*self.graph(jitter), backend=name, on_singular=on_singular),
        )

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
            error = distance(got, want)
            if error <= (self.tolerance if want.dtype.kind in "fc" else 0):
                continue
            # Programs at an edge are sensitive by design, and must round as NumPy does.
            if self.program.kind == "edges":
                spreads = [0] * len(results)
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
            return np.asarray(x * (1 + self.noise(x.real) * np.finfo(x.dtype).eps))

        exact = self.call(self.function("numpy"))
        runs = [
            self.call(self.function("numpy", jitter), [shaken(x) for x in self.arrays])
            for _ in range(_JITTERED_RUNS)
        ]
        return [max(distance(run[i], y) for run in runs) for i, y in enumerate(exact)]

    def check_first_slope(self, stage, derivatives):
        """Compare a smooth program's first derivative with differences in double precision."""
        directions = [np.float64(d) for d in self.directions]
        if self.program.forward_mode and self.program.order == 1:
            terms = np.float64(derivatives[:1])
        else:
            pairs = zip(derivatives, directions, strict=False)
            terms = np.concatenate([np.ravel(g * d) for g, d in pairs])
        if self.program.may_be_nan and np.isnan(terms).any():
            return
        got, want = terms.sum(), self._first_slope
        allowed = self.program.slope_error * (1 + abs(want) + np.linalg.norm(terms))
        if not (np.isfinite(got) and abs(got - want) <= allowed):
            raise Disagreement(stage, f"{got} for {want}")

    @functools.cached_property
    def _first_slope(self):
        model = model_of(self.program, plain)

        def loss(step):
            arrays = [np.float64(x) if x.dtype.kind == "f" else x for x in self.arrays]
            for i, direction in zip(self.wrt, self.directions, strict=True):
                arrays[i] = arrays[i] + step * np.float64(direction)
            return loss_of(np, model(*arrays))

        return (loss(_STEP) - loss(-_STEP)) / (2 * _STEP)

    def check_slopes(self, reference):
        """Compare each order of derivative with differences of the order below."""
        model = model_of(self.program, plain)
        first = len(self.program.outputs)
        with plain.cuts_recorded() as cuts:
            model(*self.arrays)

        def slope(order, step):
            if order == 0:
                with plain.cuts_replayed(cuts):
                    return loss_of(np, model(*self.stepped(step)))
            results = self.call(reference, self.stepped(step))
            derivatives = results[first + (order - 1) * len(self.wrt) :]
            if self.program.forward_mode and order == self.program.order:
                return derivatives[0]
            return sum((g * d).sum() for g, d in zip(derivatives, self.directions, strict=False))

        # A truncated gradient is the slope of no function, so its own slope is not compared.
        for order in range(1 if self.is_truncated else self.program.order):
            got = slope(order + 1, 0)
            below, above = slope(order, -_STEP), slope(order, _STEP)
            want = (above - below) / (2 * _STEP)
            allowed = 1e-5 * (1 + abs(want)) + 1e-8 * abs(above)
            if abs(got - want) <= allowed:
                continue
            # At a kink, a jump or a steep place, differences disagree among themselves.
            middle = slope(order, 0)
            others = [(above - middle) / _STEP, (slope(order, 4 * _STEP) - middle) / (4 * _STEP)]
            # Beside a huge intermediate, a small step is lost to rounding.
            others.append((slope(order, 100 * _STEP) - slope(order, -100 * _STEP)) / (200 * _STEP))
            # In a chaotic program they may agree by chance, but the derivative itself swings.
            margin = np.fmin(abs(got - want) / 10, 1)
            swings = any(abs(slope(order + 1, step) - got) > margin for step in (-_STEP, _STEP))
            if not swings and all(abs(other - want) < margin for other in others):
                raise Disagreement("derivative against differences", f"{got} for {want}")
            self.is_sensitive = True


def distance(got, want):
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
