import pickle

import numpy as np
import pytest
import sympy as sp

import symtensor as st

X, Y, H, A = sp.symbols("x y h a")
V = np.array([0.3, -0.6, 0.8])
M = np.array([[0.5, 1.5, -0.7], [2.0, 0.25, 0.9]])

EXPRESSIONS = """
x + y * x - x / y; -x**2.5; 2**x; x // y; y % -x; st.fmod(y, x); st.trunc(y); st.cbrt(y)
st.exp(x) * st.log(x) + st.sqrt(x); st.expm1(y) + st.log1p(x); st.log2(x) + st.log10(x)
st.sin(x) + st.cos(y) * st.tan(x); st.arcsin(x) - st.arccos(x) * st.arctan(y); st.arctan2(x, y)
st.sinh(x) + st.cosh(y) * st.tanh(x); st.arcsinh(y) + st.arccosh(1 + x) * st.arctanh(x)
abs(y) * st.sign(y) + st.floor(y) * st.ceil(x); st.hypot(x, y); st.copysign(x, y); st.exp2(y)
st.sigmoid(y); st.softplus(y); st.logaddexp(x, y); st.logit(x); st.xlogy(x, x); st.erfinv(x)
st.erf(y) * st.erfc(x); st.gammaln(x); st.digamma(x); st.maximum(x, y) - st.minimum(x, y)
st.where((x > y) & ~(x == 1), x, y); (x <= y) * 2.0 + (x != y); y.astype("int64") * x
abs(st.exp(1j * x + y)); (x * (1 + 2j)).conj().imag; st.stop_gradient(x).named("z")
m @ v; m.T @ m; (m * v).sum(0); m.prod(1); m.max(); v.mean(); st.linalg.norm(v); v * np.arange(3)
m.reshape(3, 2); m.ravel()[::-2]; m[:, None, 1:] + x; st.concatenate([v, m[1], v[:1]])
st.eye(3) * v; st.clip(y, -1, 1); st.linalg.det(m[:, 1:]); m > x; v.argmax()
m[[1, -1], [0, 2]]; v.at[::2].set(y); v.at[1].add(x); st.softmax(v); st.logsumexp(m, axis=1)
st.grad(st.sin(v[1:] * v[0]).sum(), v); st.hessian((v**3).sum() * v[0], v); (v > 0).any() * x
"""


@pytest.mark.parametrize(
    "formula",
    [
        *(f(X * Y) for f in (sp.tanh, sp.atan, sp.erf, sp.asin, sp.acosh, sp.asinh, sp.atanh)),
        *(sp.exp(-(X**2)), Y / (X**2 + 1), X**Y, sp.log(sp.exp(X) + 1), sp.atan2(X, Y)),
    ],
    ids=str,
)
def test_derivatives_are_plain_formulas(formula):
    x, y = st.scalar("x"), st.scalar("y")
    expr, point = st.from_sympy(formula, {X: x, Y: y}), {X: 0.4, Y: 2.75}
    for order in (1, 2):
        expr = st.grad(expr, x)
        found = st.to_sympy(expr)
        assert not found.has(sp.Piecewise, sp.Abs, sp.oo)
        expected = complex(formula.diff(X, order).subs(point))
        assert complex(found.subs(point)) == pytest.approx(expected, rel=1e-12)


def test_both_directions_keep_values():
    names = {"x": st.scalar("x"), "y": st.scalar("y")}
    names |= {"v": st.vector("v", 3), "m": st.matrix("m", 2, 3)}
    values = dict(zip(names.values(), [0.4, -1.3, V, M], strict=True))
    numbers = {X: 0.4, Y: -1.3}
    for name, array in (("v", V), ("m", M)):
        numbers |= {sp.IndexedBase(name)[i]: value for i, value in np.ndenumerate(array)}
    numbers = {symbol: sp.Float(value) for symbol, value in numbers.items()}
    for text in EXPRESSIONS.strip().replace("\n", "; ").split("; "):
        expr = eval(text, {"st": st, "np": np, **names})
        expected, formula = expr.eval(values), st.to_sympy(expr)
        by_sympy = formula.xreplace(numbers)
        by_sympy = np.array(by_sympy.tolist() if expr.shape else by_sympy)
        by_sympy = by_sympy.astype(bool if expr.dtype == bool else float)
        back = st.from_sympy(formula, names)
        assert by_sympy.shape == back.shape == expr.shape, text
        np.testing.assert_allclose(by_sympy, expected, rtol=1e-12, atol=1e-15, err_msg=text)
        np.testing.assert_allclose(back.eval(values), expected, 1e-12, 1e-15, err_msg=text)
        assert st.latex(expr), text


