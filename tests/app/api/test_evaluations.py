"""The routes for trainers, ours and KernelGYM's."""

import secrets

import httpx
import pytest

import kernelgate
from kernelgate.model.report import Finding
from kernelgate.model.work import Part, Work
from tests.support.answers import NO_KERNEL, PROBLEM, answer
from tests.support.servers import TOKEN

pytestmark = pytest.mark.xdist_group("desk")


def fresh_kernel():
    return f"x = {secrets.token_hex(8)!r}"


def test_a_sample_is_judged_once_unless_the_service_failed(desk):
    sample = {"reference": PROBLEM, "kernel": fresh_kernel()}

    def send():
        return desk.http.post("/api/v1/evaluate?wait=0", json=sample)

    first = send()
    assert (first.status_code, first.json()["reward"], send().json()["id"]) == (202, None, first.json()["id"])
    desk.finish(desk.claim(), "error", at_fault="service", reason="it broke", reason_code="service_fault")
    assert desk.http.get(f"/api/v1/evaluate/{first.json()['id']}").json()["drop"]
    second = send().json()["id"]
    desk.finish(desk.claim(), speedup=(2.5, 2, 3))
    assert second != first.json()["id"] and desk.claim() is None
    assert (send().status_code, send().json()["id"], send().json()["reward"]) == (200, second, 2)
    assert second not in [each.id for each in desk.admin.submissions(is_evaluation=False)]
    assert desk.http.get(f"/api/v1/evaluate/{second}", headers=desk.user("other").headers).status_code == 404


@pytest.mark.parametrize(
    ("change", "status"), [({"kernel": " "}, 200), ({"reference": ""}, 422), ({"requires": []}, 422)]
)
def test_an_empty_kernel_fails_and_a_bad_request_is_refused(desk, change, status):
    response = desk.http.post("/api/v1/evaluate?wait=0", json={"reference": PROBLEM, "kernel": "x = 1"} | change)
    assert response.status_code == status and (status != 200 or response.json()["reward"] == 0)


@pytest.fixture
def gym(desk):
    with httpx.Client(base_url=desk.url.replace("//", f"//trainer:{TOKEN}@") + "/kernelgym") as client:
        yield client


PARTS = [
    Part(name="k", language="triton", role="computes", calls=1, share=0.5, time_ms=3),
    Part(name="mm", language="pytorch", role="computes", calls=1, share=0.5, time_ms=1),
]


def failing(kind):
    return {"verdict": "failed", "findings": [Finding(kind=kind, message="the cause")]}


@pytest.mark.parametrize(
    ("report", "due"),
    [
        ({"speedup": (2, 1.9, 2.1), "work": Work(parts=PARTS, own_kernel=True)}, ("completed", True, False, 2, None)),
        ({"speedup": (1.03, 0.98, 1.1)}, ("completed", True, False, 1, None)),
        (failing("wrong_value"), ("completed", False, False, 0, "CORRECTNESS_ERROR")),
        (failing("no_own_kernel"), ("completed", False, True, 0, "CORRECTNESS_ERROR")),
        (failing("compile_error"), ("failed", False, False, 0, "COMPILATION_ERROR")),
    ],
)
def test_kernelgyms_trainers_get_its_fields(desk, gym, monkeypatch, report, due):
    monkeypatch.setattr("kernelgate_app.api.kernelgym._EARLY_S", 10)
    task = {"task_id": f"a/{secrets.token_hex(4)}", "reference_code": PROBLEM, "kernel_code": fresh_kernel()}
    task |= {"timeout": 10, "backend": "triton", "num_perf_trials": 100}
    assert gym.post("/evaluate", json=task).json()["status"] == "pending"
    desk.finish(desk.claim(), **report)
    result = gym.get(f"/results/{task['task_id']}").json()
    assert tuple(result[name] for name in ("status", "correctness", "decoy_kernel", "speedup", "error_code")) == due
    assert result["correctness"] or "the cause" in gym.get(f"/status/{task['task_id']}").json()["error_message"]
    assert gym.post("/evaluate", json=task | {"kernel_code": fresh_kernel()}).json() == result
    times = [value for name, value in result["metadata"].items() if name.endswith("_us")]
    assert times == ([3000, 4000] if "work" in report else [0, 0])


def test_kernelgym_needs_a_token_for_all_but_its_health(desk, gym):
    assert httpx.get(f"{desk.url}/kernelgym/health").json() == {"status": "healthy"}
    for headers in ({}, {"Authorization": "Basic !"}, {"Authorization": "Bearer wrong"}):
        assert httpx.post(f"{desk.url}/kernelgym/evaluate", json={}, headers=headers).status_code == 401
    assert (gym.post("/evaluate", json={}).status_code, desk.http.get("/kernelgym/status/none").status_code) == (
        400,
        404,
    )


@pytest.mark.slow
def test_a_real_worker_gives_rewards_and_takes_any_entry_point(service):
    rewards = [
        kernelgate.reward([answer(NO_KERNEL), "none"], PROBLEM, url=service.client.url, token=TOKEN, require=require)
        for require in ([], ["own_kernel"])
    ]
    assert rewards == [[1, 0], [0, 0]]
    task = {"task_id": "t", "entry_point": "Net", "reference_code": PROBLEM.replace("Model", "Net")}
    task["kernel_code"] = NO_KERNEL.replace("Model", "Net")
    result = service.http.post(f"{service.client.url}/kernelgym/evaluate", json=task).json()
    assert result["decoy_kernel"], result
