"""One builder per library: (loss, params, data) -> a callable giving [value, *gradients].

Each library gets its own best form: inputs are converted once, outside the timed call, and
shapes are static. A builder raises NotImplementedError for a model that its library cannot run.
"""

from types import SimpleNamespace

from casadi_entrant import casadi

ELEMENTWISE_NAMES = ("exp", "log", "tanh", "sqrt", "sin", "cos", "where", "maximum")
NUMPY_NAMES = (*ELEMENTWISE_NAMES, "sum", "stack", "concatenate")


def namespace(module, **extra):
    return SimpleNamespace(**({n: getattr(module, n) for n in NUMPY_NAMES} | extra))


def symtensor_graph(loss, params, data, named_length=False, shapes=None):
    """Return the inputs and outputs, so that a script can also emit or inspect them."""
    import symtensor as st

    def nn():
        if not hasattr(st, "nn"):
            raise NotImplementedError("no st.nn")
        return st.nn

    xp = namespace(
        st,
        scan=st.scan,
        vmap=st.vmap,
        logsumexp=st.logsumexp,
        sigmoid=st.sigmoid,
        solve=lambda a, b: st.linalg.solve(a, b),
        logdet=lambda a: st.linalg.slogdet(a)[1],
        conv=lambda x, k: nn().conv(x, k, padding=1),
        max_pool=lambda x: nn().max_pool(x, (2, 2)),
    )
    arrays = [*params, *data]
    shapes = list(shapes or (a.shape for a in arrays))
    if named_length:
        shapes[-1] = ("T", *shapes[-1][1:])
    inputs = [st.tensor(f"x{i}", shapes[i], a.dtype) for i, a in enumerate(arrays)]
    value = loss(xp, *inputs)
    return inputs, [value, *st.grad(value, inputs[: len(params)])]


def symtensor(loss, params, data, named_length=False):
    import symtensor as st

    f, arrays = st.function(*symtensor_graph(loss, params, data, named_length)), [*params, *data]
    return lambda: f(*arrays)


def symtensor_named(loss, params, data):
    """One compiled function for every length of the sequence, which is the last array."""
    return symtensor(loss, params, data, named_length=True)


def jax(loss, params, data, unroll=1):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def max_pool(x):
        window = (1, 1, 2, 2)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")

    xp = namespace(
        jnp,
        scan=lambda step, init, xs: jax.lax.scan(step, init, xs, unroll=unroll),
        vmap=jax.vmap,
        logsumexp=jax.nn.logsumexp,
        sigmoid=jax.nn.sigmoid,
        solve=jnp.linalg.solve,
        logdet=lambda a: jnp.linalg.slogdet(a)[1],
        conv=lambda x, k: jax.lax.conv(x, k, (1, 1), "SAME"),
        max_pool=max_pool,
    )
    f = jax.jit(jax.value_and_grad(lambda *a: loss(xp, *a), range(len(params))))
    arrays = [jnp.asarray(a) for a in (*params, *data)]

    def call():
        value, gradients = jax.block_until_ready(f(*arrays))
        return [value, *gradients]

    return call


def jax_unroll(loss, params, data):
    return jax(loss, params, data, unroll=4)


def pytensor(loss, params, data):
    import pytensor
    import pytensor.tensor as pt

    def scan(step, init, xs):
        many = isinstance(init, tuple)
        n = len(init) if many else 1

        def body(x, *state):
            state, y = step(state if many else state[0], x)
            return [*(state if many else [state]), *([] if y is None else [y])]

        start = list(init) if many else [init]
        extra = len(body(xs[0], *start)) - n
        out = pytensor.scan(body, [xs], start + [None] * extra, return_updates=False)
        out = out if isinstance(out, list) else [out]
        last = tuple(o[-1] for o in out[:n])
        return last if many else last[0], out[n] if extra else None

    def unsupported(*_):
        raise NotImplementedError("no multi-channel convolution")

    xp = namespace(
        pt,
        scan=scan,
        logsumexp=pt.logsumexp,
        sigmoid=pt.sigmoid,
        solve=lambda a, b: pt.linalg.solve(a, b, b_ndim=b.ndim),
        logdet=lambda a: pt.linalg.slogdet(a)[1],
        conv=unsupported,
        max_pool=unsupported,
    )
    arrays = [*params, *data]
    with pytensor.config.change_flags(floatX=str(params[0].dtype)):
        inputs = [pt.tensor(shape=a.shape, dtype=a.dtype) for a in arrays]
        value = loss(xp, *inputs)
        outputs = [value, *pytensor.grad(value, inputs[: len(params)])]
        f = pytensor.function(inputs, outputs, mode="NUMBA", trust_input=True)
    return lambda: f(*arrays)


def torch(loss, params, data):
    import torch

    def scan(step, state, xs):
        ys = []
        for x in xs.unbind():
            state, y = step(state, x)
            ys.append(y)
        return state, None if ys[0] is None else torch.stack(ys)

    xp = namespace(
        torch,
        scan=scan,
        vmap=torch.vmap,
        logsumexp=torch.logsumexp,
        sigmoid=torch.sigmoid,
        solve=torch.linalg.solve,
        logdet=lambda a: torch.linalg.slogdet(a)[1],
        conv=lambda x, k: torch.nn.functional.conv2d(x, k, padding=1),
        max_pool=lambda x: torch.nn.functional.max_pool2d(x, 2),
    )
    leaves = [torch.tensor(p, requires_grad=True) for p in params]
    constants = [torch.tensor(d) for d in data]

    def call():
        value = loss(xp, *leaves, *constants)
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    return call


def torch_fused(loss, params, data):
    """PyTorch's hand-written LSTM kernel: what a user picks when the cell is the standard one."""
    import torch

    if not loss.__qualname__.startswith("lstm."):
        raise NotImplementedError("LSTM only")
    (wx, wh, b), (h0, xs) = params, data
    leaves = [torch.tensor(p.copy(), requires_grad=True) for p in (wx.T, wh.T, b)]
    no_bias, h0, xs = torch.zeros(len(b)), torch.tensor(h0[None]), torch.tensor(xs)

    def call():
        hs = torch.lstm(xs, (h0, h0), [*leaves, no_bias], True, 1, 0.0, True, False, False)[0]
        value = torch.sum(hs**2)
        return [value.detach(), *(g.t() for g in torch.autograd.grad(value, leaves))]

    return call


OURS = {f.__name__: f for f in (symtensor, symtensor_named)}
PEERS = {f.__name__: f for f in (jax, jax_unroll, pytensor, casadi, torch, torch_fused)}
ENTRANTS = OURS | PEERS
