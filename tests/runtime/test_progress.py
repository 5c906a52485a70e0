"""What a long compilation says, and where."""

import io
import sys
import threading

import pytest

import symtensor as st
from symtensor.runtime import cpu, progress


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.is_written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.is_written.set()


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMTENSOR_CACHE_DIR", str(tmp_path))


def said(monkeypatch, stream, during=lambda: None):
    """What compiling writes to `stream`, if it calls `during` before the kernels."""
    load = cpu.CpuProgram.load
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(cpu.CpuProgram, "load", lambda self: (during(), load(self))[1])
    x = st.scalar("x")
    assert st.function([x], x + 1, name="loss\x1b")(1.0) == 2
    assert "symtensor-progress" not in [thread.name for thread in threading.enumerate()]
    return stream.getvalue()


def test_a_long_compilation_reports_on_a_terminal_and_nowhere_else(monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(progress, "_INTERVAL", 0.001)
    terminal = Stream(True)

    def until_reported():
        while "kernel 1 of 1" not in terminal.getvalue():
            assert terminal.is_written.wait(60)
            terminal.is_written.clear()

    assert said(monkeypatch, terminal, until_reported).startswith(r"compiling 'loss\x1b': ")
    monkeypatch.setattr(sys, "stderr", file := Stream(False))
    x = st.scalar("x")
    assert st.function([x], x + 2)(1.0) == 3 and file.getvalue() == ""


def test_a_short_compilation_is_silent(monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 3600)
    assert said(monkeypatch, Stream(True)) == ""


@pytest.mark.parametrize("is_wanted", [False, None])
def test_a_fit_without_progress_compiles_in_silence(monkeypatch, is_wanted):
    reporters, load = [], cpu.CpuProgram.load

    def watched(program):
        reporters.append("symtensor-progress" in [x.name for x in threading.enumerate()])
        return load(program)

    monkeypatch.setattr(sys, "stderr", Stream(True))
    monkeypatch.setattr(cpu.CpuProgram, "load", watched)
    ys = [1.0, 3.0] * (2 if is_wanted is None else 3)  # a fit that has not been compiled before
    found = st.fit(lambda p, y: -((y - p["m"]) ** 2), {"m": 0.0}, ys, progress=is_wanted)
    assert found.params["m"] == pytest.approx(2)
    assert set(reporters) == {is_wanted is None}
