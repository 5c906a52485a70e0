"""Checks a case in other forms and on other back ends, against its plain form on the reference."""

from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np

import symtensor as st
from symtensor import costs
from symtensor.expr import tree
from tests.helpers.cuda.running import on_host
from tests.operators import probes
from tests.operators.oracles import ROUNDING, assert_near

SINGLE_ROUNDING = 2e-4


class Form(NamedTuple):
    order: int = 2
    named: bool = False
    single: bool = False
    over: str | None = None
    #: Which values differ from step to step. The others are closed over.
    mapped: slice = slice(None)


#: Small fixed sizes are computed in registers, and named ones by loops over memory. Some forms
#: stop at the first derivative, since the second makes most of a graph and so of its compile time.
FORMS = {
    "fixed": Form(),
    "fixed_once": Form(order=1),
    "named": Form(named=True),
    "named_once": Form(order=1, named=True),
    "float32": Form(single=True),
    "float32_once": Form(order=1, single=True),
    "scan": Form(over="scan"),
    "scan_named": Form(order=1, named=True, over="scan", mapped=slice(1)),
    "vmap": Form(over="vmap"),
    "vmap_named": Form(order=1, named=True, over="vmap"),
    "vmap_first": Form(over="vmap", mapped=slice(1)),
    "vmap_rest": Form(over="vmap", mapped=slice(1, None)),
}


def applies(case, name):
    form, count = FORMS[name], len(case.values)
    if form.single:
        return case.single and bool(probes.differentiated(case))
    if form.over == "vmap":
        return count > (0 if form.mapped == slice(None) else 1)
    return True


def failures(cases, name, backend):
    """The error of each case, or None. They are compiled together, which is much quicker."""
    verdicts, trials = {}, []
    for case in cases:
        try:
            trials.append(_Trial(case, FORMS[name]))
        except Exception as error:
            verdicts[case] = error
    return verdicts | (_run(trials, backend) if trials else {})


def _run(trials, backend):
    inputs = {x: value for trial in trials for x, value in trial.probe.inputs.items()}
    try:
        outputs = [trial.probe.outputs for trial in trials]
        with mock.patch.object(costs, "MOST_VARIANTS", 0):  # or named sizes might be compiled in
            f = st.function(list(inputs), outputs, backend=backend)
        results = f(*inputs.values())
    except Exception as error:
        half, verdicts = len(trials) // 2, {}
        if half:
            verdicts = _run(trials[:half], backend) | _run(trials[half:], backend)
        # If both halves pass, the fault is in how they combine.
        return verdicts if any(verdicts.values()) else {trial.case: error for trial in trials}
    results = on_host(results) if backend == "cupy" else results
    return {trial.case: trial.failure(found) for trial, found in zip(trials, results, strict=True)}


class _Trial:
    """One case in one form, and what it should give."""

    def __init__(self, case, form):
        self.case, self.form = case, form
        values, mapped = probes.arrays(case), ()
        if form.over:
            mapped = tuple(range(len(values))[form.mapped])
            values, self.wanted = _stepped(case, mapped)
        elif form.single:
            rounded = [probes.narrowed(value).astype(value.dtype) for value in values]
            self.wanted = tree.map_leaves(probes.narrowed, probes.reference(case)(rounded))
        else:
            self.wanted = probes.reference(case)(values)
        self.probe = probes.Probe(case, values, **form._replace(mapped=mapped)._asdict())

    def failure(self, found):
        try:
            for part in probes.PARTS:
                for k, result in found[part].items():
                    wanted = self.wanted[part][k]
                    single = self.form.single or wanted.dtype in ("float32", "complex64")
                    rounding = SINGLE_ROUNDING if single else ROUNDING
                    what = f"value {k}" if part == "value" else f"{part} derivative in value {k}"
                    assert_near(result, wanted, rounding, what)
        except AssertionError as error:
            return error
        return None


@cache
def _stepped(case, mapped):
    """Values with a leading axis of steps at the positions `mapped`, and what they should give."""
    steps = [probes.arrays(case), *(_varied(case, mapped, t) for t in range(1, probes.STEPS))]
    results = list(map(probes.reference(case), steps))
    values = [
        np.stack(column) if i in mapped else column[0]
        for i, column in enumerate(zip(*steps, strict=True))
    ]

    def joined(part, k):
        stacked = np.stack([result[part][k] for result in results])
        return stacked if part == "value" or k in mapped else stacked.sum(axis=0)

    return values, {part: {k: joined(part, k) for k in results[0][part]} for part in probes.PARTS}


def _varied(case, mapped, step):
    """Other values for the case: shuffled where the operator takes that, or else just scaled."""
    values = probes.arrays(case)
    usual = _wildness(case, values)
    for i in mapped:
        scaled = values[i]
        if scaled.dtype.kind in "fc":
            scaled = np.asarray(scaled * (1 - step / 32))
        # An operator may rely on an order without checking it.
        shuffled = [] if _is_sorted(scaled) else [np.roll(scaled, step)]
        for candidate in (*shuffled, scaled):
            attempt = [*values[:i], candidate, *values[i + 1 :]]
            try:
                gaps, largest = _wildness(case, attempt)
            except (ValueError, IndexError):
                continue
            if gaps <= usual[0] and largest <= 100 * usual[1]:
                values = attempt
                break
    return values


def _is_sorted(value):
    return value.ndim == 0 or (value.shape[-1] > 2 and (value[..., 1:] >= value[..., :-1]).all())


def _wildness(case, values):
    """How many results are not finite, and the largest of the others."""
    results = [y for y in tree.flatten(probes.reference(case)(values))[0] if y.dtype.kind in "fc"]
    sizes = np.concatenate([[1.0], *(np.abs(y).ravel() for y in results)])
    return (~np.isfinite(sizes)).sum(), sizes[np.isfinite(sizes)].max()
