"""st.fft: accuracy at every kind of length, NumPy's conventions, and errors."""

import numpy as np
import pytest
import scipy.fft

import symtensor as st
from tests.helpers import assert_close, normal
from tests.helpers.cuda.fixtures import cupy, emulated  # noqa: F401
from tests.helpers.cuda.running import check, counted, force_placement
from tests.helpers.pytorch import torch

#: Every radix, alone and mixed, and Bluestein's method with each kind of padded length.
LENGTHS = [*range(1, 80), 97, 113, 127, 134, 139, 149, 61 * 59, 1000, 1009, 4096, 2 * 10007, 3**9]


def value(x):
    return st.function([], x, backend="numpy")()


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_any_length_is_accurate(dtype):
    x = st.matrix("x", "rows", "n", dtype)
    z = st.matrix("z", "rows", "n", np.result_type(dtype, "complex64"))
    results = [st.fft.fft(z), st.fft.ifft(z), st.fft.rfft(x), st.fft.irfft(z, x.shape[1])]
    f = st.function([x, z], results)
    for n in LENGTHS:
        wave = (normal(n, 3, n) + 1j * normal(n + 1, 3, n)).astype(z.dtype)
        wide = wave.astype(np.clongdouble)
        exact = [scipy.fft.fft(wide), scipy.fft.ifft(wide), scipy.fft.rfft(wide.real)]
        for found, wanted in zip(
            f(wave.real, wave), [*exact, scipy.fft.irfft(wide, n)], strict=True
        ):
            error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
            assert error < 5 * np.finfo(dtype).eps, n


@pytest.mark.extended
def test_a_split_step_loop_is_one_kernel():
    psi, phase = st.vector("psi", "n", "complex128"), st.vector("phase", "n")

    def step(psi, _):
        return st.fft.ifft(st.fft.fft(psi) * st.exp(1j * phase)), None

    loss = abs(st.scan(step, psi, length=5)[0][0]) ** 2
    outputs = [loss, st.grad(loss, phase)]
    assert "call_host" not in st.emit([psi, phase], outputs)
    start, angles = normal(0, 12) + 1j, torch.tensor(normal(1, 12), requires_grad=True)
    wanted = (
        torch.fft.ifft(torch.fft.fft(torch.tensor(start)) * torch.exp(5j * angles))[0].abs() ** 2
    )
    found = st.function([psi, phase], outputs)(start, normal(1, 12))
    assert_close(found[0], wanted.item())
    assert_close(found[1], torch.autograd.grad(wanted, angles)[0].numpy())


def filtered_in_a_loop(rows, length):
    x, steps = st.matrix("x", rows, length), st.vector("steps", "T")

    def step(x, gain):
        z = st.fft.ifft(st.fft.fft(st.fft.rfft(x) * (gain + 1j), norm="ortho") + 1j)
        return st.fft.irfft(z, x.shape[1]), None

    return [x, steps], st.scan(step, x, steps)[0]


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["thread", "block", "driver"])
@pytest.mark.parametrize("n", [1, 24, 63, 600])
def test_in_a_loop_on_cuda(cupy, monkeypatch, placement, n):  # noqa: F811
    force_placement(monkeypatch, placement)
    check(*filtered_in_a_loop(3, n), (normal(0, 3, n), normal(1, 2)))


def test_short_rows_in_a_loop_take_one_launch(emulated):  # noqa: F811
    arguments = normal(0, 2, 30), normal(1, 3)
    events = counted(check(*filtered_in_a_loop(2, 30), arguments), *arguments)
    assert (events["launch"], events["library"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("length", [67, "n"])
def test_cufft_takes_all_rows_of_a_step_at_once(emulated, length):  # noqa: F811
    arguments = normal(0, 5, 67), normal(1, 3)
    events = counted(check(*filtered_in_a_loop("rows", length), arguments), *arguments)
    assert events["library"] == 4 * 3


def test_rows_are_independent_and_may_be_many_or_none():
    x = st.matrix("x", "rows", "n")
    f = st.function([x], st.fft.rfft(x))
    rows = normal(0, 1001, 63)
    rows[3, 5] = np.nan
    found = f(rows)
    assert np.isnan(found[3]).all()
    assert_close(np.delete(found, 3, 0), np.fft.rfft(np.delete(rows, 3, 0)))
    assert f(np.zeros((0, 6))).shape == (0, 4)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32", "float64", "complex64"])
def test_dtypes_and_values_are_numpys(dtype):
    a = (3 * normal(0, 3, 4, 5)).astype(dtype)
    for name in ["fft", "fft2", "fftn", "rfft", "rfft2", "rfftn"]:
        for form in [name, f"i{name}"] if a.dtype.kind != "c" or name[0] != "r" else [f"i{name}"]:
            found, wanted = value(getattr(st.fft, form)(a)), getattr(np.fft, form)(a)
            assert found.dtype == wanted.dtype, form
            assert_close(found, wanted, 1e-5)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "rfft2", "irfft2"])
