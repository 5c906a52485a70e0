"""CasADi's best form for a small loop: a scalar graph of one step, mapped over time, built as C."""

import functools
from types import SimpleNamespace

import numpy as np

MAX_VALUES = 200  # the C compiler needs minutes and gigabytes for a larger scalar graph


class Cells(np.ndarray):
    """Symbols whose scalars stay arrays, so that NumPy broadcasts them and CasADi does not."""

    def __getitem__(self, index):
        return super().__getitem__((*np.index_exp[index], ...))


def casadi(loss, params, data):
    import casadi as ca

    def column(*arrays):
        return ca.vertcat(ca.SX(0, 1), *(v for a in arrays for v in cells(a).ravel()))

    def cells(a):
        if isinstance(a, ca.SX):
            box = np.empty((), object)
            box[()] = a
            return box.view(Cells)
        return np.asarray(a, object).view(Cells)

    def unpack(vector, shape):
        return cells(np.fromiter(ca.vertsplit(vector), object).reshape(shape))

    def symbols(shape):
        return unpack(ca.SX.sym("s", int(np.prod(shape))), shape)

    def each(fn):
        return lambda a: cells(np.frompyfunc(fn, 1, 1)(cells(a)))

    def logsumexp(a, axis):
        top = functools.reduce(np.frompyfunc(ca.fmax, 2, 1), np.moveaxis(a, axis, 0))
        return cells(top) + xp.log(np.sum(xp.exp(a - np.expand_dims(cells(top), axis)), axis))

    def matrix(a):
        return ca.reshape(column(a), -1, len(a)).T

    loop = SimpleNamespace()

    def scan(step, init, xs):
        many = isinstance(init, tuple)

        def parts(state):
            return state if many else (state,)

        def fresh():
            return tuple(symbols(cells(p).shape) for p in parts(init))

        if xs.dtype == object or column(*parts(init)).numel() + xs[0].size > MAX_VALUES:
            raise NotImplementedError("small states only")
        state, x, last = fresh(), symbols(xs.shape[1:]), fresh()
        new, y = step(state if many else state[0], x)
        ys = None if y is None else symbols((len(xs), *cells(y).shape))
        vars(loop).update(
            init=column(*parts(init)),
            state=column(*state),
            x=column(x),
            xs=xs.reshape(len(xs), -1).T.astype(float),
            new=column(*parts(new)),
            y=column() if y is None else column(y),
            results=[column(*last), column() if y is None else column(ys)],
        )
        return last if many else last[0], ys

    xp = SimpleNamespace(
        **{n: each(getattr(ca, n)) for n in ("exp", "log", "tanh", "sqrt", "sin", "cos")},
        sum=lambda a, axis=None: cells(np.sum(a, axis)),
        stack=lambda arrays: np.stack([cells(a) for a in arrays]),
        concatenate=np.concatenate,
        scan=scan,
        logsumexp=logsumexp,
        solve=lambda a, b: unpack(ca.vec(ca.solve(matrix(a), matrix(b)).T), b.shape),
        logdet=lambda a: cells(ca.log(ca.det(matrix(a)))),
    )
    if sum(p.size for p in params) > MAX_VALUES or max(a.ndim for a in (*params, *data)) > 2:
        raise NotImplementedError("small states only")
    leaves = [symbols(p.shape) for p in params]
    value, theta = column(loss(xp, *leaves, *data)), column(*leaves)
    body, names, invariants = ca.extract_parametric(ca.vertcat(loop.new, loop.y), theta)
    n, steps = loop.new.numel(), loop.xs.shape[1]
    before = ca.Function("before", [theta], [loop.init, column(*leaves, *invariants)])
    step = ca.Function(
        "step", [loop.state, loop.x, column(*leaves, *names)], [body[:n], body[n:, :]]
    )
    after = ca.Function("after", loop.results, [value])
    flat, xs = ca.MX.sym("theta", theta.numel()), ca.MX.sym("xs", *loop.xs.shape)
    init, constants = before(flat)
    states, ys = step.mapaccum(steps)(init, xs, constants)
    total = after(states[:, -1], ca.vec(ys))
    options = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O2", "-march=native"]}}
    f = ca.Function("f", [flat, xs], [total, ca.densify(ca.gradient(total, flat))], options)
    buffer, run = f.buffer()
    arrays = [np.concatenate([p.ravel() for p in params], dtype=float), loop.xs.T.copy()]
    results = [np.zeros(1), np.zeros(theta.numel())]
    for i in range(2):
        buffer.set_arg(i, memoryview(arrays[i]))
        buffer.set_res(i, memoryview(results[i]))
    cuts = np.cumsum([p.size for p in params])[:-1]
    views = [g.reshape(p.shape) for g, p in zip(np.split(results[1], cuts), params, strict=True)]

    def call(keep_alive=(buffer, arrays, f)):
        run()
        return [results[0][0], *views]

    return call
