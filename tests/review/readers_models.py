"""Models whose emitted source a reader should be able to check line by line."""

import numpy as np

import symtensor as st


def kalman():
    F, H = st.matrix("F", 3, 3), st.matrix("H", 2, 3)
    R, ys = st.matrix("R", 2, 2), st.matrix("ys", "T", 2)

    def step(state, y):
        mean, cov = state
        guess = F @ mean
        spread = F @ cov @ F.T + st.eye(3)
        error = y - H @ guess
        S = H @ spread @ H.T + R
        gain = st.linalg.solve(S, H @ spread).T
        mean = guess + gain @ error
        cov = spread - gain @ S @ gain.T
        term = st.linalg.slogdet(S)[1] + error @ st.linalg.solve(S, error)
        return (mean, cov), term

    _, terms = st.scan(step, (st.zeros(3), st.eye(3)), ys, name="kalman")
    nll = 0.5 * terms.sum()
    return [F, H, R, ys], [nll, *st.grad(nll, [F, H, R])]


def hmm():
    trans, means, ys = st.matrix("trans", 4, 4), st.vector("means", 4), st.vector("ys", "T")

    def step(belief, y):
        prior = belief @ trans
        density = st.exp(-0.5 * (y - means) ** 2)
        joint = prior * density
        evidence = joint.sum()
        return joint / evidence, st.log(evidence)

    _, terms = st.scan(step, st.ones(4) / 4, ys, name="hmm")
    nll = -terms.sum()
    return [trans, means, ys], [nll, *st.grad(nll, [trans, means])]


def lstm(n=4, batch=(), only_last=False):
    W, U, b = st.matrix("W", 3, 4 * n), st.matrix("U", n, 4 * n), st.vector("b", 4 * n)
    xs, zeros = st.tensor("xs", ("T", *batch, 3)), st.zeros((*batch, n))

    def step(state, x):
        h, c = state
        z = x @ W + h @ U + b
        i = st.sigmoid(z[..., :n])
        f = st.sigmoid(z[..., n : 2 * n])
        g = st.tanh(z[..., 2 * n : 3 * n])
        o = st.sigmoid(z[..., 3 * n :])
        c = f * c + i * g
        h = o * st.tanh(c)
        return (h, c), h

    (last, _), hs = st.scan(step, (zeros, zeros), xs, name="lstm")
    loss = ((last if only_last else hs) ** 2).sum()
    return [W, U, b, xs], [loss, *st.grad(loss, [W, U, b])]


def echo(gains, signal, target):
    line = np.zeros(100)
    smooth, error = 0.0, 0.0
    for t, x in enumerate(signal):
        old = line[t % 100]
        smooth = gains[0] * old + (1 - gains[0]) * smooth
        line[t % 100] = np.tanh(x + gains[1] * smooth)
        error += (old - target[t]) ** 2
    return error


def threshold_garch(theta, returns):
    var = np.empty(len(returns))
    var[0] = np.mean(returns**2)
    for t in range(1, len(returns)):
        shock = returns[t - 1] ** 2
        var[t] = theta[0] + theta[1] * shock + theta[3] * var[t - 1]
        if returns[t - 1] < 0:
            var[t] += theta[2] * shock
    return 0.5 * np.sum(np.log(var) + returns**2 / var)
