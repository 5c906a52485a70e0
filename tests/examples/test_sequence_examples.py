"""The character LSTM learns and writes, and the CRF agrees with brute force."""

import itertools
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import symtensor as st
from tests.helpers import assert_close, normal

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(name, *arguments):
        script = str(EXAMPLES / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        return runpy.run_path(script, run_name="__main__"), capsys.readouterr().out

    return run


@pytest.mark.extended
def test_the_lstm_learns_and_writes(run):
    names, output = run("char_lstm")
    bits = [float(number) for number in re.findall(r"step +\d+: (\S+) bits", output)]
    assert len(bits) == 8
    assert bits[0] > 1.5
    assert bits[-1] < 0.4
    words = output.split("At temperature")[1].splitlines()[1].split()[:-1]
    assert len(words) > 40
    assert np.isin(words, names["text"].split()).mean() > 0.9
    first, again, other = (names["sample"](seed, [0], 2.0) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.slow
def test_the_lstm_reads_a_file(run, tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("één twee drie " * 20, encoding="utf-8")
    _, output = run("char_lstm", str(path), "--steps", "60")
    assert "één twee drie " * 5 in output


@pytest.mark.parametrize(("content", "complaint"), [(None, "cannot read"), ("short", "more than")])
def test_the_lstm_refuses_a_useless_file(run, tmp_path, capsys, content, complaint):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_text(content)
    with pytest.raises(SystemExit):
        run("char_lstm", str(path))
    assert complaint in capsys.readouterr().err


@pytest.mark.extended
def test_the_crf_beats_tagging_words_alone(run):
    _, output = run("crf")
    alone, decoded = map(float, re.findall(r"(\S+)%", output))
    assert decoded > 92
    assert alone < 80


def test_the_crf_against_brute_force():
    crf = runpy.run_path(str(EXAMPLES / "crf.py"))
    scores, moves = st.matrix("scores", "T", 3), st.matrix("moves", 3, 3)
    length = st.scalar("length", "int64")
    total, path = (crf[name](scores, moves, length) for name in ("log_partition", "viterbi"))
    outputs = [total, st.grad(total, scores), path, crf["path_score"](scores, moves, length, path)]
    f = st.function([scores, moves, length], outputs)
    for seed, (steps, n) in enumerate([(1, 1), (2, 2), (5, 1), (6, 4), (6, 6), (7, 5)]):
        s, m = normal(seed, steps, 3), 2 * normal(50 + seed, 3, 3)
        paths = np.array(list(itertools.product(range(3), repeat=n)))
        values = s[np.arange(n), paths].sum(1) + m[paths[:, :-1], paths[:, 1:]].sum(1)
        marginals = np.zeros_like(s)
        marginals[:n] = np.tensordot(softmax(values), np.eye(3)[paths], 1)
        found_total, found_marginals, found_path, found_best = f(s, m, n)
        assert_close(found_total, logsumexp(values))
        assert_close(found_marginals, marginals)
        assert found_path[:n].tolist() == paths[values.argmax()].tolist()
        assert_close(found_best, values.max())
