"""The pages that answer a question or change something, as a browser uses them."""

import re

import pytest
from playwright.sync_api import expect

from kernelgate.model.report import Screening
from kernelgate_app.store import references
from tests.app.web import samples
from tests.app.web.samples import KERNEL
from tests.support.desk import report


def once(html):
    return re.search(r'name="once" value="(\w+)"', html)[1]


@pytest.mark.slow
def test_the_comparison_says_which_is_faster_and_keeps_it(site, page):
    old, new = (site.add(samples.passed(1.6), code=KERNEL + line) for line in (b"# old", b"# new"))
    site.sign_in(page, "owner")
    page.goto(f"{site.url}/compare?id={old}&id={new}")
    page.get_by_role("button", name="Time them head to head").click()
    duel = page.get_by_role("link", name="being timed head to head").get_attribute("href").rpartition("/")[2]
    rival = {"name": "kernel.py", "verdict": "passed", "speedup": {"value": 0.5, "low": 0.4, "high": 0.625}}
    site.finish(duel, report(speedup=(1.6, 1.5, 1.7), rival=rival))
    expect(page.locator("#duel")).to_contain_text(
        re.compile(r"The older kernel.py is faster, at 2.00. the speed of the newer")
    )
    owner = site.client("owner")
    assert "Its rival kernel.py is faster" in owner.get(f"/submissions/{duel}").text
    assert f"/compare?id={new}" in owner.get(f"/submissions/{site.add(report())}").text


def test_a_form_that_is_sent_twice_acts_once(site):
    owner = site.client("owner")
    form = {"csrf": owner.csrf, "once": once(owner.get("/submit").text), "reference": "double", "code": "x = 1"}
    sent = [form, form, form | {"code": "x = 2"}]
    first, again, edited = (owner.post("/submit", data=each).headers["location"] for each in sent)
    assert first == again != edited
    form = {"csrf": owner.csrf, "once": once(owner.get("/tokens").text), "label": "laptop"}
    assert [owner.post("/tokens", data=form).status_code for _ in range(2)] == [201, 409]


def test_an_admins_token_is_made_only_on_purpose(site):
    admin = site.client("admin")
    refused = admin.post("/tokens", data={"csrf": admin.csrf, "label": "for a friend"})
    assert refused.status_code == 422 and "for a friend</td>" not in admin.get("/tokens").text
    assert "with the role admin" in admin.post("/tokens", data={"csrf": admin.csrf, "role": "admin"}).text


@pytest.mark.slow
def test_a_host_manages_people_and_versions(site, page):
    token = site.new_token("guest").token
    site.register("hosted")
    site.add(report(), reference="hosted")
    site.register("hosted", b"x = 2")
    site.sign_in(page, "admin")
    page.goto(f"{site.url}/tokens")
    page.get_by_label("Role of guest", exact=True).select_option("maintainer")
    page.get_by_label("Save the role of guest").click()
    assert "with the role maintainer" in site.client(token=token).get("/tokens").text
    page.get_by_label("Remove guest").click()
    page.get_by_role("button", name="Yes, remove").click()
    expect(page.locator("#people tr", has_text="guest")).to_contain_text("no access")

    page.goto(f"{site.url}/references/hosted")
    page.get_by_role("button", name="Queue them").click()
    expect(page.get_by_text("1 submission queued to be judged again")).to_be_visible()
    page.get_by_label("Withdraw this version").click()
    page.get_by_role("button", name="Yes, withdraw").click()
    expect(page.get_by_text("Submissions to hosted go to hosted@1")).to_be_visible()


def test_the_domain_comes_from_the_screening(site):
    site.register("computed", b"DOMAIN = {'n': range(1, 3)}\nDOMAIN['n'] = range(1, 500)")
    with site.database.begin() as session:
        screening = Screening(usable=True, domain={"n": "1 to 499"}, benchmarks=["n=4096"])
        references.resolve(session, "computed").screening = screening.model_dump()
    shown = site.client("owner").get("/references/computed").text
    assert "1 to 499" in shown and "n=4096" in shown


def test_a_report_is_replayed_by_its_id_and_leads_with_a_ruling(site):
    id, host = site.add(report(replay="kernelgate verify a b"), code=KERNEL + b"# ruled"), site.client("maintainer")
    assert f"kernelgate replay {id}" in host.get(f"/submissions/{id}").text
    host.post(f"/submissions/{id}/disqualify", data={"csrf": host.csrf, "reason": "it caches"})
    assert '<span class="word">disqualified</span>' in host.get(f"/submissions/{id}").text
    assert id in host.get("/submissions", params={"state": "disqualified", "reference": "DOUBLE", "user": "OWNER"}).text
    assert host.post(f"/submissions/{id}/cancel", data={"csrf": host.csrf}).status_code == 303


def test_a_file_chosen_again_replaces_the_text_that_was_kept(site, page):
    site.sign_in(page, "owner")
    page.goto(f"{site.url}/submit?reference=absent")
    for reference in ("absent", "double"):
        page.get_by_label("Reference").fill(reference)
        page.get_by_label("File", exact=True).set_input_files(
            {"name": "k.py", "mimeType": "text/plain", "buffer": KERNEL}
        )
        page.get_by_role("button", name="Check this kernel").click()
    expect(page).to_have_url(re.compile("/submissions/"))
