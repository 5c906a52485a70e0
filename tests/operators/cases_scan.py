import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

START, XS, W = normal(0, 2), normal(1, 5, 2), 0.5 * normal(2, 2, 2)


def case(label, xs=XS, sample=False, **options):
    def ours(start, xs, w):
        def step(h, x):
            new = st.tanh(h @ w + x)
            return new, (new * h, x.sum())

        return st.scan(step, start, xs, **options)

    def oracle(h, xs, w):
        steps, ys = list(enumerate(xs.unbind(options.get("axis", 0)))), {}
        for count, (t, x) in enumerate(steps[:: -1 if options.get("reverse") else 1]):
            if count and count % options.get("truncate", len(steps)) == 0:
                h = h.detach()
            new = torch.tanh(h @ w + x)
            h, ys[t] = new, (new * h, x.sum())
        return h, [torch.stack([ys[t][k] for t in range(len(steps))]) for k in (0, 1)]

    return Case("st.scan", ours, oracle, [START, xs, W], label, sample=sample)


CASES = [
    case("named", name="recurrence", sample=True),
    case("reversed on axis 1", XS.T, axis=1, reverse=True),
    case("checkpoint", checkpoint=2),
    case("checkpoint sqrt", checkpoint="sqrt"),
    case("truncate", truncate=2),
    Case(
        "st.scan",
        lambda x: st.scan(lambda c, _: (st.sin(c) * x, c), x, length=2),
        lambda x: (torch.sin(torch.sin(x) * x) * x, torch.stack([x, torch.sin(x) * x])),
        [START],
        "length",
    ),
]
