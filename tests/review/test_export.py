import collections
import json
import os
import re
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtensor as st
from tests.helpers.processes import output_of
from tests.review.models import garch

Pair = collections.namedtuple("Pair", "low high")
RNG = np.random.default_rng(0)


def exported(path, *arguments, **options):
    st.function(*arguments, backend="numpy", **options).export(path)
    return runpy.run_path(str(path))


def test_it_runs_without_symtensor_on_threads_and_caches_its_kernels(tmp_path):
    x, weights = st.matrix("x", "N", 40), RNG.normal(size=(40, 40))
    y = st.tanh(x @ weights)
    outputs = [y.sum(), st.linalg.slogdet(y.T @ y)[1]]
    st.function([x], outputs, backend="numpy", name="layer").export(tmp_path / "layer.py")
    code = """if True:
        import sys
        sys.modules["symtensor"] = sys.modules["sympy"] = None
        import numpy as np
        from layer import layer
        print([float(y) for y in layer(np.random.default_rng(1).normal(size=(9000, 40)))])
    """
    cache = tmp_path / "cache"
    settings = {"cwd": tmp_path, "SYMTENSOR_CACHE_DIR": str(cache), "SYMTENSOR_THREADS": "2"}
    h = np.tanh(np.random.default_rng(1).normal(size=(9000, 40)) @ weights)
    assert_allclose(
        json.loads(output_of(code, **settings)), [h.sum(), np.linalg.slogdet(h.T @ h)[1]]
    )
    kernels = sorted(cache.iterdir())
    output_of(code, **settings)
    assert kernels and sorted(cache.iterdir()) == kernels


def test_the_kernels_come_first_and_editing_them_changes_the_result(tmp_path):
    path, x = tmp_path / "model.py", st.vector("x", "N")
    f = st.function([x], (st.sin(x) * 1.375).sum())
    f.export(path)
    text, values = path.read_text(), np.arange(5.0)
    kernel = re.search(r"@kernel\n.*?return 0\n", f.source, re.DOTALL)[0]
    assert text[: text.index(kernel)].count("\n") < 20
    assert runpy.run_path(str(path))["main"](values) == f(values)
    path.write_text(text.replace("1.375", "2.0"))
    assert_allclose(runpy.run_path(str(path))["main"](values), 2 * np.sin(values).sum())


def test_structure_dtypes_and_constants(tmp_path):
    z, n = st.vector("z", "N", "complex64"), st.scalar("n", "int32")
    large, small = RNG.normal(size=300), np.array([1.5, -np.inf, np.nan])
    outputs = {"a": [z * 2j, z.sum()], (1, "b"): Pair(n + 1, None), 3: (large * n, small * n)}
    main = exported(tmp_path / "model.py", [z, n], outputs)["main"]
    result = main(n=2, z=np.array([1, 0, 2j, 0], np.complex128)[::2])
    assert list(result) == list(outputs)
    assert type(result["a"]) is list and type(result["a"][1]) is np.complex64
    assert_array_equal(result["a"][0], np.array([2j, -4], np.complex64), strict=True)
    assert result[1, "b"]._asdict() == {"low": 3, "high": None}
    assert type(result[1, "b"].low) is np.int32
    assert_array_equal(result[3][0], 2 * large)
    assert_array_equal(result[3][1], 2 * small)


def test_shared_values_are_copied_and_updated_only_on_success(tmp_path):
    start = RNG.normal(size=300)
    table, count, last = st.shared(start, "w"), st.shared(7, "w"), st.shared(0.5, "last")
    i = st.scalar("i", "int64")
    updates = {table: 2 * table, count: count + 1, last: table[i]}
    module = exported(tmp_path / "model.py", [i], table[i] + count, updates=updates)
    main, shared = module["main"], module["shared"]
    assert [main(1), main(1)] == [start[1] + 7, 2 * start[1] + 8]
    with pytest.raises(IndexError, match=r"300.*test_export\.py"):
        main(300)
    assert (shared["w_2"], shared["last"], count.value) == (9, 2 * start[1], 7)
    shared["w"] = np.ones(300, np.float32)
    assert main(0) == 10
    shared["w"] = np.ones(3)
    with pytest.raises(ValueError, match=r"shared variable 'w'.*must be 300"):
        main(0)


