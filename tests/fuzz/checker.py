"""Runs a program in every way there is, and raises if two of them disagree."""

import numpy as np
from fuzz import calls, plain
from fuzz.trial import Disagreement, Trial, model_of


def check(program, backends=("python",)):
    """Raise if `program` goes wrong anywhere. Return whether every comparison was conclusive."""
    trial = Trial(program)
    with np.errstate(all="ignore"):
        try:
            trial.outputs = model_of(program, plain)(*trial.arrays)
        except IndexError:
            _check_failure(trial, ["numpy", *backends])
            return True
        reference = trial.function("numpy")
        expected = trial.call(reference)
        trial.compare("reference against NumPy", expected[: len(trial.outputs)], trial.outputs)
        if trial.has_slopes:
            trial.check_slopes(reference)
        for backend in backends:
            _check_backend(trial, backend, expected)
    return not trial.is_sensitive


def _check_failure(trial, backends):
    for backend in backends:
        if not calls.raises(IndexError, lambda name: trial.call(trial.function(name)), backend):
            raise Disagreement(f"{backend} took a bad index", "NumPy raises IndexError")


def _check_backend(trial, backend, expected):
    function = trial.function(backend)
    calls.check_bad_index(trial, backend, function)
    # A compiled function's second call finds the first one's values in its workspace.
    for _ in range(1 if backend == "python" else 2):
        trial.compare(f"{backend} against reference", trial.call(function), expected)
    for before, after in zip(trial.program.arrays(), trial.arrays, strict=True):
        if before.tobytes() != after.tobytes():
            raise Disagreement(f"{backend} changed an argument", f"{before} to {after}")
    if trial.program.also == "updates":
        calls.check_updates(trial, backend)
    elif trial.program.also == "sizes":
        calls.check_size_of_one(trial, backend)