@pytest.mark.parametrize(("s", "axes"), [((5, 3), (2, 0)), ((-1, 6), (0, 1)), ((3, -1), (1, 2))])
def test_lengths_for_several_axes(name, s, axes):
    x, a = st.tensor("x", ("a", "b", "c")), normal(0, 3, 4, 5)
    f = st.function([x], getattr(st.fft, name)(x, s, axes, "ortho"), backend="python")
    assert_close(f(a), getattr(np.fft, name)(a, s, axes, "ortho"))


def test_an_empty_axis_can_be_filled():
    assert_close(value(st.fft.fft(np.zeros((2, 0)), 3)), np.zeros((2, 3), complex))


@pytest.mark.parametrize("n", [1, 4, 7])
def test_frequencies_and_shifts(n):
    x, d = st.matrix("x", 3, "n"), st.scalar("d")

    def results(fft, x, d):
        shifts = [fft.fftshift(x), fft.ifftshift(x), fft.fftshift(x, 1), fft.ifftshift(x, (0,))]
        return [fft.fftfreq(x.shape[1], d), fft.rfftfreq(x.shape[1], d), fft.fftfreq(5), *shifts]

    found = st.function([x, d], results(st.fft, x, d), backend="python")(normal(0, 3, n), 0.25)
    for ours, theirs in zip(found, results(np.fft, normal(0, 3, n), 0.25), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("window", ["hann", "hamming", None, np.kaiser(13, 5)])
def test_istft_undoes_stft(window):
    x, signal = st.tensor("x", (2, 3, "samples")), normal(0, 2, 3, 101)
    z = st.fft.stft(x, 16, window=window)
    results = [st.fft.istft(z, 16, window=window, length=x.shape[-1])]
    assert_close(st.function([x], results, backend="python")(signal)[0], signal)


def test_istft_fills_a_longer_length_with_zeros():
    signal = normal(0, 12)
    back = st.fft.istft(st.fft.stft(signal, 4, 2, center=False), 4, 2, center=False, length=15)
    assert_close(value(back), np.r_[signal, 0, 0, 0])


X, Z = np.ones(8), np.ones((3, 4), complex)


@pytest.mark.parametrize(
    ("build", "kind", "text"),
    [
        (lambda: st.fft.fft(X, 0), ValueError, "n must"),
        (lambda: st.fft.fft(X, 2.5), TypeError, "n: "),
        (lambda: st.fft.fft(X[:0]), ValueError, "a needs"),
        (lambda: st.fft.fft(X, axis=1), IndexError, "axis"),
        (lambda: st.fft.fft(X, norm="unit"), ValueError, "norm"),
        (lambda: st.fft.rfft(Z), TypeError, "a must be real"),
        (lambda: st.fft.irfft(X[:1]), ValueError, "a needs 2"),
        (lambda: st.fft.fftn(Z, (2, 0)), ValueError, "s must"),
        (lambda: st.fft.fftn(Z, (2,), (0, 1)), ValueError, "s and axes"),
        (lambda: st.fft.fftn(Z, (2, 2, 2)), ValueError, "s has 3"),
        (lambda: st.fft.rfftn(X, axes=()), ValueError, "axes"),
        (lambda: st.fft.fftfreq(0), ValueError, "n must"),
        (lambda: st.fft.stft(X, 0), ValueError, "n_fft"),
        (lambda: st.fft.stft(X, 16), ValueError, "n_fft"),
        (lambda: st.fft.stft(X, 9, center=False), ValueError, "n_fft"),
        (lambda: st.fft.stft(X, 4, 0), ValueError, "hop_length"),
        (lambda: st.fft.stft(X, 4, 1, 5), ValueError, "win_length"),
        (lambda: st.fft.stft(X, 4, 1, 3, X[:2]), ValueError, "window"),
        (lambda: st.fft.stft(X, 4, window=X), ValueError, "window"),
        (lambda: st.fft.stft(X, 4, window="boxcar"), ValueError, "window"),
        (lambda: st.fft.stft(X, 4, pad_mode="mean"), ValueError, "pad_mode"),
        (lambda: st.fft.stft(Z, 4), TypeError, "x must be real"),
        (lambda: st.fft.istft(Z, 8), ValueError, "z must"),
        (lambda: st.fft.istft(Z, 4, length=-1), ValueError, "length"),
        (lambda: value(st.fft.istft(Z, 4, 5)), ValueError, "hop_length"),
        (lambda: value(st.fft.istft(Z, 4, window="hann", center=False)), ValueError, "window"),
    ],
)
def test_impossible_arguments(build, kind, text):
    with pytest.raises(kind, match=text):
        build()


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_named_sizes_are_checked_in_the_call(backend):
    x = st.vector("x", "n")
    for result, n, text in [
        (st.fft.fft(x), 0, "a needs"),
        (st.fft.irfft(x), 1, "a needs"),
        (st.fft.stft(x, 8), 4, "n_fft"),
        (st.fft.stft(x, 8, center=False), 7, "n_fft"),
    ]:
        with pytest.raises(ValueError, match=text):
            st.function([x], result, backend=backend)(np.ones(n))
