"""Every case of the operator table. `--all-operators` adds slow forms; `-k conv` picks a family."""

import itertools
import re

import pytest

from tests.operators import forms, oracles
from tests.operators.harness import cases_of, families

#: The forms that each back end runs with --all-operators, and those it always runs for the sample.
EVERY = {
    "numpy": ["named", "float32", "scan", "vmap", "vmap_first", "vmap_rest"],
    "python": ["fixed", "scan", "scan_named", "vmap_named"],
    "numba": ["named", "float32_once"],
    "cupy": ["named", "float32_once"],
}
SAMPLE = {"numpy": ["scan", "vmap"], "numba": ["named"], "cupy": ["named"]}
#: How many cases share one compiled function.
TOGETHER = 12

extended = pytest.mark.extended
_verdicts = {}


def _chosen_families(keyword):
    """Those that `-k` begins its alternatives with, so that no other is even imported."""
    for _ in range(keyword.count("(")):
        keyword = re.sub(r"\([^()]*\)", "...", keyword)
    chosen = {alternative.strip().partition(" and ")[0] for alternative in keyword.split(" or ")}
    return sorted(chosen) if chosen <= set(families()) else families()


def _labelled_cases(config):
    for family in _chosen_families(config.option.keyword):
        try:
            cases = cases_of(family)
        except Exception:
            continue  # test_cases_load reports it.
        for case in cases:
            yield "-".join(filter(None, [family, case.spelling, case.label])), case


def _compiled_runs(config):
    """Every case once: one of each operator with named sizes, and the others with fixed ones.

    Fixed sizes compile several times as quickly. Runs of one form come together, so that they
    share functions.
    """
    cases = list(_labelled_cases(config))
    # test_on_cpu compiles the sample with named sizes.
    seen = {case.spelling for _, case in cases if case.sample}
    runs = {"named_once": [], "fixed_once": []}
    for label, case in cases:
        form = "fixed_once" if case.spelling in seen else "named_once"
        seen.add(case.spelling)
        marks = [] if case.sample else [extended]
        runs[form].append(pytest.param("numba", form, case, id=f"{form}-{label}", marks=marks))
    return [run for alike in runs.values() for run in alike]


def _runs(config, backends):
    for target in backends:
        for form, (label, case) in itertools.product(EVERY[target], _labelled_cases(config)):
            sampled = case.sample and form in SAMPLE.get(target, ())
            if forms.applies(case, form) and (sampled or config.option.all_operators):
                marks = [] if sampled and target == "numpy" else [extended]
                yield pytest.param(target, form, case, id=f"{target}-{form}-{label}", marks=marks)


def pytest_generate_tests(metafunc):
    config, names = metafunc.config, metafunc.fixturenames
    if "family" in names:
        metafunc.parametrize("family", _chosen_families(config.option.keyword))
    elif "form" not in names:
        cases = [
            pytest.param(case, id=label, marks=[extended] if case.oracle_in == "torch" else [])
            for label, case in _labelled_cases(config)
        ]
        metafunc.parametrize("case", cases)
    elif metafunc.function is test_compiled:
        metafunc.parametrize(("target", "form", "case"), _compiled_runs(config))
    else:
        backends = ["cupy"] if "cupy" in names else ["numpy", "python", "numba"]
        metafunc.parametrize(("target", "form", "case"), list(_runs(config, backends)))


def test_cases_load(family):
    assert cases_of(family)


def test_against_oracle(case):
    oracles.check(case)


def _check(request):
    """Runs this test's case along with those of the next tests like it, which then only report."""
    item = request.node
    if item not in _verdicts:
        items = request.session.items
        start, settings = items.index(item), _settings(item)
        alike = [other for other in items[start : start + TOGETHER] if _settings(other) == settings]
        cases = {other: other.callspec.params["case"] for other in alike}
        verdicts = forms.failures(list(cases.values()), settings["form"], settings["target"])
        _verdicts.update({other: verdicts[case] for other, case in cases.items()})
    if error := _verdicts.pop(item):
        raise error


def _settings(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters | {"case": None, "test": getattr(item, "function", None)}


def test_compiled(request, target, form, case):
    _check(request)


def test_on_cpu(request, target, form, case):
    _check(request)


def test_on_cuda(request, cupy, target, form, case):
    _check(request)
