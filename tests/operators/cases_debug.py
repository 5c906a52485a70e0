from tests.helpers import normal
from tests.operators.harness import Case

CASES = [
    Case("x.named(name)", lambda x: (x * x).named("h"), lambda x: x * x, [normal(0, 2, 3)]),
    Case("x.named(name)", lambda x: x.named("loss"), lambda x: x, [normal(0)], "scalar"),
]
