"""The loss of a stack of LSTM layers with diagonal weights, which predicts a text bit by bit."""

import numpy as np
from scipy.special import expit

import symtensor as st


def arguments(given):
    return [np.array(given[name]) for name in ("main_params", "extra_params", "state", "sequence")]


def objective(main, extra, state, sequence):
    layers = list(main.reshape(-1, 2, 4, extra.shape[1]))
    hidden, cell = list(state[::2]), list(state[1::2])
    tops = []
    for bits in sequence[:-1]:
        x = bits * extra[0]
        for i, (w, b) in enumerate(layers):
            forget, ingate = expit(x * w[0] + b[0]), expit(hidden[i] * w[1] + b[1])
            outgate, change = expit(x * w[2] + b[2]), np.tanh(hidden[i] * w[3] + b[3])
            cell[i] = cell[i] * forget + ingate * change
            x = hidden[i] = outgate * np.tanh(cell[i])
        tops.append(x)
    scores = np.array(tops) * extra[1] + extra[2]
    normaliser = np.log(np.exp(scores).sum(axis=1, keepdims=True) + 2)
    return -np.mean(sequence[1:] * (scores - normaliser))


def jacobian(*arguments):
    main, extra = st.grad(objective, argnums=(0, 1))(*arguments)
    return np.concatenate([main.ravel(), extra.ravel()])
