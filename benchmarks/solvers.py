"""The solvers beside diffrax, optimistix and SciPy, against their targets.

    python benchmarks/solvers.py [robertson] [dosing] [neural] [newton] [lyapunov] [compiling]

It needs jax, diffrax and optimistix. Each race is for a value and its gradient, in float64. For an
ODE, each entrant runs at the loosest tolerance of a ladder at which its value and every element of
its gradient are within ACCURACY of a tight solution, relative to the largest. diffrax gets the
times of the jumps, and the faster of its methods that are listed. Times are the best of several
calls, taken by turns.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import symtensor as st

ACCURACY = 1e-5
TOLERANCES = 10.0 ** -np.arange(2, 11, 0.5)


def race(*entrants, seconds=2.0):
    """The least time of each function."""
    best, end = [np.inf] * len(entrants), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for i, run in enumerate(entrants):
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def report(label, ours, theirs, peer, target):
    verdict = "ok" if theirs / ours >= target else "MISSED"
    times = f"{1e3 * ours:9.3f} ms  {peer} {1e3 * theirs:9.3f} ms"
    print(f"{label:12}{times}  {theirs / ours:6.1f}x  target {target:.2g}x {verdict}", flush=True)


def peers():
    import jax

    jax.config.update("jax_enable_x64", True)
    import diffrax
    import optimistix

    return jax, diffrax, optimistix


def error(results, exact):
    pairs = zip(results, exact, strict=True)
    return max(abs(np.asarray(a) - b).max() / abs(b).max() for a, b in pairs)


def accurate_enough(solve, exact):
    """`solve` at the loosest tolerance from which the next is accurate too."""
    is_good = False
    for looser, rtol in zip([None, *TOLERANCES], TOLERANCES, strict=False):
        was_good, is_good = is_good, error(solve(rtol), exact) <= ACCURACY
        if was_good and is_good:
            return lambda looser=looser: solve(looser)
    raise RuntimeError("no tolerance is accurate enough")


def ode_race(label, model, params, y0, ts, methods, target, jumps=None, scale=1e-3):
    """`model(xp, params, y, t)` is the slope. The absolute tolerance is `scale` times rtol."""
    jax, diffrax, _ = peers()
    inputs, rtol = [st.tensor(f"p{i}", x.shape) for i, x in enumerate(params)], st.scalar("rtol")
    settings = {"method": methods[0], "rtol": rtol, "atol": scale * rtol}
    loss = (st.odeint(lambda y, t: model(st, inputs, y, t), y0, ts, **settings) ** 2).sum()
    f = st.function([*inputs, rtol], [loss, *st.grad(loss, inputs)])
    exact, on_device = f(*params, 1e-11), jax.device_put(params)

    def by_diffrax(method):
        def loss(params, rtol):
            control = diffrax.PIDController(rtol=rtol, atol=scale * rtol)
            if jumps is not None:
                control = diffrax.ClipStepSizeController(control, jump_ts=jumps)
            term = diffrax.ODETerm(lambda t, y, params: model(jax.numpy, params, y, t))
            solution = diffrax.diffeqsolve(
                *(term, getattr(diffrax, method)(), ts[0], ts[-1], None, y0, params),
                saveat=diffrax.SaveAt(ts=ts),
                stepsize_controller=control,
                throw=False,
            )
            return (solution.ys**2).sum()

        both = jax.jit(jax.value_and_grad(loss))

        def solve(rtol):
            value, gradients = jax.block_until_ready(both(on_device, rtol))
            return value, *gradients

        return accurate_enough(solve, exact)

    ours = accurate_enough(lambda rtol: f(*params, rtol), exact)
    own, *theirs = race(ours, *map(by_diffrax, methods[1:]))
    report(label, own, min(theirs), "diffrax", target)


def kinetics(xp, params, y, t):
    rates = xp.exp(params[0])
    slow, fast = rates[0] * y[0] - rates[2] * y[1] * y[2], rates[1] * y[1] ** 2
    return xp.stack([-slow, slow - fast, fast])


def robertson():
    start, ts = np.array([1.0, 0, 0]), np.array([0, 1, 1e1, 1e2, 1e3, 1e4, 1e5])
    methods = "stiff", "Kvaerno5", "Kvaerno4"
    ode_race("robertson", kinetics, [np.log([0.04, 3e7, 1e4])], start, ts, methods, 10, scale=1e-4)


def compartments(xp, params, y, t):
    """A half-hour infusion twice a day, two more compartments, and saturable elimination."""
    uptake, most, half, exchange = params[0]
    flow = exchange * (y[1] - y[2])
    cleared = most * y[1] / (half + y[1])
    inflow = xp.where(t % 12 < 0.5, 100.0, 0.0)
    return xp.stack([inflow - uptake * y[0], uptake * y[0] - cleared - flow, flow])


def dosing():
    jumps = np.sort(np.concatenate([np.arange(12, 96, 12), np.arange(0.5, 96, 12)]))
    params, ts = [np.array([1.0, 8.0, 10.0, 0.3])], np.linspace(0, 95, 20)
    methods = "dopri5", "Dopri5", "Tsit5"
    ode_race("dosing", compartments, params, np.zeros(3), ts, methods, 10, jumps)


def network(xp, params, y, t):
    first, bias, second, last = params
    return xp.tanh(xp.tanh(y @ first + bias) @ second) @ last


def neural():
    rng, methods = np.random.default_rng(0), ("dopri5", "Dopri5", "Tsit5")
    shapes = (4, 64), (64,), (64, 64), (64, 4)
    params = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in shapes]
    for label, shape in (("neural", (4,)), ("neural x 32", (32, 4))):
        ode_race(label, network, params, rng.normal(size=shape), np.linspace(0, 5, 6), methods, 1.5)


def newton():
    jax, _, optimistix = peers()
    rng, n = np.random.default_rng(0), 50
    values = rng.normal(size=(n, n)) / n**0.5 / 2, rng.normal(size=n)

    def equations(xp, x, matrix, b):
        return x + 0.1 * x**3 + xp.tanh(matrix @ x) - b

    inputs = st.matrix("matrix", n, n), st.vector("b", n)
    loss = (st.root(lambda x: equations(st, x, *inputs), np.zeros(n)) ** 2).sum()
    f = st.function(inputs, [loss, *st.grad(loss, inputs)])

    def their_loss(args):
        solver = optimistix.Newton(rtol=1e-10, atol=1e-10)
        found = optimistix.root_find(
            lambda x, args: equations(jax.numpy, x, *args), solver, np.zeros(n), args
        )
        return (found.value**2).sum()

    both, on_device = jax.jit(jax.value_and_grad(their_loss)), jax.device_put(values)
    value, gradients = both(on_device)
    assert error([value, *gradients], f(*values)) < 1e-10
    times = race(lambda: f(*values), lambda: jax.block_until_ready(both(on_device)))
    report("newton", *times, "optimistix", 2)


def lyapunov():
    from scipy.linalg import solve_discrete_lyapunov

    a, q = st.matrix("a", 54, 54), st.matrix("q", 54, 54)
    f = st.function([a, q], st.linalg.solve_discrete_lyapunov(a, q))
    dense, noise = np.random.default_rng(0).normal(size=(2, 54, 54))
    for radius in (0.99, 1.5):
        values = radius * dense / abs(np.linalg.eigvals(dense)).max(), noise @ noise.T
        assert error([f(*values)], [solve_discrete_lyapunov(*values)]) < 1e-9
        times = race(lambda v=values: f(*v), lambda v=values: solve_discrete_lyapunov(*v))
        report(f"lyapunov {radius}", *times, "SciPy", 1 / 1.5)


def first_gradient(method):
    """Print the seconds and the lines that a gradient takes, from a cold cache."""
    import numba  # noqa: F401

    start, p = time.process_time(), st.vector("p", 3)
    ts = st.vector("ts", "T")
    ys = st.odeint(lambda y, t: kinetics(st, [p], y, t), np.ones(3), ts, method=method)
    f = st.function([p, ts], [(ys**2).sum(), st.grad((ys**2).sum(), p)])
    f(np.zeros(3), [0.0, 1.0])
    print(time.process_time() - start, f.source.count("\n"))


def compiling():
    for method, target in (("dopri5", 4), ("stiff", 8)):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, "--first-gradient", method]
            printed = subprocess.check_output(
                command, env=os.environ | {"SYMTENSOR_CACHE_DIR": folder}
            )
        seconds, lines = map(float, printed.split())
        verdict = "ok" if seconds <= target and (method == "stiff" or lines <= 700) else "MISSED"
        print(
            f"compiling {method}: {seconds:.1f} s, {lines:.0f} lines  target {target} s {verdict}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first-gradient"]:
        first_gradient(sys.argv[2])
    else:
        for benchmark in (robertson, dosing, neural, newton, lyapunov, compiling):
            if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                benchmark()
