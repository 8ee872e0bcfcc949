import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import TOKEN
from tests.support.snippets import DOUBLE, RIGHT

pytestmark = pytest.mark.xdist_group("service")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-sync"])
        yield browser.new_page()
        browser.close()


def test_from_signing_in_to_a_leaderboard_and_a_counterexample(service, page, write):
    service.client.register("pages", write("reference.py", DOUBLE))
    service.judge("pages", write("right.py", RIGHT))
    service.judge("pages", write(f"{MARKUP}.py", f"print({MARKUP!r})\ndef kernel(x):\n    return x * 3"))

    assert page.goto(service.url).status == 401
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("That token is not valid")).to_be_visible()
    errors = []
    page.on("console", lambda message: errors.append(message.text))
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()

    page.get_by_role("link", name="pages", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody td").first).to_have_text("1")
    page.get_by_role("link", name="right.py").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("passed right.py")

    page.goto(service.url)
    page.get_by_role("link", name=f"{MARKUP}.py").click()
    expect(page.get_by_text("n=1, plain values, contiguous")).to_be_visible()
    expect(page.locator("details pre")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    assert errors == []


def test_pages_take_a_header_or_the_cookie_from_the_link(service, write):
    path = f"/submissions/{service.judge('double', write('right.py', RIGHT), benchmark=False).id}"
    assert "passed" in service.http.get(path).text
    with httpx.Client(base_url=service.url) as browser:
        assert browser.get(path).status_code == 401
        signed_in = browser.get("/signin", params={"token": TOKEN})
        assert (signed_in.status_code, "HttpOnly" in signed_in.headers["set-cookie"]) == (303, True)
        assert "default-src 'none'" in browser.get(path).headers["content-security-policy"]
        assert browser.get("/references/nothing", headers={"accept": "text/html"}).status_code == 404
