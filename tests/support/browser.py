"""Chromium from the PATH. A test fails if its page logs an error or opens a dialog."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

_REFUSAL = "Failed to load resource: the server responded with a status of 4"


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-sync"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Chromium logs a page that is itself a refusal, such as a form with a mistake. That alone is let through."""
    errors, pages = [], set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("request", lambda request: request.is_navigation_request() and pages.add(request.url))
        page.on("console", lambda message: errors.append((message.text, message.location["url"])))
        page.on("pageerror", lambda error: errors.append((str(error), "")))
        page.on("dialog", lambda dialog: (errors.append((f"dialog {dialog.message}", "")), dialog.dismiss()))
        yield page
    errors = [(text, url) for text, url in errors if not (text.startswith(_REFUSAL) and url in pages)]
    assert not errors, errors
