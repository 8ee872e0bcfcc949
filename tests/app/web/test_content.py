"""What the pages say."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from kernelgate.formats import archives
from kernelgate.model.report import Report
from kernelgate_app.store.models import Submission
from tests.app.web import samples


def words(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def test_an_empty_install_shows_how_to_begin(site, monkeypatch):
    monkeypatch.setattr("kernelgate_app.store.references.latest_versions", lambda session: [])
    assert "kernelgate register softmax reference.py" in site.client("admin").get("/").text


def test_a_leaderboard_shows_ties_records_and_one_hardware_at_a_time(site):
    site.register("board")
    for user, speedup in (("slow", 1.5), ("close", 3.0), ("fast", 3.05)):
        site.add(samples.passed(speedup), user, "board", f"{user}.py")
    site.add(samples.passed(40, hardware="gpu-b"), "fast", "board", "elsewhere.py")
    client = site.client("stranger")
    page = client.get("/references/board")
    assert re.findall(r"(\S+) (\w+\.py) \w+, just now", words(page)) == [
        ("1=", "fast.py"),
        ("1=", "close.py"),
        ("3", "slow.py"),
    ]
    assert "The record over time, now 3.05" in page.text and "memory-bound" in page.text
    assert "elsewhere.py" not in page.text
    assert "elsewhere.py" in client.get("/references/board?hardware=gpu-b").text
    assert re.search(r"board @1 .*3\.05.* 40\.00", words(client.get("/?q=boa")))


def test_the_badge_follows_the_record_and_a_disqualification(site, public):
    def badge():
        return ElementTree.fromstring(site.client().get("/references/badged/badge.svg").text)[0].text

    site.register("badged")
    assert badge() == "badged@1: no record"
    _, best = (site.add(samples.passed(speedup), reference="badged", code=b"x = %d" % speedup) for speedup in (2, 5))
    assert badge() == "badged@1: 5.00\N{MULTIPLICATION SIGN} on cpu-a"
    host = site.client("maintainer")
    assert "needs a reason" in host.post(f"/submissions/{best}/disqualify", data={"csrf": host.csrf}).text
    host.post(f"/submissions/{best}/disqualify", data={"csrf": host.csrf, "reason": "caches results"})
    assert "2.00" in badge()
    assert ["caches results" in site.client(user).get(f"/submissions/{best}").text for user in ("owner", None)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("verdict", ["passed", "failed", "inconclusive", "error"])
def test_a_report_that_lacks_every_optional_part_renders(site, verdict):
    id = site.add(Report(verdict=verdict, reference="double@1", submission="kernel.py", seed=0))
    assert f"{verdict} kernel.py" in words(site.client("owner").get(f"/submissions/{id}"))


def test_timings_stored_without_rooflines_render(site):
    site.register("old")
    report = samples.passed(4)
    report.timings[0].roofline = None
    id, client = site.add(report, reference="old"), site.client("owner")
    assert "Submission 0.25 ms" in words(client.get(f"/submissions/{id}"))
    assert "Roofline" not in (page := client.get("/references/old").text) and "Record over time" in page


def test_separate_runs_are_never_shown_as_a_head_to_head(site):
    def compared(*ids):
        return words(client.get("/compare", params={"id": ids}))

    client, other_code = site.client("owner"), b"kernel = lambda x: x * 2\n"
    first, second = site.add(samples.passed(2)), site.add(samples.passed(3), code=other_code)
    assert "not against the other" in compared(first, second) and "Head to head" not in compared(first, second)
    assert "were taken on different hardware" in compared(first, site.add(samples.passed(hardware="gpu-b")))
    site.register("another")
    assert "different references or versions" in compared(first, site.add(samples.passed(), reference="another"))

    report = samples.passed(3, rival={"name": "kernel.py", "verdict": "passed", "speedup": samples.interval(1.4)})
    duel = site.add(report, code=other_code, rival=samples.KERNEL)
    assert "Head to head" in compared(first, duel) and "newer kernel.py is faster, at 1.40" in compared(first, duel)
    assert "Head to head" in compared(first, second) and "Head to head" not in compared(second, duel)


def test_a_head_to_head_queues_the_same_files_privately(site):
    old, new = site.add(samples.passed()), site.add(samples.passed(), code=b"kernel = lambda x: x * 2\n")
    host = site.client("maintainer")
    host.post("/compare", data={"csrf": host.csrf, "id": new, "against": old})
    with site.database() as session:
        duel = session.query(Submission).order_by(Submission.created_at.desc()).first()
        mine, rival = (session.get(Submission, id) for id in (new, old))
        assert (duel.digest, duel.rival_digest, duel.private) == (mine.digest, rival.digest, True)


def test_a_form_sent_after_signing_out_or_over_a_limit_comes_back_filled_in(site, monkeypatch):
    form, client = {"reference": "double", "code": "my_code = 1"}, site.client("stranger")
    signed_out = site.client().post("/submit", data=form)
    assert (signed_out.status_code, "my_code = 1</textarea>" in signed_out.text) == (401, True)
    monkeypatch.setattr(site.settings, "max_queued", 1)
    _, refused = (client.post("/submit", data=form | {"csrf": client.csrf}) for _ in range(2))
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    assert "my_code = 1</textarea>" in refused.text and "KERNELGATE_MAX_QUEUED" in refused.text


@pytest.mark.parametrize(
    ("data", "file", "message"),
    [
        ({"name": "a b", "code": "x = 1"}, None, "a name is 1 to 64"),
        ({"name": "a"}, None, "choose a file or paste code"),
        ({"name": "a", "code": "x = 1"}, b"y = 2", "not both"),
        ({"name": "a"}, b"\0\1", "is a binary file"),
        ({"name": "a"}, archives.pack({"a.py": b"1", "b.py": b"2"}), "has no reference.py"),
    ],
    ids=["name", "nothing", "both", "binary", "archive"],
)
def test_a_bad_reference_is_refused_beside_its_field(site, data, file, message):
    host = site.client("maintainer")
    response = host.post("/register", data=data | {"csrf": host.csrf}, files=file and {"file": ("upload.py", file)})
    assert response.status_code == 422
    assert message in re.search(r'<p class="mistake" role="alert">(.*?)</p>', response.text)[1]


def test_pasted_code_may_be_as_large_as_a_file(site):
    client = site.client("owner")
    form = {"csrf": client.csrf, "reference": "double", "code": "#" * 1_500_000}
    assert client.post("/submit", data=form, files={"file": ("", b"")}).status_code == 303


@pytest.mark.parametrize(
    "path",
    [
        *("/nowhere", "/references/%00", "/references/double@9", "/references/double?hardware=%3C", "/compare?id=1"),
        *("/submissions/%ff", "/submissions?state=x", "/submissions?user=%00", "/submissions?cursor=x"),
    ],
)
def test_a_bad_address_gets_a_page_that_keeps_the_navigation(site, path):
    response = site.client("owner").get(path)
    assert response.status_code in (404, 422) and "Sign out" in response.text


def test_the_api_page_names_every_route_and_loads_nothing_from_elsewhere(site):
    page = site.client().get("/docs").text
    assert all(f"<code>{path}</code>" in page for path in site.app.openapi()["paths"])
    assert all(f'id="{target}"' in page for target in re.findall(r'href="#([^"]+)"', page))
    assert "<code>name@version</code>" in page
    assert not re.search(r'(src|href)="(https?:)?//', page)


def test_the_standalone_report_needs_no_server_parts():
    check = "import sys, kernelgate_app.web.standalone; print({'fastapi', 'sqlalchemy', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "set()\n"


def test_a_report_links_to_its_owners_previous_submission(site):
    site.register("again")
    first, _, second = (site.add(samples.passed(), user, "again") for user in ("owner", "stranger", "owner"))
    client = site.client("owner")
    assert f"/compare?id={first}&amp;id={second}" in client.get(f"/submissions/{second}").text
    assert "/compare" not in client.get(f"/submissions/{first}").text


def test_a_large_form_is_not_read_for_someone_who_has_not_signed_in(site):
    response = site.client().post("/submit", data={"code": "#" * 1_500_000})
    assert (response.status_code, len(response.text) < 10_000) == (401, True)


def test_the_roofline_tells_files_of_one_name_apart_by_their_users(site):
    site.register("namesakes")
    for user, speedup in (("owner", 2), ("stranger", 3)):
        site.add(samples.passed(speedup), user=user, reference="namesakes")
    text = site.client("owner").get("/references/namesakes").text
    assert "owner: kernel.py" in text and "stranger: kernel.py" in text
