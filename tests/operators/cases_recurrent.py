"""Recurrent layers and packed sequences, against PyTorch's modules."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

STEPS, BATCH, INPUTS, UNITS = 4, 3, 2, 3
X = normal(1, STEPS, BATCH, INPUTS)
GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def layer_weights(kind, layers=1, directions=1, bias=True):
    rows, groups = GATES[kind] * UNITS, []
    for i in range(layers * directions):
        inputs = INPUTS if i < directions else directions * UNITS
        shapes = [(rows, inputs), (rows, UNITS), (rows,), (rows,)][: 4 if bias else 2]
        groups.append([0.6 * normal(10 * i + k, *shape) for k, shape in enumerate(shapes)])
    return groups


def by_torch(kind, x, state, weights, layers=1, lengths=None, **options):
    module = getattr(torch.nn, kind.upper())(
        INPUTS, UNITS, layers, bias=len(weights[0]) == 4, dtype=x.dtype, **options
    )
    flat = [w for group in weights for w in group]
    parameters = dict(zip(dict(module.named_parameters()), flat, strict=True))
    if lengths is None:
        return torch.func.functional_call(module, parameters, (x, state))
    first = module.batch_first
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False)
    y, state = torch.func.functional_call(module, parameters, (packed, state))
    return torch.nn.utils.rnn.pad_packed_sequence(y, first, total_length=STEPS)[0], state


def recurrent(kind, label="", *, layers=1, bias=True, start=True, lengths=None, **options):
    directions = 2 if options.get("bidirectional") else 1
    groups = layer_weights(kind, layers, directions, bias)
    count = (2 if kind == "lstm" else 1) * start
    states = [normal(90 + k, layers * directions, BATCH, UNITS) for k in range(count)]
    given = [] if lengths is None else [np.array(lengths)]

    def arguments(x, *rest):
        rest = iter(rest)
        lengths = next(rest) if given else None
        state = tuple(next(rest) for _ in states)
        weights = [[next(rest) for _ in group] for group in groups]
        return x, (state[0] if count == 1 else state or None), weights, lengths

    def ours(*values):
        x, state, weights, lengths = arguments(*values)
        weights = [[*group, None, None][:4] for group in weights]
        return getattr(st.nn, kind)(x, state, weights, lengths=lengths, **options)

    def oracle(*values):
        x, state, weights, lengths = arguments(*values)
        return by_torch(kind, x, state, weights, layers, lengths, **options)

    x = X.swapaxes(0, 1) if options.get("batch_first") else X
    values = [x, *given, *states, *(w for group in groups for w in group)]
    return Case(f"st.nn.{kind}", ours, oracle, values, label)


def packed(x, lengths, size, batch_first=False):
    data, batch_sizes, *_ = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first)
    data = torch.cat([data, data.new_zeros(size - len(data), INPUTS)])
    return data, torch.cat([batch_sizes, batch_sizes.new_zeros(STEPS - len(batch_sizes))])


def padded(data, batch_sizes, **options):
    sequence = torch.nn.utils.rnn.PackedSequence(data[: batch_sizes.sum()], batch_sizes)
    return torch.nn.utils.rnn.pad_packed_sequence(sequence, **options)


LENGTHS, BATCH_SIZES, DATA = np.array([3, 3, 1]), np.array([3, 2, 2]), normal(2, 8, INPUTS)
PADDING = {"padding_value": -2.0, "total_length": 5, "batch_first": True}

CASES = [
    *(recurrent(kind) for kind in GATES),
    recurrent("rnn", "relu", nonlinearity="relu", layers=2, start=False, batch_first=True),
    recurrent("rnn", "stacked", layers=2, bidirectional=True, lengths=[2, 4, 1], bias=False),
    recurrent("lstm", "lengths", bidirectional=True, lengths=[2, 3, 1], batch_first=True),
    recurrent("lstm", "stacked", layers=2, start=False, bias=False),
    recurrent("gru", "lengths", bidirectional=True, lengths=[4, 1, 3]),
    recurrent("gru", "stacked", layers=2, start=False, bias=False, batch_first=True),
    Case(
        "st.nn.pack_padded_sequence",
        st.nn.pack_padded_sequence,
        lambda x, lengths: packed(x, lengths, STEPS * BATCH),
        [X, LENGTHS],
    ),
    Case(
        "st.nn.pack_padded_sequence",
        lambda x, lengths: st.nn.pack_padded_sequence(x, lengths, size=7, batch_first=True),
        lambda x, lengths: packed(x, lengths, 7, batch_first=True),
        [X.swapaxes(0, 1), LENGTHS],
        "size",
    ),
    Case(
        "st.nn.pad_packed_sequence",
        lambda data, batch_sizes: st.nn.pad_packed_sequence(data, batch_sizes, BATCH),
        padded,
        [DATA, BATCH_SIZES],
    ),
    Case(
        "st.nn.pad_packed_sequence",
        lambda data, batch_sizes: st.nn.pad_packed_sequence(data, batch_sizes, BATCH, **PADDING),
        lambda data, batch_sizes: padded(data, batch_sizes, **PADDING),
        [DATA, BATCH_SIZES],
        "options",
    ),
]
