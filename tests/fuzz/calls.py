"""Checks that call a program in other ways: with shared state, and with wrong arguments."""

import itertools

import numpy as np

import symtensor as st
from tests.fuzz import plain
from tests.fuzz.running import compiled
from tests.fuzz.trial import Disagreement, distance, model_of


def check_updates(trial, backend):
    """Inputs of fixed shape become shared state, which takes other state or outputs all at once."""
    program = trial.program
    movable = [
        i
        for i, item in enumerate(program.inputs)
        if item.bound is None and not any(dim.name for dim in item.value.shape)
    ]
    variables = trial.variables()
    for i in movable:
        variables[i] = st.shared(trial.arrays[i])
    values = [*variables, *model_of(program, st)(*variables)]
    described = [*(item.value for item in program.inputs), *program.outputs]
    sources = {}
    for i in movable:
        kind = (described[i].shape, described[i].dtype)
        sources[i] = trial.rng.choice(
            [j for j, x in enumerate(described) if (x.shape, x.dtype) == kind]
        )
    others = [i for i in range(len(variables)) if i not in movable]
    updates = {variables[i]: values[j] for i, j in sources.items()}

    def build(backend):
        inputs = [variables[i] for i in others]
        return st.function(inputs, values, updates=updates, backend=backend, on_singular="nan")

    results = compiled(program, backend, build)(*(trial.arrays[i] for i in others))
    trial.compare(f"{backend} with shared state", results[len(variables) :], trial.outputs)
    before = [np.array(x) for x in results]
    for result in results:
        if isinstance(result, np.ndarray):
            result[...] = 0  # which must not reach the state
    pairs = [(before[i], trial.arrays[i]) for i in movable]
    pairs += [(variables[i].value, before[j]) for i, j in sources.items()]
    for got, want in pairs:
        if distance(got, want):
            raise Disagreement(f"{backend} in its updates", f"{got}\nfor\n{want}")


def _with(arrays, i, array):
    return [*arrays[:i], array, *arrays[i + 1 :]]


def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind:
        return True
    return False


def check_bad_index(trial, backend, function):
    """An index that decides an output raises when it is one too large or one too small."""
    model = model_of(trial.program, plain)
    for i, item in enumerate(trial.program.inputs):
        if not item.bound or item.is_constant or not trial.arrays[i].size:
            continue

        def ending_in(index, i=i):
            array = trial.arrays[i].copy()
            array.flat[-1] = index
            return _with(trial.arrays, i, array)

        bad = ending_in(item.bound if trial.program.seed % 2 else -item.bound - 1)
        # The index may decide a length, so that a valid one fails too.
        valid_fails = any(raises(IndexError, model, *ending_in(index)) for index in (0, -1))
        if valid_fails or not raises(IndexError, model, *bad):
            continue
        first, last = model(*ending_in(0)), model(*ending_in(-1))
        matters = any(
            x.shape != y.shape or distance(x, y) > 1e-3 for x, y in zip(first, last, strict=True)
        )
        if matters and not raises(IndexError, trial.call, function, bad):
            raise Disagreement(f"{backend} took a bad index", f"{item.value} = {bad[i]}")


def check_size_of_one(trial, backend):
    """An axis that must match another's size does not broadcast when its own size is 1."""
    program = trial.program
    axes = [
        (i, axis)
        for i, item in enumerate(program.inputs)
        for axis, dim in enumerate(item.value.shape)
        if dim.name and dim.size > 1 and not item.is_constant
    ]
    for i, axis in itertools.islice(trial.rng.permutation(axes), 1):
        variables = trial.variables()
        x = variables[i]
        variables[i] = st.tensor("odd", _with(x.shape, axis, "own"), x.dtype)
        outputs = model_of(program, st)(*variables)
        floats = [y.sum() for y in outputs if y.dtype.kind == "f"]
        # A gradient alone must hold its value's sizes to account.
        if floats and x.dtype.kind == "f" and program.seed % 2:
            outputs = [st.grad(sum(floats), variables[i])]
        function = compiled(
            program,
            backend,
            lambda backend, inputs=variables, outputs=outputs: st.function(
                inputs, outputs, backend=backend, on_singular="nan"
            ),
        )
        function(*trial.arrays)
        size = trial.arrays[i].shape[axis]
        longer, one = (
            _with(trial.arrays, i, np.take(trial.arrays[i], range(n), axis, mode="wrap"))
            for n in (size + 1, 1)
        )
        failures = (ValueError, IndexError)
        if raises(failures, function, *longer) and not raises(failures, function, *one):
            raise Disagreement(f"{backend} broadcast a named size", f"axis {axis} of input {i}")
