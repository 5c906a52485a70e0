import os
import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium. With SYMTENSOR_REQUIRE_BROWSER set, its absence is a failure."""
    give_up = pytest.fail if os.environ.get("SYMTENSOR_REQUIRE_BROWSER") else pytest.skip
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        give_up("needs a browser: apt-get install chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("needs Playwright: pip install playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards checks that it loaded nothing else and logged nothing."""
    page, noise = browser.new_page(viewport={"width": 1300, "height": 800}), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: request.is_navigation_request() or noise.append(request.url))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert noise == []