def test_sympys_functions_and_their_derivatives():
    formulas = [
        *(f(X) for f in (sp.cot, sp.sec, sp.csc, sp.coth, sp.sech, sp.csch, sp.acot, sp.sinc)),
        *(sp.gamma(X - k) for k in range(3)),
        sp.factorial(X) + sp.polygamma(2, X),
        X**-2 / 3 + X ** sp.Rational(-1, 2) + 2**-X + sp.pi * sp.E**X * sp.sqrt(2) * sp.zeta(3),
        sp.Piecewise((X**2, X < 0), (sp.sin(X), (X < 1) | (X > 5)), (0, True)),
        sp.Max(X, X**2, 0.1) * 10**30,
    ]
    x = st.scalar("x")
    for formula in formulas:
        y = st.from_sympy(formula, {X: x})
        for ours, theirs in ((y, formula), (st.grad(y, x), formula.diff(X))):
            assert ours.eval({x: 0.3}) == pytest.approx(float(theirs.subs(X, 0.3)), rel=1e-12)


def test_formulas_are_what_one_would_write():
    x, y = st.scalar("x"), st.scalar("y")
    assert st.to_sympy({"f": [x**2 / y, st.grad(st.sin(2 * x), x)]}) == {
        "f": [X**2 / Y, 2 * sp.cos(2 * X)]
    }
    assert repr(st.from_sympy(1 - X - X**2 / 3, {X: x})) == "1.0 - x ** 2.0 / 3.0 - x"
    assert st.to_sympy(st.grad(st.hypot(x, y), x)) == X / sp.sqrt(X**2 + Y**2)
    assert repr(st.grad(st.arctan(x), x)).endswith("1.0 * (1.0 / (1.0 + x * x)))")
    v = st.vector("v")
    assert repr(st.grad(st.exp(v).sum(), v)) == "where(v != -inf, 1.0 * exp(v), 0.0)"
    positive = sp.Symbol("p", positive=True)
    assert st.to_sympy(st.sqrt(x * x), {x: positive}) == positive
    assert float(st.to_sympy(0.1 * x).coeff(X)) == 0.1
    total = x
    for _ in range(1500):
        total = total + y
    assert st.to_sympy(total) == X + 1500 * Y


def test_sums_over_named_sizes_go_both_ways():
    m, v = st.matrix("m", "rows", "n"), st.vector("v", "n")
    loss = ((m @ v)[1:] ** 2).mean() + st.concatenate([v, 2 * v]).prod() + v[-1]
    formula = st.to_sympy(loss)
    assert formula.has(sp.Sum) and formula.has(sp.Product)
    back = st.from_sympy(formula, {"m": m, "v": v, "rows": m.shape[0], "n": v.shape[0]})
    assert back.eval({m: M, v: V}) == pytest.approx(loss.eval({m: M, v: V}), rel=1e-12)


def test_matrix_symbols_multiply_as_matrices():
    P, Q = sp.MatrixSymbol("P", 2, 2), sp.MatrixSymbol("Q", 2, 2)
    formula = X * P * Q.T - P**2 + sp.trace(Q) * sp.det(P) * Q.I + P[0, 1] * sp.Identity(2)
    p, q = M[:, :2], M[:, 1:]
    expected = formula.subs({P: sp.Matrix(p), Q: sp.Matrix(q), X: 3}).doit()
    found = st.from_sympy(formula, {P: p, "Q": q, X: 3}).eval()
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-12)


