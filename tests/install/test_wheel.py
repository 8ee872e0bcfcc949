"""kernelgate installed outside the checkout, from a wheel and from a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.servers import TOKEN, Service, running
from tests.support.snippets import DOUBLE, RIGHT, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

DEPENDENCIES = sysconfig.get_path("purelib")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"env": ENVIRONMENT} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "repository"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "dist"))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "A copy"]):
        run(*git, *arguments)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", repository.parent, repository)
    return next(repository.parent.glob("*.whl"))


def test_the_wheel_takes_no_name_that_users_have(wheel):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {
        "kernelgate",
        "kernelgate_app",
        "kernelgate_worker",
    }


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_verify_and_serve_work_once_installed(origin, wheel, repository, tmp_path, write):
    # The new environment borrows the dependencies of this one, whose own link to the checkout is not followed.
    run(sys.executable, "-m", "venv", "--without-pip", prefix := tmp_path / "environment")
    python, kernelgate = prefix / "bin/python", prefix / "bin/kernelgate"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (packages / "dependencies.pth").write_text(DEPENDENCIES)
    run(
        python,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--ignore-installed",
        wheel if origin == "wheel" else f"git+{repository.as_uri()}",
    )
    (work := tmp_path / "work").mkdir()
    assert str(packages) in run(python, "-c", "import kernelgate_app; print(kernelgate_app.__file__)", cwd=work)
    assert "--kernelgate-seed" in run(python, "-m", "pytest", "--help", cwd=work)

    environment = ENVIRONMENT | {name: value for name, value in os.environ.items() if name.startswith("KERNELGATE_")}
    environment |= {"KERNELGATE_SANDBOX_READ": DEPENDENCIES, "KERNELGATE_ADMIN_TOKEN": TOKEN}
    reference, kernel = write("work/reference.py", DOUBLE), write("work/right.py", RIGHT)
    run(kernelgate, "verify", reference, kernel, "--no-bench", "--html", "report.html", cwd=work, env=environment)
    assert "right.py" in (work / "report.html").read_text()

    with running(
        [kernelgate, "serve", "--port", "0"], cwd=work, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        service = Service(server, environment)
        service.client.register("double", reference)
        judged = service.judge("double", kernel, benchmark=False)
        assert judged.report.verdict == "passed"
        page = service.http.get(f"/submissions/{judged.id}").raise_for_status().text
        static = re.findall(r'"(/static/[^"]+)"', page)
        assert static and all(service.http.get(path).is_success for path in static)
