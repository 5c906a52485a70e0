import re
import sys
import tomllib

import pytest

import symtensor as st
from symtensor.__main__ import main
from symtensor.codegen.passes import passes_for
from tests.helpers.processes import ROOT, python

MODEL = """
import symtensor as st
from neighbour import GAIN

print("building")
x, unused, y = st.vector("x", "T"), st.scalar("unused"), st.scalar("y")
loss = (GAIN * st.exp(y * x)).sum()
f = st.function([y, x], loss, backend="python")
never_called, called = st.jit(st.exp), st.jit(st.exp, debug=True)
called(1.0)

def build():
    return {"slope": st.grad(loss, y)}

def broken():
    return st.vector("a", 2) + st.vector("b", 3)

if __name__ == "__main__":
    raise SystemExit("only for scripts")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "neighbour.py").write_text("GAIN = 2.5")
    (tmp_path / "exits.py").write_text("raise SystemExit")
    (tmp_path / "typo.py").write_text("x = = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    return lambda command: (main(command.split()), *capsys.readouterr())


@pytest.mark.parametrize("target", ["numba", "cuda"])
def test_emit_shows_what_each_pass_changes(run, tmp_path, target):
    (tmp_path / "looped.py").write_text(
        "import symtensor as st\n"
        "xs = st.vector('xs', 'T')\n"
        "h = st.scan(lambda h, x: (h / 2 + st.exp(x), st.cos(h)), 0.0, xs)[0]\n"
    )
    status, log, _ = run(f"emit looped.py:h --passes --target {target}")
    built, *rest = log.split("== ")[1:]
    parts = dict(part.split(": ", 1) for part in rest)
    assert status == 0 and "cos(" in built
    assert list(parts) == ["split_complex", *(each.name for each in passes_for(target))]
    assert parts["sink_sums"] == "no change\n"
    assert re.search(r"^-.*cos\(", parts["prune"], re.M)
    assert re.search(r"^\+.*exp\(xs\)", parts["hoist_sequence_work"], re.M)


def test_emit_prints_the_source_and_nothing_else(run, tmp_path):
    status, source, noise = run("emit model.py:f")
    assert (status, noise) == (0, "building\n")
    assert source.startswith("# Generated") and "def main(y, x)" in source and "2.5" in source
    assert "model.py:7" in source
    assert python("-m", "symtensor", "emit", "model.py:f", cwd=tmp_path).stdout == source
    assert run("emit model.py:f --target numba -o out.py")[:2] == (0, "")
    assert (tmp_path / "out.py").read_text() == source
    assert "__global__" in run("emit model.py:f --target cuda")[1]


def test_emit_takes_expressions_builders_and_jitted_functions(run):
    assert "def loss(x, y)" in run("emit model.py:loss")[1]
    assert "def build(x, y)" in run("emit model.py:build")[1]
    assert "exp(" in run("emit model.py:called")[1]


def test_report(run, tmp_path):
    assert run("report model.py:f --size T=1234")[:2] == (0, "Wrote f.html\n")
    assert "9,872" in (tmp_path / "f.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("emit model.py", "expected FILE:NAME"),
        ("emit absent.py:f", "no file 'absent.py'"),
        ("emit model.py:g", "defines no 'g'; its functions are f, never_called, called"),
        ("emit model.py:GAIN", "of type float"),
        ("emit model.py:never_called", "must call it once"),
        ("emit model.py:broken", "broken() raised"),
        ("emit exits.py:f", "exits.py exited"),
        ("emit typo.py:f", "typo.py raised SyntaxError"),
        ("emit model.py:f -o absent/out.py", "absent/out.py"),
        ("report model.py:f --size N=3", "no size 'N'"),
    ],
)
def test_mistakes_end_with_one_clear_line(run, command, message):
    status, output, errors = run(command)
    assert (status, output) == (1, "")
    last = errors.splitlines()[-1]
    assert last.startswith("symtensor: error: ") and message in last
    assert "__main__.py" not in errors


@pytest.mark.parametrize(
    "command", ["", "cache", "emit m.py:f --target c", "report m.py:f --size T"]
)
def test_wrong_usage(run, command):
    with pytest.raises(SystemExit, match="2"):
        run(command)


def test_cache(run, tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("SYMTENSOR_CACHE_DIR", str(folder))
    assert "kernels: 0" in run("cache info")[1]
    st.function([x := st.scalar("x")], x * 0.123454321)
    count = len(list(folder.iterdir()))
    (folder / "notes.txt").write_text("mine")
    assert count and f"{folder}\nkernels: {count}" in run("cache info")[1]
    assert f"Removed {count} " in run("cache clear")[1]
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    folder.chmod(0o777)
    status, _, errors = run("cache info")
    assert status == 1 and "the cache is off" in errors


def test_the_package_installs_the_command():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts["symtensor"] == f"{main.__module__}:{main.__name__}"
