"""Checks that use a program as people do: through jit, from threads, on frames, and by parts."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd

import symtensor as st
from tests.fuzz import plain
from tests.fuzz.trial import Disagreement, Trial, distance, loss_of, model_of

#: Each with the fewest axes that it needs.
_PICKS = [
    (1, lambda x: x[0]),
    (1, lambda x: x[-1:]),
    (1, lambda x: x[::-2]),
    (1, lambda x: x.reshape(-1)[0]),
    (2, lambda x: x[:, -1]),
    (2, lambda x: x.T),
    (2, lambda x: x[0][1:]),
]
_THREADS, _CALLS = 4, 25
#: The most that the source may grow by when a chain of branches doubles.
_GROWTH = 2.6


def check_picks(trial, backend):
    """Elements that are picked anew get their part of the derivative. A twin never gets zero."""
    variables = trial.variables()
    outputs = model_of(trial.program, st)(*variables)
    for x, array in zip(variables, trial.arrays, strict=True):
        picks = [pick for rank, pick in _PICKS if x.ndim >= rank]
        if x.dtype.kind != "f" or not picks or not array.size:
            continue
        pick = picks[trial.rng.integers(len(picks))]
        y = loss_of(st, [*outputs, pick(x), st.cos(x)])
        values = dict(zip(variables, trial.arrays, strict=True))
        want = pick(st.grad(y, x).eval(values))
        if not np.isfinite(want).all():
            continue
        pairs = [
            (st.grad(y, pick(x)), want),
            (st.jvp(y, pick(x), st.ones_like(pick(x))), want.sum()),
        ]
        for got, expected in pairs:
            if distance(got.eval(values), expected) > 100 * trial.tolerance:
                raise Disagreement(
                    "the derivative for a pick", f"{got.eval(values)} for {expected}"
                )
        try:
            st.grad(y, st.cos(x))
        except ValueError:
            return
        raise Disagreement("the derivative for a twin", "it was not refused")


def check_jit(trial, backend):
    """Data that a jitted function reads from outside is changed in place, or bound anew."""
    model, arrays = model_of(trial.program, st), [np.array(x) for x in trial.arrays]
    outside = [i for i, x in enumerate(arrays) if x.dtype.kind == "f" and x.size][:1]
    if not outside:
        return
    (i,) = outside
    data, others = arrays[i], arrays[:i] + arrays[i + 1 :]
    holder, names = SimpleNamespace(data=data), {"data": data}
    readers = [
        lambda: data,
        lambda: holder.data,
        lambda: names["data"],
        eval("lambda: data", names),
    ]
    read = readers[trial.program.seed % len(readers)]

    @st.jit
    def jitted(zero, *others):
        # The sum makes an expression of the data, as the program's `.at` needs.
        return model(*others[:i], read() + zero, *others[i:])

    for call in range(3):
        later = Trial(trial.program)
        later.arrays = [*others[:i], data.copy(), *others[i:]]
        try:
            expected = model_of(trial.program, plain)(*later.arrays)
        except IndexError:
            return
        later.compare(f"jit in call {call}", jitted(data.dtype.type(0), *others), expected)
        trial.is_sensitive |= later.is_sensitive
        fresh = trial.noise(data)
        if call == trial.program.seed // 4 % 2:
            data[...] = fresh
        else:
            data = holder.data = names["data"] = fresh


def check_threads(trial, backend):
    """No update is lost when threads call one function at once."""
    variables, count = trial.variables(), st.shared(np.zeros((), "int64"))
    outputs = [count, *model_of(trial.program, st)(*variables)]
    # The emulator serves one caller at a time.
    backend = "python" if backend == "emulated" else backend
    updates = {count: count + 1}
    f = st.function(variables, outputs, updates=updates, backend=backend, on_singular="nan")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            calls = list(pool.map(lambda _: f(*trial.arrays), range(_THREADS * _CALLS)))
    finally:
        sys.setswitchinterval(interval)
    if sorted(int(seen) for seen, *_ in calls) != list(range(len(calls))):
        raise Disagreement(f"{backend} lost updates", f"{count.value} of {len(calls)} are left")
    for _, *results in calls[::_CALLS]:
        trial.compare(f"{backend} from threads", results, trial.outputs)


def _frames(array):
    """The numbers of `array` as pandas holds them, some in nullable or dummy columns."""
    if array.ndim == 1:
        series = pd.Series(array, index=np.arange(len(array))[::-1])
        return [series, series.convert_dtypes()]
    frame = pd.DataFrame(array)
    mixed = frame.astype({0: bool}) if np.isin(array[:, 0], (0, 1)).all() else frame
    return [frame, frame.convert_dtypes(), mixed]


def _right_or_refused(what, call, expected):
    try:
        results = call()
    except (TypeError, ValueError):
        return
    if expected is None or any(
        distance(*pair) > 1e-4 for pair in zip(results, expected, strict=True)
    ):
        raise Disagreement(f"{what} was misread", str(results))


def check_frames(trial, function):
    """Frames give the bits that arrays give. Masks, labels and `*` are kept, or refused."""
    for i, array in enumerate(trial.arrays):
        if array.dtype.kind != "f" or array.ndim not in (1, 2) or not array.size:
            continue

        def call(given, i=i):
            return trial.call(function, [*trial.arrays[:i], given, *trial.arrays[i + 1 :]])

        array = array.copy()
        if array.ndim == 2:
            array[:, 0] = array[:, 0] > 0
        try:
            expected = call(array)
        except IndexError:
            continue
        for frame in _frames(array):
            if any(distance(*pair) for pair in zip(call(frame), expected, strict=True)):
                raise Disagreement("a frame was misread", str(frame))
        _check_ambiguous(array, call, trial.program.seed)
        return


def _check_ambiguous(array, call, seed):
    if array.ndim == 1:
        series, apart = pd.Series(array), lambda a, b: [abs(a - b).sum()]
        jitted = st.jit(apart)
        _right_or_refused("a Series", lambda: jitted(series, series[::-1]), [array.dtype.type(0)])
    elif seed % 2:
        rows = list(np.ma.masked_equal(array, array[-1, -1]))
        _right_or_refused("a list of masked rows", lambda: call(rows), None)
    else:
        square = array @ array.T
        jitted = st.jit(lambda m: [m * m])
        _right_or_refused("an np.matrix", lambda: jitted(square.view(np.matrix)), [square @ square])


def check_growth(trial, backend):
    """The source for the second output, which is twice as far along, is about twice as long."""
    if len(trial.program.outputs) == 2:
        parts = (Trial(replace(trial.program, outputs=(y,))) for y in trial.program.outputs)
        half, whole = (st.emit(*part.graph()).count("\n") for part in parts)
        if whole > _GROWTH * half:
            raise Disagreement("the source grows too fast", f"from {half} lines to {whole}")
