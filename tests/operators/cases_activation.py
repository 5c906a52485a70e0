"""Activations, against PyTorch."""

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.harness import Case

X = 3 * normal(1, 3, 4, 2)
#: Every kink, and points on both sides of each. No second derivative exists at a kink.
KINKS = np.array([-7.0, -3.5, -1.0, -0.5, 0.0, 0.5, 1.0, 3.5, 6.0, 7.0])
SLOPE = np.array(0.3)


def like_torch(name, label="", values=X, **options):
    ours, theirs = getattr(st.nn, name), getattr(F, name)
    return Case(
        f"st.nn.{name}",
        lambda x: ours(x, **options),
        lambda x: theirs(x, **options),
        [values],
        label,
        order=1 if values is KINKS else 2,
    )


PLAIN = "relu relu6 leaky_relu elu selu gelu silu mish hardtanh logsigmoid softsign tanhshrink"

CASES = [
    *(like_torch(name) for name in PLAIN.split()),
    *(
        like_torch(name, "kinks", KINKS)
        for name in ["relu", "relu6", "leaky_relu", "elu", "hardtanh"]
    ),
    like_torch("leaky_relu", "slope", negative_slope=0.2),
    like_torch("elu", "alpha", KINKS, alpha=0.7),
    like_torch("gelu", "tanh", approximate="tanh"),
    like_torch("hardtanh", "range", min_val=-0.3, max_val=2.0),
    Case("st.sigmoid", st.sigmoid, torch.sigmoid, [X]),
    Case("st.softplus", st.softplus, F.softplus, [X]),
    Case("st.softplus", lambda x: st.softplus(x, 0.4), lambda x: F.softplus(x, 0.4), [X], "beta"),
    Case("st.softmax", st.softmax, lambda x: F.softmax(x, -1), [X]),
    Case("st.softmax", lambda x: st.softmax(x, 1), lambda x: F.softmax(x, 1), [X], "axis"),
    Case("st.log_softmax", st.log_softmax, lambda x: F.log_softmax(x, -1), [X]),
    Case(
        "st.log_softmax", lambda x: st.log_softmax(x, 0), lambda x: F.log_softmax(x, 0), [X], "axis"
    ),
    Case(
        "st.nn.leaky_relu",
        st.nn.leaky_relu,
        lambda x, slope: torch.where(x > 0, x, slope * x),
        [X, SLOPE],
        "symbolic",
    ),
    Case("st.nn.prelu", st.nn.prelu, F.prelu, [X, normal(2, 4)], "channels"),
    Case("st.nn.prelu", st.nn.prelu, F.prelu, [X, normal(2, 1)], "one", named=(True, False)),
    Case("st.nn.prelu", st.nn.prelu, F.prelu, [KINKS, SLOPE], "scalar", order=1),
    Case(
        "st.nn.prelu",
        lambda x, w: st.nn.prelu(x, w, axis=-1),
        lambda x, w: F.prelu(x.mT, w).mT,
        [X, normal(2, 2)],
        "axis",
    ),
    Case("st.nn.concat_relu", st.nn.concat_relu, lambda x: F.relu(torch.cat([x, -x], 1)), [X]),
    Case("st.nn.concat_elu", st.nn.concat_elu, lambda x: F.elu(torch.cat([x, -x], 1)), [X]),
    Case(
        "st.nn.concat_elu",
        lambda x: st.nn.concat_elu(x, 0.5, -1),
        lambda x: F.elu(torch.cat([x, -x], -1), 0.5),
        [X],
        "options",
    ),
    # PyTorch's slope is a float32 sixth, even for float64.
    Case("st.nn.hardsigmoid", st.nn.hardsigmoid, F.hardsigmoid, [X], tolerance=1e-7),
    Case(
        "st.nn.hardsigmoid",
        lambda x: st.nn.hardsigmoid(x, 0.5),
        lambda x: torch.clamp(0.5 * x + 0.5, 0, 1),
        [X],
        "slope",
    ),
]
