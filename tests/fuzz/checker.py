"""Runs a program in every way there is, and raises if two of them disagree."""

import numpy as np

from tests.fuzz import calls, plain, usage
from tests.fuzz.trial import Disagreement, Trial, model_of

#: The further checks that `Program.also` names, apart from that of frames.
_ALSO = {
    "updates": calls.check_updates,
    "sizes": calls.check_size_of_one,
    "picks": usage.check_picks,
    "jit": usage.check_jit,
    "threads": usage.check_threads,
    "growth": usage.check_growth,
}


def check(program, backends=("python",)):
    """Raise if `program` goes wrong anywhere. Return whether every comparison was conclusive."""
    trial = Trial(program)
    with np.errstate(all="ignore"):
        try:
            trial.outputs = model_of(program, plain)(*trial.arrays)
        except IndexError:
            _check_failure(trial, ["numpy", *backends])
            return True
        if program.kind == "dropped" and not all(np.isfinite(y).all() for y in trial.outputs):
            return False
        # The reference evaluator would take seconds over a long loop.
        expected = None if program.kind == "long" else _check_reference(trial)
        for backend in backends:
            _check_backend(trial, backend, expected)
    return not trial.is_sensitive


def _check_reference(trial):
    reference = trial.function("numpy")
    results = trial.call(reference)
    _check_against_numpy(trial, "reference", results)
    if trial.program.kind == "dropped":
        for i, derivative in enumerate(results[len(trial.outputs) :]):
            if not np.isfinite(derivative).all():
                raise Disagreement("a dropped value in a derivative", f"number {i}:\n{derivative}")
    if trial.has_slopes:
        trial.check_slopes(reference)
    return results


def _check_against_numpy(trial, name, results):
    trial.compare(f"{name} against NumPy", results[: len(trial.outputs)], trial.outputs)
    if trial.program.slope_error and trial.wrt:
        trial.check_first_slope(f"{name} against differences", results[len(trial.outputs) :])


def _check_failure(trial, backends):
    for backend in backends:
        if not calls.raises(IndexError, lambda name: trial.call(trial.function(name)), backend):
            raise Disagreement(f"{backend} took a bad index", "NumPy raises IndexError")


def _check_backend(trial, backend, expected):
    program, function = trial.program, trial.function(backend)
    calls.check_bad_index(trial, backend, function)
    # A compiled function's second call finds the first one's values in its workspace.
    for _ in range(1 if backend == "python" else 2):
        results = trial.call(function)
        if program.slope_error:
            _check_against_numpy(trial, backend, results)
        if expected is not None and not program.may_be_nan:
            trial.compare(f"{backend} against reference", results, expected)
    for before, after in zip(program.arrays(), trial.arrays, strict=True):
        if before.tobytes() != after.tobytes():
            raise Disagreement(f"{backend} changed an argument", f"{before} to {after}")
    if program.also == "frames":
        usage.check_frames(trial, function)
    elif program.also:
        _ALSO[program.also](trial, backend)
