"""A process that is killed while it writes leaves the old file whole, and no lasting litter."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import symtensor as st
from symtensor.review import files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and locks")

WRITERS = {
    "save": "st.save(path, st.shared(2.0, 'x'))",
    "export": "st.function([x], x + 1, backend='python').export(path)",
    "report": "st.function([x], x + 1, backend='python').report(path)",
}


def kill_in(call, writer, path, setup=""):
    code = f"""
import os, sys, symtensor as st
x, path = st.scalar("x"), sys.argv[1]
{setup}
os.{call} = lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d})
{WRITERS[writer]}
"""
    done = subprocess.run([sys.executable, "-c", code, path], cwd=Path(st.__file__).parents[1])
    assert done.returncode == -signal.SIGKILL


@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_is_left_where_files_can_be_unnamed(tmp_path, writer):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("this file system has no unnamed files")
    path = tmp_path / "result"
    path.write_text("old")
    kill_in("fsync", writer, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("call", "setup"), [("replace", ""), ("fsync", "vars(os).pop('O_TMPFILE', None)")]
)
def test_the_next_write_removes_what_was_left(tmp_path, call, setup):
    path = tmp_path / "first.npz"
    st.save(path, st.shared(1.0, "x"))
    kill_in(call, "save", path, setup)
    assert st.load(path) == {"x": 1} and len(os.listdir(tmp_path)) == 2
    st.save(tmp_path / "second.npz", st.shared(3.0, "x"))
    assert sorted(os.listdir(tmp_path)) == ["first.npz", "second.npz"]


def test_files_that_are_still_being_written_stay(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    recent, old = (tmp_path / f".symtensor-{digit * 16}.partial" for digit in "01")
    for from_another_machine in (recent, old):
        from_another_machine.write_text("part")
    os.utime(old, (0, 0))
    with files.replacing(tmp_path / "slow") as file:
        for part in (b"one", b"two"):
            files.write_atomically(tmp_path / "quick", "text")
            file.write(part)
            file.flush()
    assert (tmp_path / "slow").read_text() == "onetwo"
    assert set(os.listdir(tmp_path)) == {recent.name, "slow", "quick"}


def test_a_system_that_refuses_links_still_saves(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    path = tmp_path / "a.npz"
    path.touch(0o600)
    monkeypatch.setattr(os, "link", refuse)
    st.save(path, st.shared(2.0, "x"))
    assert st.load(path) == {"x": 2} and os.listdir(tmp_path) == ["a.npz"]
    assert path.stat().st_mode & 0o777 == 0o600
