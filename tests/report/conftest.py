"""A real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("the page tests need chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page. When the test ends, nothing may have gone wrong in it or left it."""
    faults, context = [], browser.new_context(permissions=["clipboard-read", "clipboard-write"], accept_downloads=True)

    def open_(path, width=1100):
        page = context.new_page()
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
        return page

    yield open_
    context.close()
    assert faults == []
