"""Node identity, Patch, simplification and repr, and faults that graph compilers tend to have."""

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.graph import all_nodes
from symtensor.expr.rewrite import edit
from symtensor.expr.simplify import simplify
from tests.helpers import assert_close, assert_equal, evaluate, normal, uncompiled


def test_equal_nodes_keep_their_identity():
    x = st.scalar("x")
    a, b, p = st.exp(x), st.exp(x), st.sigmoid(x)
    assert_close(st.grad(a * b, a).eval({x: 1.0}), np.e)
    assert_close(st.grad(st.log(p), p).eval({x: 0.0}), 2.0)
    assert_close(st.Patch({a: 2.0}).apply(a * b).eval({x: 1.0}), 2 * np.e)
    assert {a: 1, b: 2}[b] == 2


def test_variables_of_one_name_are_distinct():
    first, second = st.scalar("x"), st.scalar("x")
    assert evaluate({first: 5.0, second: 3.0}, first - second, "python") == 2


def test_a_constant_is_copied_when_it_is_captured():
    array = np.ones(2)
    doubled = st.constant(2.0) * array
    array[0] = 7
    assert_equal(doubled.eval(), [2.0, 2.0])


def test_patch_is_simultaneous_and_enters_bodies():
    a, b, xs = st.scalar("a"), st.scalar("b"), st.vector("xs", "T")
    scale = st.exp(a)

    def step(total, x):
        return st.cond(x > 0, lambda: total * scale + b * x, lambda: total), None

    last, _ = st.scan(step, a, xs)
    values = {a: 1.0, b: 2.0, xs: [3.0, -1.0]}
    swapped = st.Patch({a: b, b: a}).apply({"last": last, "gap": a - b})
    assert_close(swapped["last"].eval(values), 2 * np.exp(2) + 3)
    assert swapped["gap"].eval(values) == 1
    assert st.Patch({scale: a + 4}).apply(last).eval(values) == 11
    assert_close(last.eval(values), np.e + 6)


def test_patch_replaces_a_node_built_by_a_step():
    xs, inside = st.vector("xs", "T"), []

    def step(total, x):
        inside.extend([x, st.sin(x)])
        return total + st.fori_loop(0, 2, lambda _, c: c + inside[1], 0.0), None

    last, _ = st.scan(step, st.zeros(()), xs)
    patched = st.Patch({inside[1]: inside[0] ** 2}).apply(last)
    assert patched.eval({xs: [1.0, 2.0]}) == 10


@uncompiled
def test_patch_renames_the_sizes_that_it_takes_away(backend):
    xs, other = st.vector("xs", "T"), st.vector("other", "m")
    _, ys = st.scan(lambda c, x: (c + x / xs.shape[0], c), 0.0, xs)
    outputs = [ys, st.grad(ys[1:].sum(), xs)]
    data = np.array([4.0, 8.0, 12.0, 16.0])
    expected = [[0.0, 1, 3, 6], [0.75, 0.5, 0.25, 0]]
    assert_close(evaluate({other: data}, st.Patch({xs: other}).apply(outputs), backend), expected)
    assert_close(evaluate({}, st.Patch({xs: data}).apply(outputs), backend), expected)


def test_patch_checks_types():
    x, y, z = st.vector("x", "n"), st.vector("y", "n"), st.vector("z", "m")
    with pytest.raises(TypeError, match="dtypes differ"):
        st.Patch({x: z.astype("float32")})
    with pytest.raises(ValueError, match="ranks differ"):
        st.Patch({x: z[0]})
    with pytest.raises(ValueError, match="differ"):
        st.Patch({st.vector("three", 3): np.ones(4)})
    with pytest.raises(ValueError, match="must equal"):
        st.Patch({x: z}).apply(x + y).eval({y: np.ones(2), z: np.ones(3)})


def test_simplification_merges_equal_nodes():
    x, y = st.vector("x", 3), st.vector("y", 3)
    first, second = simplify([st.exp(x * y) * 1, st.exp(y * x) ** 1])
    assert first is second
    assert sum(node.op.name == "multiply" for node in all_nodes([first])) == 1


def test_merging_tells_constants_apart(backend):
    x, i = st.scalar("x"), st.scalar("i", "int8")
    ones = [i + st.constant(one) for one in (1, 1.0, True)]
    zeros = [1 / (x * 0.0), 1 / (x * -0.0), 1 / (-0.0 * x + 0.0)]
    results = evaluate({x: 1.0, i: 1}, [*ones, *zeros], backend)
    expected = [np.int64(2), np.float64(2), np.int8(2), np.inf, -np.inf, np.inf]
    for result, wanted in zip(results, expected, strict=True):
        assert_equal(result, wanted)


def test_chained_diamonds_differentiate_in_linear_time(backend):
    x = y = st.scalar("x")
    value, expected = -0.3, 1.0
    for _ in range(60):
        y = y * y + y
        value, expected = value * value + value, expected * (2 * value + 1)
    assert len(list(all_nodes([st.grad(y, x)]))) < 60 * 10
    assert_close(evaluate({x: -0.3}, [y, st.grad(y, x)], backend), [value, expected])