def test_dtypes_follow_the_variables():
    x, n = st.vector("x", dtype="float32"), st.vector("n", dtype="int64")
    assert st.from_sympy(sp.pi * X / 3 + sp.sqrt(2) * sp.exp(X), {X: x}).type == x.type
    fractions = st.from_sympy(X**-2 + 2**X + X / 2, {X: n})
    np.testing.assert_array_equal(fractions.eval({n: [-1, 2]}), [1, 5.25])
    assert st.from_sympy(X**2 + 1, {X: n}).dtype == np.int64
    assert np.isnan(st.from_sympy(sp.Piecewise((X, X > 0)), {X: -1.0}).eval())


def test_a_formula_as_a_step():
    a, xs = st.scalar("a"), st.vector("xs")
    step = st.from_sympy(sp.Lambda(((H, Y), X), ((A * H + X, Y + H**2), H)), {A: a})
    (_, total), states = st.scan(step, (0.0, 0.0), xs)
    f = st.function([a, xs], [states, st.grad(total, a)], backend="python")
    found = f(0.5, [1, 2, 3])
    np.testing.assert_allclose(found[0], [0, 1, 2.5])
    assert found[1] == 2 * 2.5
    with pytest.raises(TypeError, match="cannot take"):
        step((a, a, a), a)


def test_a_formula_as_a_custom_op():
    formula = X * sp.tanh(X)
    op = st.custom_op(
        st.from_sympy(sp.Lambda(X, formula)),
        derivatives=st.from_sympy(sp.Lambda((Y, X), formula.diff(X))),
    )
    x = st.vector("x")
    f = st.function([x], [op(x), st.grad(op(x).sum(), x)], backend="python")
    expected = [V * np.tanh(V), np.tanh(V) + V / np.cosh(V) ** 2]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(f))(V), expected, rtol=1e-12)


def test_what_has_no_counterpart_says_so():
    x, xs = st.scalar("x"), st.vector("xs")
    last, _ = st.scan(lambda h, x: (h * x, None), 1.0, xs)
    with pytest.raises(TypeError, match="a loop"):
        st.to_sympy(last + x)
    assert st.to_sympy(last + x, {last: H}) == H + X
    with pytest.raises(TypeError, match="isnan"):
        st.to_sympy(st.where(st.isnan(x), 0, x))
    with pytest.raises(ValueError, match="called 'x'"):
        st.to_sympy(x - st.scalar("x"))
    with pytest.raises(ValueError, match="fixed sizes"):
        st.to_sympy(xs)
    with pytest.raises(ValueError, match="symbol y"):
        st.from_sympy(X + Y, {X: x})
    with pytest.raises(TypeError, match="reverse"):
        st.from_sympy(X, {x: X})
    with pytest.raises(TypeError, match="SymPy formula"):
        st.from_sympy("x + 1", {X: x})
    for unknown in (sp.besselj(0, X), sp.Function("exp")(X)):
        with pytest.raises(TypeError, match="no version of"):
            st.from_sympy(unknown, {X: x})
    g = sp.Function("g")
    assert st.from_sympy(g(X) + g(3), {X: x, g: st.square}).eval({x: 2}) == 13


def test_latex():
    alpha, r = st.scalar("alpha"), st.vector("r", "T")
    assert st.latex(st.sqrt(alpha) / 2) == r"\frac{\sqrt{\alpha}}{2}"
    assert st.latex((r**2).sum()) == r"\sum_{i=0}^{T - 1} {r}_{i}^{2}"
    assert st.latex(alpha * r) == r"\left[\alpha {r}_{i}\right]_{i}"
    assert st.latex(st.exp(alpha).named("sigma") ** 2) == r"\sigma^{2}"
    assert "garch" in st.latex(st.scan(lambda h, x: (h + x, h), alpha, r, name="garch")[1].sum())
    assert st.latex(st.scalar("a}$ b")) == r"\text{a   b}"
    assert "cases" in st.latex(st.where(st.isnan(r), 0, r).sum())
    assert st.latex(alpha < np.nan) == r"\text{alpha < nan}"
    assert (alpha + 1)._repr_latex_() == r"$\displaystyle \alpha + 1$"


def test_notebooks_leave_large_expressions_as_text():
    x = st.scalar("x")
    for _ in range(60):
        x = x * x + x
    assert x._repr_latex_() is None
    m = st.matrix("m", 4, 4)
    for _ in range(12):
        m = st.tanh(m @ np.ones((4, 4)))
    assert m._repr_latex_() is None
