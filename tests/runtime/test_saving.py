import os
from pathlib import Path

import numpy as np
import pytest

import symtensor as st

#: Written by the first release. Every later one must read it, so it is never written again.
FORMAT_1 = Path(__file__).with_name("format_1.npz")
VALUES = {
    "layers/0/W": np.array([[1.5, -0.0, np.nan], [np.inf, 1e-300, 6]]),
    "layers/0/1": np.array([1, 2], np.float32),
    "θ": np.array([1 + 2j]),
    "steps": np.array(2**62 + 1),
    "empty": np.zeros((0, 2), bool),
}


def state_of(values):
    matrix, bias, theta, steps, empty = values
    layer = st.shared(matrix, "W"), st.shared(bias)
    others = {"θ": st.shared(theta), "steps": st.shared(steps, "n"), "empty": st.shared(empty)}
    return {"layers": [layer], **others}


def zeros():
    return state_of(map(np.zeros_like, VALUES.values()))


def contents(state):
    variables = [*state["layers"][0], state["θ"], state["steps"], state["empty"]]
    return [(x.dtype, x.shape, x.value.tobytes()) for x in variables]


def test_a_round_trip_is_exact_and_numpy_reads_the_file(tmp_path):
    path, saved, state = tmp_path / "checkpoint", state_of(VALUES.values()), zeros()
    read = st.function([], state["steps"] + 1, backend="python")
    st.save(path, saved)
    assert os.listdir(tmp_path) == ["checkpoint"]
    st.load(path, state)["steps"][()] = 0
    assert contents(state) == contents(saved)
    assert read() == 2**62 + 2
    with np.load(path, allow_pickle=False) as file:
        np.testing.assert_equal(dict(file), {"__symtensor_format__": 1, **VALUES})


def test_the_first_format_still_loads():
    state = zeros()
    np.testing.assert_equal(st.load(FORMAT_1, state), VALUES)
    assert contents(state) == contents(state_of(VALUES.values()))


def test_named_variables_load_in_any_order(tmp_path):
    st.save(tmp_path / "a.npz", [st.shared(1.0, "a"), st.shared(2.0, "b")])
    a, b = st.shared(0.0, "a"), st.shared(0.0, "b")
    st.load(tmp_path / "a.npz", (b, a))
    assert (a.value, b.value) == (1, 2)


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({"a": 1.0}, ValueError, "lacks 'b'"),
        ({"a": 1.0, "b": 2, "c": 3}, ValueError, "nothing takes its 'c'"),
        ({"a": 1.0, "b": [2]}, ValueError, r"'b' has shape \(1,\), not \(\)"),
        ({"a": 1.0, "b": 2.5}, TypeError, "'b'.* needs int64"),
        ({"a": 1.0, "b": np.array(None)}, ValueError, "damaged"),
        ({"a": 1.0, "b": 2, "__symtensor_format__": 2}, ValueError, "format 2.*upgrade"),
        ({"a": 1.0, "b": 2, "__symtensor_format__": "x"}, ValueError, "damaged"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(tmp_path, arrays, error, message):
    np.savez(tmp_path / "a.npz", **{"__symtensor_format__": 1, **arrays})
    a, b = st.shared(0.0, "a"), st.shared(0, "b")
    with pytest.raises(error, match=message):
        st.load(tmp_path / "a.npz", [a, b])
    assert (a.value, b.value) == (0, 0)


def test_other_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "plain.npz", a=1.0)
    np.save(tmp_path / "array.npy", 1.0)
    for name in ("plain.npz", "array.npy"):
        with pytest.raises(ValueError, match=rf"{name}' was not written by st\.save"):
            st.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        st.load(tmp_path / "absent.npz")


def test_damage_never_gives_other_numbers(tmp_path):
    path, x = tmp_path / "a.npz", st.shared([1.0, 2.0], "x")
    st.save(path, x)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="truncated"):
            st.load(path, x)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            st.load(path, x)
        except ValueError as error:
            assert "a.npz" in str(error)
        assert x.value.tolist() == [1, 2]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("no space left")

    path = tmp_path / "a.npz"
    st.save(path, st.shared(1.0, "x"))
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        st.save(path, st.shared(2.0, "x"))
    assert st.load(path) == {"x": 1}
    assert os.listdir(tmp_path) == ["a.npz"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "a.npz", tmp_path / "latest.npz"
    path.touch(0o600)
    link.symlink_to(path)
    st.save(link, st.shared(2.0, "x"))
    assert link.is_symlink() and st.load(path) == {"x": 2}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ([st.shared(1, "w"), st.shared(2, "w")], ValueError, "two variables go by 'w'"),
        ({"w": np.ones(2)}, TypeError, "must hold shared variables.*'w'"),
        (st.shared(1, "a\0b"), ValueError, "cannot be a key"),
    ],
)
def test_a_state_that_cannot_be_saved(tmp_path, state, error, message):
    with pytest.raises(error, match=message):
        st.save(tmp_path / "a.npz", state)
    assert not os.listdir(tmp_path)
