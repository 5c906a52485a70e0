"""Small models. Emitted source cites their lines, so moving one changes the snapshots."""

import symtensor as st


def garch():
    theta = st.vector("theta", 3)
    returns = st.vector("returns", "T")
    omega, alpha, beta = theta

    def step(var, r):
        term = st.log(var) + r**2 / var
        return omega + alpha * r**2 + beta * var, term

    _, terms = st.scan(step, st.mean(returns**2), returns, name="garch")
    nll = 0.5 * terms.sum()
    return [theta, returns], [nll, st.grad(nll, theta)]


def rnn():
    w = st.matrix("w", 16, 16, "float32")
    xs = st.matrix("xs", "T", 16, "float32")

    def step(h, x):
        h = st.tanh(x + h @ w)
        return h, h

    _, hs = st.scan(step, st.zeros(16, "float32"), xs, name="rnn")
    loss = (hs**2).sum()
    return [w, xs], [loss, st.grad(loss, w)]


def newton():
    a = st.scalar("a")

    def is_rough(x):
        return abs(x * x - a) > 1e-12

    def improve(x):
        return (0.5 * (x + a / x)).comment("Heron's step")

    root = st.while_loop(is_rough, improve, a, max_steps=100)
    return [a], [root, st.grad(root, a)]


MODELS = {"garch": garch, "rnn": rnn, "newton": newton}
