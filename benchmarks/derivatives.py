"""The memory and time that derivatives of loops take, against their targets.

    python benchmarks/derivatives.py [memory] [checkpoints] [hessians]

Memory is measured in a fresh process. "Above idle" is its peak less that just after importing
symtensor and numba, so it includes the compiler. What a call allocates includes its arguments.
Times are the best of several calls.
"""

import resource
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import workloads
from entrants import symtensor_graph

import symtensor as st

WIDTH = 256
MEGABYTE = 1e6


def best_time(f, *arguments, seconds=1.0):
    f(*arguments)
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        f(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def report(label, figure, target):
    print(f"{label:58}{figure:9.2f}  target {target:<5} {'ok' if figure <= target else 'MISSED'}")


def long_scan(checkpoint):
    """The value and gradient of a recurrence over 256 float64s, and arguments for some length."""
    weights, xs = st.vector("weights", WIDTH), st.vector("xs", "T")

    def step(h, x):
        h = st.tanh(weights * h + x)
        return h, (h * h).sum()

    loss = st.scan(step, st.zeros(WIDTH), xs, checkpoint=checkpoint)[1].sum()
    f = st.function([weights, xs], [loss, st.grad(loss, weights)])
    rng = np.random.default_rng(0)
    return f, lambda steps: (rng.uniform(0.1, 0.9, WIDTH), rng.normal(size=steps))


def large_weight():
    """The gradient for a 512x512 weight, and arguments for some length."""
    w, xs = st.matrix("w", 512, 512), st.matrix("xs", "T", 512)
    _, hs = st.scan(lambda h, x: (st.tanh(h @ w + x),) * 2, st.zeros(512), xs)
    f = st.function([w, xs], st.grad((hs * hs).sum(), w))
    rng = np.random.default_rng(0)
    return f, lambda steps: (rng.normal(size=(512, 512)) / 32, rng.normal(size=(steps, 512)))


def factors_hessian():
    """The race's `factors`, with a Hessian for the first seven rows of its transition matrix."""
    loss, (transition, *others), data = workloads.factors(np.random.default_rng(0))

    def loss_of_rows(xp, rows, rest, *arguments):
        return loss(xp, xp.concatenate([rows.reshape(7, 40), rest]), *arguments)

    *fixed, ys = transition[:7].ravel(), transition[7:], *others, *data
    inputs, (value, _) = symtensor_graph(loss_of_rows, fixed[:1], [*fixed[1:], ys], True)
    return st.function(inputs, st.hessian(value, inputs[0])), lambda steps: (*fixed, ys[:steps])


#: How to build each job whose memory is measured, and its number of steps.
JOBS = {
    "scan": (lambda: long_scan("sqrt"), 10**6),
    "weight": (large_weight, 1000),
    "hessian": (factors_hessian, 300),
}


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure_peaks(job):
    """Prints this process's peak when idle and after the full call, and what that allocates."""
    import numba  # noqa: F401

    idle = peak_bytes()
    build, steps = JOBS[job]
    f, arguments = build()
    f(*arguments(2))
    tracemalloc.start()
    f(*arguments(steps))
    allocated = tracemalloc.get_traced_memory()[1]
    print(idle, peak_bytes(), allocated)


def peaks(job):
    output = subprocess.check_output([sys.executable, __file__, "--peaks", job], text=True)
    return [int(word) / MEGABYTE for word in output.split()]


def memory():
    idle, peak, allocated = peaks("scan")
    report('1,000,000 steps, checkpoint="sqrt": MB above idle', peak - idle, 300)
    print(f"  the call allocates {allocated:.1f} MB")
    idle, peak, allocated = peaks("weight")
    report("512x512 weight, 1,000 steps: MB that the call allocates", allocated, 50)
    print(f"  the process is {peak - idle:.1f} MB above idle")
    report("Hessian for 280 parameters of factors: MB at the peak", peaks("hessian")[1], 700)


def checkpoints():
    # The plain gradient of a million steps would keep 2 GB, so it is timed on fewer.
    per_step = {}
    for checkpoint, steps in ((None, 1000), (None, 100_000), ("sqrt", 1_000_000)):
        f, arguments = long_scan(checkpoint)
        per_step[steps] = best_time(f, *arguments(steps)) / steps
        print(
            f"  checkpoint={checkpoint!r}, {steps:,} steps: {per_step[steps] * 1e9:.0f} ns a step"
        )
    report("time a step, checkpointed / plain", per_step[1_000_000] / per_step[100_000], 2)


def garch(theta, ys):
    mu, omega, alpha, beta = theta

    def step(var, error):
        return omega + alpha * error**2 + beta * var, st.log(var) + error**2 / var

    return st.scan(step, 1.0, ys - mu)[1]


def local_level(theta, ys):
    H, Q = st.exp(theta)

    def step(belief, y):
        level, P = belief
        v, F = y - level, P + H
        return (level + P * v / F, P * H / F + Q), st.log(F) + v**2 / F

    return st.scan(step, (0.0, 1.0), ys)[1]


def hidden_markov(theta, ys):
    moves, means = st.softmax(theta[:9].reshape(3, 3)), theta[9:]

    def step(law, y):
        joint = law @ moves * st.exp(-0.5 * (y - means) ** 2)
        return joint / joint.sum(), -st.log(joint.sum())

    return st.scan(step, np.full(3, 1 / 3), ys)[1]


def small_network(theta, ys):
    w, u = theta[:36].reshape(6, 6) / 6, theta[36:]

    def step(h, y):
        return st.tanh(h @ w + u * y), (h.sum() - y) ** 2

    return st.scan(step, st.zeros(6), ys)[1]


def switching(theta, ys):
    """The filter of examples/hamilton.py, over the 32 histories of two regimes."""
    moves = st.stack([theta[:2], 1 - theta[:2]])
    means = [theta[2:4].reshape(2, *[1] * (4 - k)) for k in range(5)]
    drift = means[0] - sum(theta[5 + k] * means[k + 1] for k in range(4))
    news = ys[4:] - sum(theta[5 + k] * ys[3 - k : -1 - k] for k in range(4))

    def step(law, news):
        density = st.exp(-0.5 * ((news - drift) / theta[4]) ** 2) / theta[4]
        joint = moves[:, :, None, None, None] * law * density
        total = joint.sum()
        return joint.sum(-1) / total, -st.log(total)

    return st.scan(step, np.full((2, 2, 2, 2), 1 / 16), news)[1]


def seasonal(theta, ys):
    """The 14-state Kalman filter of examples/airline.py."""
    m1, m12, sigma = theta
    shift = np.eye(14, k=1)
    R = st.zeros(14).at[np.array([0, 1, 12, 13])].set(st.stack([1.0, m1, m12, m1 * m12]))
    Q = sigma**2 * st.outer(R, R)

    def step(belief, y):
        a, P = belief
        v, F = y - a[0], P[0, 0]
        K = P[:, 0] / F
        updated = shift @ (a + K * v), shift @ (P - F * st.outer(K, K)) @ shift.T + Q
        return updated, st.log(F) + v**2 / F

    return st.scan(step, (st.zeros(14), Q + np.eye(14)), ys)[1]


#: Each model's terms as a function of parameters and data, with how many there are of both.
MODELS = [
    (local_level, 2, 5000),
    (garch, 4, 5000),
    (seasonal, 3, 500),
    (switching, 9, 500),
    (hidden_markov, 12, 5000),
    (small_network, 42, 5000),
]


def hessians():
    rng = np.random.default_rng(0)
    for model, n, steps in MODELS:
        inputs = theta, ys = st.vector("theta", n), st.vector("ys", "T")
        terms = model(theta, ys)
        loss = terms.sum()
        arguments = rng.uniform(0.1, 0.4, n), rng.normal(size=steps)
        gradient, hessian, jacobian = (
            best_time(st.function(inputs, output), *arguments, seconds=0.3)
            for output in (st.grad(loss, theta), st.hessian(loss, theta), st.jacobian(terms, theta))
        )
        label = f"{model.__name__}, n={n}, gradient {gradient * 1e6:.0f} us"
        report(f"{label}: Hessian / gradient", hessian / gradient, 2 * n)
        report(f"{label}: Jacobian / gradient", jacobian / gradient, 2 * n)


if __name__ == "__main__":
    parts = {"memory": memory, "checkpoints": checkpoints, "hessians": hessians}
    if sys.argv[1:2] == ["--peaks"]:
        measure_peaks(sys.argv[2])
    else:
        for name in sys.argv[1:] or parts:
            parts[name]()
