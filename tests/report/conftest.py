"""A real browser."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

PHONE_PX = 600
LOST_CONTENT = Path(__file__).with_name("lost_content.js").read_text()
UNREADABLE_LABELS = Path(__file__).with_name("unreadable_labels.js").read_text()


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("the page tests need chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page, whose labels and words must be legible. When the test ends, nothing may have failed or left it."""
    faults, contexts = [], []

    def open_(path, width=1100):
        allowed = {"permissions": ["clipboard-read", "clipboard-write"], "accept_downloads": True}
        contexts.append(browser.new_context(has_touch=width < PHONE_PX, **allowed))
        page = contexts[-1].new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        for event in ("pageerror", "dialog"):
            page.on(event, faults.append)
        page.goto(path.as_uri())
        if charts := page.locator(".chart").count():
            page.wait_for_selector("body[data-drawn]")
            assert page.locator(".chart:has(.trace, .hm)").count() == charts
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(UNREADABLE_LABELS) == []
        assert page.evaluate(LOST_CONTENT) == []
        assert not re.findall(r"`|\b1 [a-z]+[^s\W]s\b(?<! ms)", page.locator("main").inner_text().replace(".1 ", ""))
        return page

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


def pytest_itemcollected(item):
    """A page takes seconds to open, so every test that uses the browser is a slow one."""
    if "visit" in item.fixturenames:
        item.add_marker(pytest.mark.slow)
