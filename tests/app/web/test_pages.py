"""The dashboard in Chromium, with a real worker. Its neighbours hold the rest."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, page  # noqa: F401
from tests.support.servers import TOKEN
from tests.support.snippets import DOUBLE

pytestmark = pytest.mark.xdist_group("service")
JUDGING_MS = 180_000
WRONG_TAIL = "def kernel(x):\n    y = x * 2\n    y[32:] += 1\n    return y\n"


@pytest.mark.slow
def test_from_signing_in_through_uploads_to_verdicts_and_the_leaderboard(service, page, tmp_path):  # noqa: F811
    assert page.goto(f"{service.url}/register").status == 401
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")

    page.get_by_label("Name").fill("pages")
    page.get_by_label("Or paste the code").fill("import torch\n" + DOUBLE)
    page.get_by_role("button", name="Register").click()
    expect(page.locator("#domain")).to_contain_text("1 to 99")
    with page.expect_download() as download:
        page.get_by_role("link", name="Starter file").click()
    download.value.save_as(tmp_path / "starter.py")

    page.get_by_role("link", name="Upload").click()
    page.get_by_label("File").set_input_files(tmp_path / "starter.py")
    page.get_by_role("button", name="Check this kernel").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("passed starter.py", timeout=JUDGING_MS)
    expect(page.locator(".sentence")).to_contain_text("bit for bit")

    page.get_by_role("link", name="Leaderboard").click()
    expect(page.locator(".board tbody tr")).to_have_count(1)
    expect(page.locator(".rank")).to_have_text("1")
    expect(page.locator(".board .level")).to_have_text(["numeric", "bitwise"])

    page.get_by_role("link", name="Upload").click()
    page.get_by_label("Or paste the code").fill(WRONG_TAIL)
    page.get_by_role("button", name="Check this kernel").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("failed kernel.py", timeout=JUDGING_MS)
    expect(page.locator(".finding")).to_contain_text("n=33, plain values, contiguous")
    expect(page.locator(".heat figcaption")).to_contain_text("32")
    expect(page.locator(".case.failed").first).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    assert page.goto(service.url).status == 401
