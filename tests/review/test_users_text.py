"""Names and comments are users' text, and must never change what source or a page means."""

import ast
import re
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtensor as st
from tests.helpers.cuda.fixtures import emulated  # noqa: F401

TEXTS = [
    *("for", "lambda", "None", "int", "double", "template", "__global__", "threadIdx", "main"),
    *("np", "range", "len", "exp", "status", "work", "kernel", "shared", "_driver", "t", "T"),
    *("twin", "twin", "θ", "größe", "名前", "9 lives", " ", "{0} {x} %s"),
    'it\'s "quoted" \'\'\' """',
    "two\nINJECTED = 1",
    "back\rINJECTED = 1",
    "odd\x00\x0c\x85\u2028\u202e\ud800 INJECTED = 1",
    "*/ INJECTED = 1; /*",
    "trailing\\",
    "trigraph??/",
    "coding: utf-7",
    "</title></script><script>window.INJECTED = 1</script>",
    '"><img src=x onerror="window.INJECTED = 1">',
]
VALUES = [np.array([0.3, -0.2, 0.1]) + i / 50 for i in range(len(TEXTS))]


def model(texts):
    """Each text names an input, its size, a constant, a loop and a value, and is a comment."""
    inputs = [st.vector(text, text) for text in texts]
    total = st.shared(0.25, texts[-1])
    for x, text in zip(inputs, texts, strict=True):
        table = st.constant([0.5, 1.5]).named(text)

        def step(h, element, text=text, table=table):
            weight = table[(element > 0).astype("int64")]
            return st.exp(-h * weight).named(text).comment(text) + element, None

        total, _ = st.scan(step, total, x, name=text)
    return inputs, {texts[0]: total.comment(texts[0]), "slope": st.grad(total, inputs[-1])}


def expected(values):
    h = 0.25
    for element in np.concatenate(values):
        h = np.exp(-h * (1.5 if element > 0 else 0.5)) + element
    return h


@pytest.fixture(scope="module")
def function():
    return st.function(*model(TEXTS), backend="python", name="\n".join(TEXTS))


def names_in(source):
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def test_python(function):
    assert_allclose(function(*VALUES)[TEXTS[0]], expected(VALUES))
    # As bytes, in which a comment could declare an encoding.
    names = names_in(function.source.encode())
    assert "INJECTED" not in names and all(map(str.isascii, names))


def test_the_header_declares_no_encoding():
    source = st.emit([x := st.vector("encoding", "N")], st.exp(x))
    assert names_in(source.encode()) == names_in(source)


@pytest.mark.extended
def test_export(function, tmp_path):
    function.export(tmp_path / "model.py")
    module = runpy.run_path(str(tmp_path / "model.py"))
    assert "INJECTED" not in module
    assert_allclose(module["_function"](*VALUES)[TEXTS[0]], expected(VALUES))
    for i, text in enumerate(TEXTS):
        with pytest.raises(ValueError, match=re.escape(f"the input {text!r}")):
            module["_function"](*VALUES[:i], 1.0, *VALUES[i + 1 :])


def test_njit():
    texts = ["np", "{0} {x} %s", "two\nlines '"]
    inputs = [st.vector(text, "{size}") for text in texts]
    f = st.function(inputs, {"for": sum(inputs)}, backend="numpy", name="for\n").njit
    assert_allclose(f(*VALUES[:3])[0], sum(VALUES[:3]))
    with pytest.raises(ValueError, match=re.escape("'{0} {x} %s' is float64[{size}]")):
        f(VALUES[0], np.ones(2), VALUES[0])


@pytest.mark.extended
def test_html(function, tmp_path, visit):
    function.report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.evaluate("window.INJECTED") is None
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert TEXTS[-2] in page.locator("h1").inner_text() and TEXTS[-1] in page.title()
    assert "\u202e" not in page.content()
    shown = page.locator("#kernels .row code").all_text_contents()
    assert shown == function.source.replace("support.plain", "support.compiled").splitlines()


def test_cuda_comments_hide_no_code_and_hold_none():
    source = st.emit(*model(TEXTS), target="cuda", name="\n".join(TEXTS))
    assert not re.search(r"(\\|\?\?/)\s*\n", source)
    code = re.sub(r"//.*", "", source)
    assert code.isascii() and "/*" not in code and not re.search(r"\bINJECTED\b", code)


@pytest.mark.extended
@pytest.mark.cuda_host
def test_cuda_compiles_and_computes(emulated):  # noqa: F811
    f = st.function(*model(TEXTS), backend="cupy", name="\n".join(TEXTS))
    assert_allclose(f(*VALUES)[TEXTS[0]].get(), expected(VALUES))
