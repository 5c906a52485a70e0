"""What one rank asks of its communicator, seen through a stand-in."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from symtensor.distributed import all_reduce, average_gradients, broadcast, sync_batch_norm
from tests.helpers import assert_close, assert_equal, normal, uncompiled
from tests.helpers.cuda.fixtures import cupy, emulated  # noqa: F401
from tests.helpers.cuda.running import on_host


class Twins:
    """A communicator whose other rank does just what this one does."""

    def __init__(self):
        self.digests, self.messages, self.threads = [], [], set()

    def Get_size(self):
        return 2

    def Allgather(self, sent, received):
        self.digests.append(int(sent[0]))
        received[:] = sent

    def Allreduce(self, sent, received):
        self.messages.append(sent.copy())
        self.threads.add(threading.get_ident())
        received[:] = 2 * sent


def exchanges(rows, backend):
    """What a rank sends while it trains two normalised branches, one of them recurrent."""
    comm, x = Twins(), st.tensor("x", (5, rows, 3))
    w, u = st.shared(0.3 * normal(0, 3, 3)), st.shared(normal(1, 3, 7))
    last, _ = st.scan(lambda h, row: (st.tanh(h @ w + row), None), st.zeros_like(x[0]), x)
    branches = [
        sync_batch_norm(h, None, None, training=True, comm=comm)[0] for h in (last, x[0] @ u)
    ]
    grads = st.grad(sum((h**3).sum() for h in branches), [w, u, x])
    f = st.function([x], [average_gradients(grads[:2], comm=comm), grads[2]], backend=backend)
    f(normal(2, 5, 4 if rows == "N" else rows, 3))
    assert comm.threads == {threading.get_ident()}
    return comm.digests


@pytest.mark.extended
@pytest.mark.parametrize("rows", [0, 1, 2, 9, 40, 400, "N"])
def test_every_batch_size_makes_the_same_exchanges(rows):
    assert exchanges(rows, "python") == exchanges(4, "numpy")


def test_collectives_run_as_written_and_never_merge(backend):
    comm, x = Twins(), st.vector("x", 3)
    slow = all_reduce(st.cumsum(st.exp(x)), comm=comm)
    same = [all_reduce(x, comm=comm) for _ in range(2)]
    constant = all_reduce(7.0, comm=comm)
    f = st.function([x], [constant, same[1] - same[0], slow, slow], backend=backend)
    assert comm.messages == []
    assert_close(f(np.zeros(3))[2], [2.0, 4.0, 6.0])
    assert [list(message) for message in comm.messages] == [[1, 2, 3], [0] * 3, [0] * 3, [7]]


@uncompiled
def test_a_result_that_only_empty_arrays_or_untaken_steps_need_is_still_sent(backend):
    comm, x, count = Twins(), st.vector("x"), st.scalar("count", "int64")
    for needy in (
        lambda total: total * st.zeros(0),
        lambda total: st.cond(count > 0, lambda: total, lambda: 0.0),
        lambda total: st.fori_loop(0, count, lambda _, c: c * total, 1.0),
    ):
        comm.messages.clear()
        f = st.function([x, count], needy(all_reduce(x[2], comm=comm)), backend=backend)
        f(np.arange(3.0), 0)
        assert_equal(comm.messages, [[2.0]])


@uncompiled
def test_gradients_travel_in_one_message_for_each_dtype(backend):
    comm, x = Twins(), st.matrix("x", "N", 2)
    grads = {"a": [x, None, x.astype("float32")], "b": (x.sum(), st.zeros(0)), "c": 1j * x}
    wanted, found = st.function([x], [grads, average_gradients(grads, comm=comm)], backend=backend)(
        normal(0, 3, 2)
    )
    np.testing.assert_equal(found, wanted)
    assert found["a"][2].dtype == "float32"
    sent = [(str(message.dtype), message.size) for message in comm.messages]
    assert sent == [("float64", 7), ("float32", 6), ("complex128", 6)]


@uncompiled
def test_under_vmap_and_in_forward_mode(backend):
    comm, x, data = Twins(), st.matrix("x", "N", 2), normal(0, 3, 2)
    rows = st.vmap(lambda row: average_gradients([row**2, row[0], 1.0], comm=comm))(x)
    rate = st.jvp(all_reduce(x**2, comm=comm), x, st.ones_like(x))
    slope = st.grad(rows[0].sum() + rows[1].sum(), x)
    found = st.function([x], [*rows, rate, slope], backend=backend)(data)
    wanted = [data**2, data[:, 0], np.ones(3), 4 * data, 2 * data + [1, 0]]
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair)


def test_on_cuda(cupy):  # noqa: F811
    x, data = st.vector("x"), normal(0, 100)
    loss = (all_reduce(x**2, comm=Twins()) * x).sum()
    f = st.function([x], [loss, st.grad(loss, x)], backend="cupy")
    value, slope = on_host(f(data))
    assert_close(value, 2 * (data**3).sum())
    assert_close(slope, 6 * data**2)


def test_what_could_leave_a_rank_waiting_is_refused(tmp_path):
    comm, x = Twins(), st.vector("x")
    for inside in (
        st.scan(lambda c, row: (c + all_reduce(row, comm=comm), None), 0.0, x)[0],
        st.scan(lambda c, row: (c + all_reduce(x[0], comm=comm), None), 0.0, x)[0],
        st.cond(x[0] > 0, lambda: all_reduce(x[0], comm=comm), lambda: 0.0),
    ):
        for y in (inside, st.grad(inside, x)):
            with pytest.raises(
                ValueError, match=r"st\.distributed\.all_reduce.* cannot run inside"
            ):
                st.function([x], y)
    with pytest.raises(ValueError, match=r"debug=True .* st\.distributed"):
        st.function([x], all_reduce(x, comm=comm), debug=True)
    with pytest.raises(ValueError, match=r"cannot export.* st\.distributed\.all_reduce"):
        st.function([x], all_reduce(x, comm=comm), backend="python").export(tmp_path / "f.py")


def test_impossible_arguments_are_named():
    x = st.vector("x")
    with pytest.raises(ValueError, match="op must"):
        all_reduce(x, "max")
    with pytest.raises(TypeError, match="x must"):
        all_reduce(x > 0)
    with pytest.raises(TypeError, match="comm must"):
        all_reduce(x, comm="world")
    with pytest.raises(TypeError, match="state must"):
        broadcast([x])
    with pytest.raises(ValueError, match="root must"):
        broadcast(st.shared(np.ones(2)), root=1)


def test_one_process_loads_no_mpi():
    code = """
import sys, symtensor as st
x, d = st.vector("x"), st.distributed
assert d.all_reduce(x) is x and d.average_gradients([x])[0] is x and (d.rank(), d.size()) == (0, 1)
assert "mpi4py" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(st.__file__).parent.parent, check=True)


@pytest.mark.extended
def test_a_launcher_of_another_mpi_is_noticed():
    code = (
        "import os, symtensor as st; os.environ['MV2_COMM_WORLD_SIZE']='2'; st.distributed.size()"
    )
    root = Path(st.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "mpiexec started 2 ranks, but mpi4py finds 1" in done.stderr