def test_arguments_are_checked_as_by_the_function(tmp_path):
    a, b, c = st.matrix("a", "N", 2, "float32"), st.vector("b", "N"), st.vector("c", "M")
    outputs = [a.sum(), b.max(), b[::2] + c]
    f = st.function([a, b, c], outputs, backend="numpy")
    main = exported(tmp_path / "model.py", [a, b, c], outputs)["main"]
    good = [np.ones((3, 2), np.float32), [1, 2, 3], [0.5, 0.25]]
    assert_array_equal(main(*good)[2], [1.5, 3.25])
    mistakes = [
        (np.ones(3), *good[1:]),
        (np.ones((3, 3)), *good[1:]),
        (np.full((3, 2), 0.1), *good[1:]),
        (good[0], [1.0], good[2]),
        (good[0], "text", good[2]),
        (*good[:2], [1.0]),
        (np.ones((0, 2)), [], []),
    ]
    for arguments in mistakes:
        with pytest.raises((TypeError, ValueError)) as expected:
            f(*arguments)
        with pytest.raises(expected.type, match=re.escape(str(expected.value).split(" (at ")[0])):
            main(*arguments)


@pytest.mark.parametrize("name", ["exp", "range", "len", "kernel", "größe"])
def test_the_function_may_take_a_name_that_kernels_use(tmp_path, name):
    x = st.vector("x", "N")
    assert_allclose(exported(tmp_path / "m.py", [x], st.exp(x), name=name)[name]([0, 1]), [1, np.e])


def test_refusals_name_their_cause_and_write_nothing(tmp_path):
    x, path = st.vector("x", "N"), tmp_path / "model.py"
    with pytest.raises(ValueError, match=r"debug_print 'seen'.*cbrt"):
        exported(path, [x], st.custom_op(np.cbrt)(st.debug_print("seen", x)))
    with pytest.raises(ValueError, match="called 'np'"):
        exported(path, [x], x, name="np")
    with pytest.raises(ValueError, match="not a plain literal"):
        exported(path, [x], {int: x})
    with pytest.raises(FileNotFoundError, match=r"absent.model.py"):
        exported(tmp_path / "absent" / "model.py", [x], x)
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def no_space(handle):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.py"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        exported(path, *garch())
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_jitted_function_exports_its_latest_trace(tmp_path):
    @st.jit
    def scaled(params, x):
        return params["gain"] * x

    with pytest.raises(AttributeError, match="first call"):
        scaled.export(tmp_path / "model.py")
    scaled({"gain": 2.0}, np.ones(2))
    scaled({"gain": 2.0}, np.ones(3))
    scaled.export(tmp_path / "model.py")
    assert_array_equal(
        runpy.run_path(str(tmp_path / "model.py"))["scaled"](4, [1, 2, 3]), [4, 8, 12]
    )


def run_as_script(path, capsys):
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(path), run_name="__main__")
    return ending.value.code, capsys.readouterr().out


def test_as_a_script_it_checks_itself_and_finds_a_flipped_sign(tmp_path, capsys):
    path = tmp_path / "garch.py"
    st.function(*garch(), backend="numpy").export(path)
    code, said = run_as_script(path, capsys)
    assert code == 0 and "ok      d_theta against finite differences of nll in theta" in said

    text = path.read_text()
    for unused in ("def solve(", "def tanh(", "def fourier_rows(", "def product(", "def spread("):
        assert unused not in text
    path.write_text(text.replace("d_beta += ", "d_beta -= "))
    code, said = run_as_script(path, capsys)
    assert code == 1 and "ok      nll" in said and said.count("FAILED  d_theta") == 2


def test_the_check_takes_an_example_where_made_up_arguments_will_not_do(tmp_path, capsys):
    path, a, calls = tmp_path / "root.py", st.scalar("a"), st.shared(0, "calls")
    root = st.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)
    outputs = {"root": root, "slopes": (st.grad(root, a), st.grad(3 * root, a))}
    f = st.function([a], outputs, updates={calls: calls + 1}, backend="numpy")
    f.export(path)
    assert run_as_script(path, capsys)[0] == 1
    f.export(path, example=(2.0,))
    code, said = run_as_script(path, capsys)
    assert code == 0 and said.count("against finite differences") == said.count("skipped") == 1
    assert calls.value == 0
    with pytest.raises(TypeError, match="example is a tuple of arguments, not float"):
        f.export(path, example=2.0)