def test_one_backward_loop_sums_weight_gradients_as_it_goes():
    xs, w = st.matrix("xs", "T", 512), st.matrix("w", 512, 512)
    last, (ys, zs) = st.scan(lambda h, x: (st.tanh(h @ w + x), (h, h * x)), st.zeros(512), xs)
    gradients = st.grad(last.sum() + ys.sum() + zs.max(), [xs, w])
    assert [loop.name for loop in st.loops(gradients)].count("dscan") == 1
    assert max(np.prod(y.shape[1:]) for loop in st.loops(gradients) for y in loop.fors) == 512


def test_carries_are_assigned_together(backend):
    n = st.scalar("n", "int64")
    scalars, _ = st.scan(lambda c, _: ((c[0] + c[1], c[0]), None), (1, 0), length=n)
    start = st.vector("start", "m")
    vectors, _ = st.scan(lambda c, _: ((c[0] + c[1], c[0]), None), (start, 0 * start), length=n)
    results = evaluate({n: 10, start: np.ones(20)}, [scalars, vectors], backend)
    assert results[0] == (89, 55)
    assert_equal(results[1], [np.full(20, 89.0), np.full(20, 55.0)])


@uncompiled
def test_apply_keeps_its_variables_to_itself(backend):
    x, rate = st.matrix("x", 2, 3), st.scalar("rate")
    y = st.apply(lambda a, b: a * b * rate, x, x[0]).sum()
    bp = st.Backpropagation.backward(y)
    assert set(bp.scalar_derivatives) == {rate} and set(bp.tensor_derivatives) == {x}
    data = normal(1, 2, 3)
    assert_close(evaluate({x: data, rate: 2.0}, bp[rate], backend), (data * data[0]).sum())


@uncompiled
def test_broadcasts_are_remembered(backend):
    column, wide = st.matrix("column", "n", 1), st.matrix("wide", "n", "m")
    stretched = column * st.ones(wide.shape)
    outputs = [stretched, st.grad(stretched.sum(), column), st.grad((column * wide).sum(), column)]
    data = normal(1, 2, 3)
    results = evaluate({column: data[:, :1], wide: data}, outputs, backend)
    assert_close(results[0], data[:, [0, 0, 0]])
    assert_close(results[1], np.full((2, 1), 3.0))
    assert_close(results[2], data.sum(1, keepdims=True))


@uncompiled
def test_an_assumed_size_belongs_to_the_expression_that_assumed_it(backend):
    a, b = st.vector("a", "n"), st.vector("b", "m")
    together = st.function([a, b], (a + b).sum(), backend=backend)
    apart = st.function([a, b], a.sum() + b.sum(), backend=backend)
    assert apart(np.ones(2), np.ones(3)) == 5
    with pytest.raises(ValueError, match="must equal"):
        together(np.ones(2), np.ones(3))


def test_emitted_source_does_not_depend_on_what_was_built_before():
    def emitted():
        xs, rate = st.matrix("xs"), st.scalar("rate")
        _, ys = st.scan(lambda c, x: (st.tanh(c * rate + x), c), st.zeros(xs.shape[1]), xs)
        return st.emit([xs, rate], st.grad(st.logsumexp(ys), [xs, rate]))

    assert emitted() == emitted()


@pytest.mark.extended
def test_a_chain_far_deeper_than_the_stack():
    x = y = st.scalar("x")
    for _ in range(100_000):
        y = st.copy(y)
    assert repr(2 * y) == "2.0 * x"
    assert simplify([st.grad(y * y, x)])[0].eval({x: 3.0}) == 6


def test_a_long_chain_of_arithmetic():
    x = y = st.scalar("x")
    for _ in range(600):
        y = y * 1.001 + 1
    assert len(repr(y)) < 400
    growth = 1.001**600
    results = evaluate({x: 0.0}, [y, st.grad(y, x)], "python")
    assert_close(results, [(growth - 1) / 0.001, growth])


def test_repr_reads_like_the_code():
    x, w, i = st.vector("x", 3), st.matrix("w", 3, 3), st.scalar("i", "int64")
    hidden = st.tanh(w @ x + 1).named("hidden")
    assert repr(hidden) == "tanh(w @ x + 1.0)"
    assert repr((hidden - (x - 2)) * -(x**2)) == "(hidden - (x - 2.0)) * -x ** 2.0"
    assert repr(w.T.sum(0)[i] / w[1, 2]) == "sum(w.T, axis=0)[i] / w[1, 2]"
    assert repr(x.at[i].add(1)) == "x.at[i].add(1.0)"
    assert repr(st.zeros((2, "n"))) == "broadcast(0.0, (2, n))"
    assert repr(x[:, None] > w[::2].max()) == "x[:, None] > max(w[0:3:2, :])"


def test_names_and_comments_reach_the_source():
    x, rate = st.vector("x", "n"), st.scalar("rate")

    def step(level, price):
        surprise = (price - level).named("surprise").comment("what the level missed")
        return level + rate * surprise, surprise**2

    loss = st.scan(step, 0.0, x, name="smooth")[1].sum()
    source = st.emit([x, rate], [loss, st.grad(loss, rate)])
    for text in ("surprise", "what the level missed", "level", "dsmooth", "dL/drate"):
        assert text in source


def test_an_edit_may_leave_a_node_as_it_is():
    x = st.scalar("x")
    kept, old = st.exp(x), x + x
    (edited,) = edit([kept * old], {kept: kept, old: 2 * x}, None)
    assert edited.inputs[0] is kept and edited.eval({x: 1.0}) == 2 * np.e
