"""The pages of suites and runs, and those of a peer's problem."""

import pytest

from kernelgate import Client
from kernelgate.model.report import Peer
from tests.app.web import samples
from tests.support.suites import GPU_MODE, KERNELBENCH, TASK, WORKLOAD, definition, folder_of, solution


@pytest.fixture(scope="module")
def peers(site, tmp_path_factory):
    files = {"bench.py": KERNELBENCH, "mode/task.yml": TASK, "mode/reference.py": GPU_MODE, "utils.py": "x = 1"}
    files |= {"sol/definition.json": definition("twice"), "sol/workload.jsonl": WORKLOAD}
    with Client(site.url, site.tokens["admin"]) as client:
        client.register_suite("peers", folder_of(tmp_path_factory.mktemp("peers"), files), set={"batch_size": 2})


def test_a_run_shows_on_its_suites_page_and_lists_its_problems(site):
    client, id = site.client("stranger"), site.add_run(samples.passed(4.0), label="fast-model")
    assert "/suites/pair" in client.get("/suites").text
    board = client.get("/suites/pair").text
    assert f'href="/runs/{id}">fast-model' in board and "50%" in board and "2.00" in board
    run, missing = client.get(f"/runs/{id}").text, client.get(f"/runs/{id}?outcome=missing").text
    assert ("4.00" in run, "first.py" in run, "first.py" in missing, ">second<" in missing) == (True, True, False, True)


def test_a_private_run_exists_only_for_its_owner_and_admins(site, public):
    id = site.add_run(samples.passed(99), label="hidden-model", private=True)
    for user, status in [(None, 404), ("maintainer", 404), ("owner", 200), ("admin", 200)]:
        assert site.client(user).get(f"/runs/{id}").status_code == status
        assert "hidden-model" not in site.client(user).get("/suites/pair?every=true").text


def test_the_overview_shows_a_suites_problems_only_to_a_search(site, peers):
    client = site.client("owner")
    assert "/references/peers.bench" not in client.get("/").text
    assert "/references/peers.bench" in client.get("/?q=bench").text


def test_a_suite_says_how_many_problems_have_other_sizes(site, peers):
    assert "sizes or settings in 1 of 3 problems" in site.client("owner").get("/suites/peers").text


@pytest.mark.parametrize(
    ("name", "entry", "shown"),
    [("bench", "ModelNew", "batch_size=2"), ("mode", "custom_kernel", "size=7 seed=1"), ("sol", "run", "float32 [n]")],
)
def test_a_peers_problem_has_its_sizes_and_a_starter_in_its_own_format(site, peers, name, entry, shown):
    import torch

    client = site.client("owner")
    text = client.get(f"/references/peers.{name}").text
    assert f"<code>{entry}</code>" in text and shown in text and "/suites/peers@1" in text
    exec(client.get(f"/references/peers.{name}/starter.py").text, names := {})
    assert (names[entry](2) if name == "bench" else names[entry])(torch.ones(1)).item() == 2
    assert not names.keys() & {"Model", "get_inputs", "ref_kernel", "generate_input", "check_implementation"}


@pytest.mark.parametrize("how", ["pasted", "chosen"])
def test_a_solution_can_be_sent_from_the_form(site, peers, how):
    client, text = site.client("owner"), solution("twice")
    fields = {"csrf": client.csrf, "reference": "peers.sol", "code": text if how == "pasted" else ""}
    sent = client.post("/submit", data=fields, files={"file": ("mine.json", text)} if how == "chosen" else None)
    assert sent.status_code == 303
    assert client.get(sent.headers["location"] + "/source").content.startswith(b"PK")  # its source, and how to call it


def test_a_report_shows_the_peers_own_verdict_and_the_reduced_sizes(site):
    report, sizes = samples.passed(), {"dim": {"original": "4096", "used": "64"}}
    report.peer = Peer(format="KernelBench", rule="allclose", passed=False, message="<b>", reduced=True, sizes=sizes)
    id = site.add(report)
    own, other = (site.client(user).get(f"/submissions/{id}").text for user in ("owner", "stranger"))
    assert all("fails it" in text and "dim from 4096 to 64" in text for text in (own, other))
    assert ("&lt;b&gt;" in own, "&lt;b&gt;" in other) == (True, False)
