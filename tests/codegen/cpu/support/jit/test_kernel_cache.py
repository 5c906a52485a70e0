"""The disk cache: what its keys depend on, and how it survives a bad disk or a crowd."""

import errno
import os
import stat

import numpy as np
import pytest

from symtensor.codegen.cpu.support.jit import cache, machine_code
from tests.codegen.cpu.support.jit.kernel_cases import define, finish, start

SOURCE = """
SCALE = 2.0
@kernel
def f(x: Write[float64]):
    y = x[0] * SCALE
    x[0] = y + 0.0
    return 0
"""
KEY = "ab" * 32


@pytest.fixture
def folder(tmp_path, monkeypatch):
    define(SOURCE)  # loads the code that all kernels share, which the tests do not count
    monkeypatch.setenv("SYMTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "_addresses", {})
    return tmp_path / "cache"


@pytest.fixture
def builds(folder, monkeypatch):
    """The names of the functions that have been compiled, rather than loaded."""
    names = []
    optimise = machine_code.optimise

    def record(module, name):
        names.append(name)
        optimise(module, name)

    monkeypatch.setattr(machine_code, "optimise", record)
    return names


def result(source=SOURCE, module="jit.kernel", start=3.0, dtype=np.float64, **names):
    x = np.array([start], dtype)
    define(source, module, **names)["f"](x)
    return x[0]


def result_as_if_in_a_new_process():
    machine_code._addresses.clear()
    return result()


def test_a_kernel_compiles_once(builds, folder):
    assert [result(), result(), result_as_if_in_a_new_process()] == [6.0] * 3
    assert len(builds) == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    (entry,) = folder.iterdir()
    assert cache.info() == (folder, True, 1, entry.stat().st_size, cache.MAX_BYTES)


def test_layout_comments_and_local_names_are_not_in_the_key(builds):
    result()
    result("\n\n" + SOURCE.replace("    y =", "    # model.py:3\n\n    y =").replace("y", "z"))
    assert len(builds) == 1


def test_everything_that_matters_is_in_the_key(builds):
    assert result() == 6.0
    assert result(SOURCE.replace("2.0", "3.0")) == 9.0
    assert result(SOURCE.replace("* SCALE", "/ SCALE")) == 1.5
    assert result(SOURCE.replace("float64", "float32"), dtype=np.float32) == 6.0
    assert not np.signbit(result(start=-0.0))
    assert np.signbit(result(SOURCE.replace("+ 0.0", "+ -0.0"), start=-0.0))


def test_functions_are_keyed_by_what_they_are_and_not_by_their_alias(builds):
    source = "g = {}\n@kernel\ndef f(x: Write[float64]):\n x[0] = g(x[0])\n return 0"
    cases = {
        "sqrt": 8.0,
        "negative": -64.0,
        "libm('log2')": 6.0,
        "libm('exp2')": 2.0**64,
        "float64": 64.0,
    }
    for _ in range(2):
        for function, expected in cases.items():
            assert result(source.format(function), "compiled", 64.0) == expected
    assert len(builds) == cache.info().entries == len(cases)


def test_a_kernel_that_names_something_unknown_is_never_kept(builds):
    source = "@kernel\ndef f(x: Write[float64]):\n x[0] = table[0]\n return 0"
    assert result(source, table=np.array([1.0])) == 1.0
    assert result(source, table=np.array([2.0])) == 2.0
    assert cache.info().entries == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: b"", lambda data: data[:200] + b"?" * 8 + data[208:]],
    ids=["truncated", "empty", "changed"],
)
def test_a_damaged_entry_is_replaced(builds, folder, damage):
    result()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [result_as_if_in_a_new_process(), result_as_if_in_a_new_process()] == [6.0, 6.0]
    assert len(builds) == 2


def test_an_entry_is_valid_only_under_its_own_key(folder):
    cache.write(KEY, b"code")
    (folder / f"{KEY}.kernel").rename(folder / f"{'cd' * 32}.kernel")
    assert cache.read("cd" * 32) is None


@pytest.mark.parametrize("fault", ["group", "world", "owner"])
def test_a_folder_that_others_control_is_ignored(folder, monkeypatch, fault):
    cache.write(KEY, b"code")
    assert cache.read(KEY) == b"code"
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(0o770 if fault == "group" else 0o707)
    assert cache.read(KEY) is None
    assert result() == 6.0
    assert not cache.info().usable
    assert len(os.listdir(folder)) == 1


@pytest.mark.parametrize(("call", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_read_only_or_full_disk_only_costs_time(folder, monkeypatch, call, code):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        assert result() == 6.0
    assert os.listdir(folder) == []


def test_a_file_in_place_of_the_folder_only_costs_time(folder):
    folder.write_text("mine")
    assert result() == 6.0
    cache.clear()
    assert folder.read_text() == "mine"


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4000)
    keys = [f"{number:064x}" for number in range(5)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (age, age))
    cache.read(keys[0])
    for key in keys[3:]:
        cache.write(key, bytes(1000))
    assert [cache.read(key) is not None for key in keys] == [True, False, False, True, True]


def test_what_a_killed_writer_left_is_removed_but_no_other_file(folder):
    folder.mkdir(0o700)
    for name in (f"{KEY}.old.partial", f"{KEY}.new.partial", "notes.txt"):
        (folder / name).write_text("half")
        if "new" not in name:
            os.utime(folder / name, (0, 0))
    cache.write(KEY, b"code")
    assert sorted(os.listdir(folder)) == [f"{KEY}.kernel", f"{KEY}.new.partial", "notes.txt"]
    cache.clear()
    assert os.listdir(folder) == ["notes.txt"]


def test_eight_processes_compile_at_once_and_a_ninth_only_loads(folder):
    check = SOURCE + "x = np.ones(1)\nf(x)\nassert x[0] == 2.0\n"
    crowd = f"""
        import os
        children = []
        for _ in range(8):
            if (child := os.fork()) == 0:
                exec({check!r})
                os._exit(0)
            children.append(child)
        print(sum(os.waitpid(child, 0)[1] for child in children))
    """
    assert finish(start(crowd)) == "0"
    assert all(name.endswith(".kernel") for name in os.listdir(folder))
    loads = (
        "from symtensor.codegen.cpu.support.jit import machine_code\nmachine_code.optimise = None"
    )
    finish(start(loads + check))


def test_another_cpu_gets_its_own_entries(folder):
    result()
    before = set(os.listdir(folder))
    finish(start(SOURCE, NUMBA_CPU_NAME="generic"))
    assert len(set(os.listdir(folder)) - before) == 2  # the kernel and the code that calls it
