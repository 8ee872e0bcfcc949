"""docker-compose.yml, checked by Compose itself, and its commands run without containers."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kernelgate import Client
from tests.support.desk import code
from tests.support.faults import TINY
from tests.support.servers import KERNELGATE, TOKEN, free_port, is_listening, running, variables, wait_for
from tests.support.snippets import RIGHT, ROOT

pytestmark = pytest.mark.slow
SECRETS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two", "KERNELGATE_ADMIN_TOKEN": TOKEN}


@pytest.fixture
def compose(tmp_path):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            break
    else:
        pytest.skip("Docker Compose is not installed")

    def config(secrets):
        (tmp_path / "secrets").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
        inherited = {name: value for name, value in variables().items() if name not in SECRETS}
        arguments = ["--env-file", tmp_path / "secrets", "--profile", "gpu", "config"]
        return subprocess.run([*command, *arguments], cwd=ROOT, env=inherited, capture_output=True, text=True)

    return config


def test_no_secret_has_a_default(compose):
    for missing in SECRETS:
        done = compose({name: value for name, value in SECRETS.items() if name != missing})
        assert done.returncode != 0 and missing in done.stderr


def test_the_images_exist_in_the_dockerfile_and_run_as_a_user(compose):
    services = yaml.safe_load(compose(SECRETS).stdout)["services"]
    dockerfile = (ROOT / "Dockerfile").read_text()
    stages = {stage.split()[2]: stage for stage in re.split(r"^FROM ", dockerfile, flags=re.MULTILINE)[1:]}
    assert re.search(r"^USER [1-9]", stages["base"], re.MULTILINE)
    for service in (service for service in services.values() if "build" in service):
        stage = stages[service["build"]["target"]]
        assert stage.startswith("base ") and "USER" not in stage
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate"}
    assert [name for name, service in services.items() if "ports" in service] == ["server"]


def test_the_image_copies_all_that_the_installed_command_needs(tmp_path):
    for names in re.findall(r"^COPY (?!--)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        for name in names.split():
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", "installed", "."]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=tmp_path, check=True)
    script = "import kernelgate_app.cli.main as cli; print(cli.__file__); cli.main()"
    command = [sys.executable, "-c", script, "migrate"]
    printed = subprocess.check_output(command, cwd=tmp_path / "installed", text=True).splitlines()
    assert (Path(printed[0]).is_relative_to(tmp_path), printed[1]) == (True, "the database is up to date")


def test_the_same_commands_give_a_verdict_without_containers(compose, tmp_path, postgres_url):
    services = yaml.safe_load(compose(SECRETS).stdout)["services"]
    port, redis_port = free_port(), free_port()
    on_loopback = {
        "postgresql://kernelgate:one@postgres:5432/kernelgate": postgres_url,
        "@redis:6379": f"@127.0.0.1:{redis_port}",
        "0.0.0.0": "127.0.0.1",
        "8000": str(port),
    }

    def native(text):
        return re.sub("|".join(map(re.escape, on_loopback)), lambda found: on_loopback[found[0]], text)

    def start(name, command, **options):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        given = {variable: native(value) for variable, value in services[name]["environment"].items()}
        programs = {"kernelgate": KERNELGATE, "python": sys.executable}
        command = [programs.get(command[0], command[0]), *map(native, command[1:])]
        return running(command, cwd=folder, env=variables(log_format="json") | given, **options)

    def is_healthy(name):
        with start(name, services[name]["healthcheck"]["test"][1:], stderr=subprocess.DEVNULL) as check:
            return check.wait(120) == 0

    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context((tmp_path / "log").open("w"))
        cleanup.enter_context(
            start("redis", [*services["redis"]["command"], "--bind", "127.0.0.1", "--port", str(redis_port)])
        )
        with start("migrate", ["kernelgate", *services["migrate"]["command"]]) as migration:
            assert migration.wait(120) == 0
        assert not is_healthy("server") and not is_healthy("worker")
        started = [
            cleanup.enter_context(start(name, ["kernelgate", *services[name]["command"]], stderr=log))
            for name in ("server", "worker")
        ]
        wait_for(lambda: is_listening(port), "the server")
        with Client(f"http://127.0.0.1:{port}", TOKEN) as client:
            client.register("tiny", code(TINY))
            record = client.wait(client.submit("tiny", code(RIGHT)).id, timeout=120)
        assert record.verdict == "passed"
        assert is_healthy("server") and is_healthy("worker")
    assert [process.returncode for process in started] == [0, 0]
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert {event["message"] for event in events if event.get("submission") == record.id} == {
        "accepted",
        "started",
        "judged",
    }
