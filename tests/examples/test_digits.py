"""The example of a convolutional network learns its task."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.extended
def test_held_out_digits_are_read(capsys):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "digits.py"))
    *progress, _, verdict = capsys.readouterr().out.splitlines()[1:]
    losses = [float(line.split()[1]) for line in progress]
    assert len(losses) == names["EPOCHS"] and losses[-1] < losses[0] / 20
    right, _, total = verdict.split()[:3]
    assert int(total) == 449 and int(right) >= 0.97 * 449
    assert set(names["held_out"]).isdisjoint(names["training"])
