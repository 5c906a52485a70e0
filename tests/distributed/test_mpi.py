"""Two ranks under mpiexec."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from tests.distributed import training
from tests.helpers import assert_close, assert_equal
from tests.helpers.programs import find_program
from tests.operators.harness import covers

pytestmark = pytest.mark.extended


def mpiexec(*arguments, timeout=240):
    """The exit status and the output of two ranks of Python."""
    command = [find_program("mpiexec"), "-n", "2", sys.executable, *map(str, arguments)]
    settings = os.environ | {"PYTHONPATH": str(Path(st.__file__).parent.parent)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, env=settings, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # which mpiexec passes on to the ranks
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(10)
            job.kill()
            pytest.fail(f"the ranks did not finish in {timeout} s")
    return job.returncode, output


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives what each rank saved under a name."""
    folder = tmp_path_factory.mktemp("ranks")
    status, output = mpiexec(training.__file__, folder)
    assert status == 0, output
    return lambda name: [dict(np.load(folder / f"{name}_{rank}.npz")) for rank in (0, 1)]


@covers("st.distributed.sync_batch_norm")
@pytest.mark.parametrize("run", training.RUNS)
def test_two_ranks_learn_what_one_process_does(saved, run):
    alone = training.train(slice(None), False, "numpy", st.nn.batch_norm)
    assert abs(alone["w"] - np.random.default_rng(1).normal(size=(4, 8))).max() > 0.01
    first, second = saved(run)
    for name, value in alone.items():
        assert_close(first[name], value, 1e-12, name)
        assert_close(second[name], value, 1e-12, name)
        # Kernels that are compiled for different sizes may round differently.
        if run != "fixed":
            assert_equal(second[name], first[name], name)


def test_a_communicator_of_one_rank_trains_alone(saved):
    first, second = saved("alone")
    alone = training.train(slice(None), False, "numpy", st.nn.batch_norm)
    for name, value in alone.items():
        assert_close(first[name], value, 1e-12)
        assert_close(second[name], value, 1e-12)


@covers("st.distributed.all_reduce")
def test_three_orders_of_derivatives(saved):
    # Each order is summed over two ranks before the next is taken; s is 2.
    for rank, found in enumerate(saved("others")):
        wanted = [(rank + 1) * 2.0**4, 3 * 4 * 2.0**3, 2 * 3 * 12 * 2.0**2, 4 * 3 * 24 * 2.0]
        assert_close(found["derivatives"], wanted)


def test_sums_keep_their_dtype(saved):
    for found in saved("others"):
        for dtype in ("int8", "uint64", "float32", "complex64"):
            assert_equal(found[dtype], np.array([3, 6], dtype))


def test_shapes_that_differ_raise_on_every_rank(saved):
    for found in saved("others"):
        for part in ("rank 0 is at st.distributed.all_reduce", "(3, 2)", "(2, 3)", "training.py"):
            assert part in str(found["error"])


def test_an_error_on_one_rank_ends_the_job():
    code = "import symtensor as st; 1 / st.distributed.rank(); st.distributed.all_reduce(1).eval()"
    status, output = mpiexec("-c", code, timeout=60)
    assert status != 0
    assert "ZeroDivisionError" in output


def test_ranks_without_mpi4py_refuse_to_train_alone():
    code = "import sys, symtensor as st; sys.modules['mpi4py'] = None; st.distributed.all_reduce(1)"
    status, output = mpiexec("-c", code, timeout=60)
    assert status != 0
    assert "started by mpiexec" in output
