"""What only a browser shows: that text stays text, forms keep their content, and pages fit and stay current."""

import pytest
from playwright.sync_api import expect

from kernelgate.formats.source import Source
from kernelgate_app.web import standalone
from tests.app.web import samples
from tests.app.web.samples import MARKUP

pytestmark = pytest.mark.slow
CLOSERS = "</textarea></title></code></pre></svg></script></style>"
HOSTILE = f"# {CLOSERS}{MARKUP}\nx = '''{MARKUP}\n{'w' * 300}'''\n".encode()


def assert_only_text(page):
    assert page.locator("img:not(.badge), [onerror], [style]").count() == 0, page.url
    assert page.locator("script").count() == 1, page.url
    assert MARKUP in page.locator("body").text_content(), page.url
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url


def test_hostile_text_stays_text_and_every_page_fits_a_phone(site, page):
    words, name = CLOSERS + MARKUP + "w" * 200, MARKUP + "w" * 100 + ".py"
    site.register("h" * 64, samples.REFERENCE + HOSTILE + f"DOMAIN = {{{MARKUP!r}: [{MARKUP!r}]}}".encode())
    upload = {"reference": "h" * 64, "name": name, "user": "u" * 64}
    good = site.add(samples.passed(words=words, point=MARKUP), code=HOSTILE, **upload)
    bad = site.add(samples.failed(words, file=name, tensor=MARKUP), **upload)
    waiting, ruled = site.add(**upload), site.add(samples.passed(), code=b"# only this file is ruled out")
    admin = site.client("admin")
    admin.post("/tokens", data={"csrf": admin.csrf, "label": MARKUP, "user": "another"})
    admin.post(f"/submissions/{ruled}/disqualify", data={"csrf": admin.csrf, "reason": words})

    page.set_viewport_size({"width": 360, "height": 700})
    site.sign_in(page, "admin")
    reports = [f"/submissions/{id}" for id in (good, bad, waiting, ruled)]
    others = [f"/references/{'h' * 64}", f"/compare?id={good}&id={bad}", "/", "/submissions", "/tokens"]
    run = site.add_run(samples.passed(), label=MARKUP, suite="s" * 64, problem=MARKUP + "w" * 100)
    for path in [*reports, *others, f"/suites/{'s' * 64}", f"/runs/{run}"]:
        assert page.goto(site.url + path).status == 200
        assert_only_text(page)


def test_a_standalone_report_is_styled_and_loads_nothing(page, tmp_path):
    judged = [(samples.failed(MARKUP), Source("a", {"kernel.py": HOSTILE})), (samples.passed(words=CLOSERS), None)]
    path, requests = tmp_path / "report.html", []
    path.write_text(standalone.render(Source("b", {"reference.py": samples.REFERENCE}), judged), encoding="utf-8")
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(path.as_uri())
    assert_only_text(page)
    assert requests == [path.as_uri()]
    expect(page.locator(".sides .marked")).to_contain_text(["return x * 2", "x = "])
    expect(page.locator("#r1-L-2 + .remark")).to_have_text(f"out_of_bounds: {MARKUP}")
    chart = page.locator("[data-cells]")
    chart.hover(position={"x": chart.bounding_box()["width"] - 5, "y": 5})
    expect(page.locator(".readout")).to_have_text("Row 0, column 3: 50 times the allowance")
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_page_follows_a_submission_to_its_verdict_and_keeps_the_focus(site, page):
    id = site.add()
    site.sign_in(page, "owner")
    page.goto(f"{site.url}/submissions/{id}")
    expect(page.get_by_text("no worker is alive")).to_be_visible()
    page.get_by_role("link", name="double@1").focus()
    site.change(id, status="running", progress={"stage": "checking", "done": 3, "total": 9})
    expect(page.locator(".sentence")).to_have_text("Checking: 3 of 9")
    site.finish(id, samples.passed())
    expect(page).to_have_title("passed kernel.py · kernelgate")
    expect(page.get_by_role("link", name="double@1")).to_be_focused()
    assert page.locator("main").get_attribute("data-refresh") is None


def test_two_ticks_lead_to_a_comparison(site, page):
    site.add(samples.passed(), name="one.py")
    site.add(samples.passed(), name="two.py", code=samples.KERNEL.replace(b"x + x", b"2 * x"))
    site.sign_in(page, "owner")
    page.goto(f"{site.url}/submissions")
    page.get_by_label("Compare one.py").check()
    expect(page.get_by_role("button", name="Compare")).to_be_disabled()
    page.get_by_label("Compare two.py").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".removed code")).to_contain_text("x + x")
    expect(page.locator(".added code")).to_contain_text("2 * x")


@pytest.mark.parametrize("how", ["pasted", "chosen"])
def test_a_refused_form_keeps_everything_without_any_script(site, browser, how):
    code = "\n" + HOSTILE.decode()
    with browser.new_context(java_script_enabled=False) as context:
        site.sign_in(page := context.new_page(), "owner")
        page.goto(f"{site.url}/submit?reference=duoble")
        if how == "pasted":
            page.get_by_label("Or paste the code").fill(code)
            page.get_by_label("Name of pasted code").fill("mine.py")
        else:
            page.get_by_label("File").set_input_files({"name": "mine.py", "mimeType": "", "buffer": code.encode()})
        page.get_by_label("Entry point").fill(MARKUP)
        page.get_by_label("Time it").uncheck()
        page.get_by_label("Entry point").press("Enter")

        expect(page.get_by_label("Reference")).to_have_accessible_description(
            "no reference is named duoble; did you mean double? A name for its latest version, or name@version."
        )
        expect(page.get_by_label("Entry point")).to_have_accessible_description("must look like package.module:name")
        expect(page.get_by_label("Entry point")).to_have_value(MARKUP)
        expect(page.get_by_label("Or paste the code")).to_have_value(code)
        expect(page.get_by_label("Time it")).not_to_be_checked()
        page.get_by_label("Reference").fill("double")
        page.get_by_label("Entry point").fill("")
        page.get_by_label("Entry point").press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("queued mine.py")
        assert context.request.get(f"{page.url}/source").text() == code


def test_an_upload_over_the_limit_is_stopped_before_it_is_sent(site, page):
    site.sign_in(page, "owner")
    page.goto(f"{site.url}/submit?reference=double")
    page.get_by_label("File").set_input_files({"name": "big.py", "mimeType": "", "buffer": b"#" * 3 * 2**20})
    page.get_by_role("button", name="Check this kernel").click()
    assert page.get_by_label("File").evaluate("input => input.validationMessage") == "The upload is over 2 MiB."
    expect(page.get_by_label("Reference")).to_have_value("double")
