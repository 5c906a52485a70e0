import re
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from tests.review.models import garch, newton
from tests.review.readers_models import kalman


def written(tmp_path, inputs, outputs, **options):
    path = tmp_path / "report.html"
    st.function(inputs, outputs, backend="numpy").report(path, **options)
    return path


def test_the_page_is_one_file_without_paths_or_unrelated_lines(tmp_path):
    text = written(tmp_path, *garch()).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert not re.search(r"src=|href=\"[^#]|url\(|@import", text)
    assert str(Path(__file__).parent) not in text and "Heron" not in text


def test_sizes_are_checked(tmp_path):
    with pytest.raises(ValueError, match="no size 'N'; it has 'T'"):
        written(tmp_path, *garch(), sizes={"N": 3})
    with pytest.raises(ValueError, match="cannot be -1"):
        written(tmp_path, *garch(), sizes={"T": -1})


def test_a_model_without_a_file_or_a_loop(tmp_path):
    f = eval("st.jit(lambda x: st.exp(x))")
    f(np.ones(3))
    f.report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "the text is not available" in text and "have no loop" in text


@pytest.mark.extended
def test_lines_stand_beside_their_kernels(tmp_path, visit):
    page = visit(written(tmp_path, *garch()))
    source = page.locator("#kernels .row code").all_text_contents()
    assert source == st.emit(*garch()).splitlines()
    model, kernels = (page.locator(pane).bounding_box() for pane in ("#model", "#kernels"))
    assert model["y"] == kernels["y"] and model["x"] + model["width"] <= kernels["x"]

    page.locator("#model .row", has_text="return omega + alpha").click()
    chosen = "\n".join(page.locator("#kernels .chosen code").all_text_contents())
    assert "var = omega" in chosen and "dL/dbeta" in chosen and "log(" not in chosen
    page.locator("#kernels .row", has_text="= log(").click()
    assert "st.log(var)" in page.locator("#model .chosen").inner_text()


@pytest.mark.extended
def test_each_loop_stands_beside_its_derivative(tmp_path, visit):
    xs, a = st.vector("xs", "T"), st.scalar("a")
    decayed, _ = st.scan(lambda h, x: (st.sin(h) + x, None), a, xs, name="decay")
    counted, _ = st.scan(lambda h, x: (st.cos(h) * x, None), a, xs, name="drift", reverse=True)
    page = visit(written(tmp_path, [a, xs], [st.grad(decayed, a), counted]))
    pairs = {pair.locator("strong").inner_text(): pair for pair in page.locator(".pair").all()}
    assert sorted(pairs) == ["decay", "drift"]
    forward, backward = (pairs["decay"].locator(side) for side in (".forward", ".backward"))
    assert "# decay: forward" in forward.inner_text() and "sin(" in forward.inner_text()
    assert "# ddecay: backward" in backward.inner_text()
    assert forward.bounding_box()["y"] == backward.bounding_box()["y"]
    assert "no backward loop" in pairs["drift"].locator(".backward").inner_text()

    page = visit(written(tmp_path, *newton()))
    assert "while True" in page.locator(".pair .forward").first.inner_text()
    assert "backward over" in page.locator(".pair .backward").first.inner_text()
    assert "depends on data" in page.locator("#memory").inner_text()


@pytest.mark.extended
def test_memory_follows_the_sizes(tmp_path, visit):
    x = st.vector("x", "T")
    _, levels = st.scan(lambda level, x: (st.sin(level) + x, level), 0.0, x[::3], name="walk")
    outputs = st.grad((levels**2).sum(), x)

    def figures(page):
        return page.locator("#memory .bytes, #workspace").all_text_contents()

    page = visit(written(tmp_path, [x], outputs, sizes={"T": 3001}))
    expected = figures(page)
    assert "24,008" in expected and "8,008" in expected
    page = visit(written(tmp_path, [x], outputs))
    assert figures(page) != expected
    page.get_by_label("T").fill("3001")
    assert figures(page) == expected


@pytest.mark.extended
def test_each_line_stands_above_its_two_groups(tmp_path, visit):
    page = visit(written(tmp_path, *kalman()))
    line = page.locator(".line", has=page.locator(".statement", has_text="error = y - H @ guess"))
    forward, backward = (line.locator(side) for side in (".forward", ".backward"))
    assert "store(error_history" in forward.inner_text() and "d_guess" not in forward.inner_text()
    assert "d_guess -= H.T @ d_error" in backward.inner_text()
    assert "d_F" not in backward.inner_text()
    left, right = forward.bounding_box(), backward.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    line.locator(".statement .row").click()
    assert "error = y - H @ guess" in page.locator("#model .chosen").inner_text()
