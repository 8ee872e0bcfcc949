"""A check runs the commit's own packages, and is set off by the files that its submission imports."""

import json

import pytest

from kernelgate_app.gate.code import Code
from kernelgate_app.gate.trees import Folder
from tests.app.gate.repositories import CHECK, REFERENCE
from tests.support.snippets import RIGHT, WRONG

KERNEL = "kernels/double.py"
# Under the name of a package that is installed, and that has no such module.
PACKAGE = {
    KERNEL: "from einops.double import kernel\n",
    "src/einops/__init__.py": "",
    "src/einops/double.py": "from .factor import FACTOR\ndef kernel(x):\n    return x * FACTOR\n",
    "src/einops/factor.py": "FACTOR = 2\n",
    "src/einops/unused.py": "",
}


@pytest.fixture
def library(repo):
    repo.commit_on_main(PACKAGE)
    repo.git("merge", "-q", "main")
    return repo


@pytest.mark.parametrize(
    ("change", "ending"),
    [
        ({"src/einops/factor.py": "FACTOR = 3\n"}, "1 failed"),
        ({"src/einops/factor.py": None}, "1 failed"),
        ({"src/einops/factor.py": "FACTOR = 2.0\n"}, "1 passed"),
        ({"src/einops/unused.py": "FACTOR = 3\n"}, "no check is affected"),
    ],
)
def test_a_change_to_what_it_imports_is_judged(check, library, change, ending):
    library.commit(change)
    assert check("--base", "main", "--no-bench").stdout.endswith(f"kernelgate: {ending}\n")


def test_a_file_of_a_package_is_imported_as_part_of_it_and_blamed_by_its_path(check, library):
    library.write({"kernelgate.toml": CHECK.replace(KERNEL, "src/einops/double.py")})
    assert check("--no-bench").returncode == 0
    library.write({"src/einops/factor.py": "\nFACTOR = 1 / 0\n"})
    assert "src/einops/factor.py:2" in check("--no-bench").stdout


@pytest.mark.slow
def test_what_a_reference_imports_comes_from_the_base(check, library):
    library.commit_on_main(
        {"refs/double.py": "from einops.factor import FACTOR\n" + REFERENCE.replace("* 2", "* FACTOR")}
    )
    library.git("merge", "-q", "main")
    library.commit({"src/einops/factor.py": "FACTOR = 3\n"})
    printed = check("--base", "main", "--no-bench").stdout
    assert "1 failed, 1 passed" in printed and "a file that it imports is changed" in printed


@pytest.mark.parametrize(
    ("code", "due"),
    [
        ("import neighbour", {"kernels/neighbour.py"}),
        (
            "def f():\n    from lib.ops import a",
            {"lib/__init__.py", "lib/ops/__init__.py", "lib/ops/a.py", "lib/ops/tuned/a.json"},
        ),
        (
            "importlib.import_module(f'lib.other.{name}')",
            {"lib/__init__.py", "lib/other/__init__.py", "lib/other/c.py"},
        ),
        ("sys.path.append(str(Path(__file__).parent / 'more'))\nimport extra", {"kernels/more/extra.py"}),
        ("import part", {"projects/one/src/part.py"}),
        ("import triton, json, vendored", set()),
    ],
)
def test_imports_are_followed(repo, code, due):
    others = ["lib/ops/b.py", "lib/README.md", "lib/other/__init__.py", "lib/other/c.py", "kernels/triton/__init__.py"]
    others += ["projects/one/pyproject.toml", "third_party/src/vendored.py", "json.py"]
    repo.write(dict.fromkeys([*others, *due], "") | {KERNEL: code})
    assert set(Code(Folder(repo.folder), KERNEL).imported().values()) == due


@pytest.mark.slow
def test_checks_run_side_by_side_and_a_pass_is_kept_until_its_inputs_change(check, repo):
    second = CHECK.replace('"double"', '"second"').replace(KERNEL, "second.py")
    repo.write({"kernelgate.toml": CHECK + second, "second.py": WRONG, KERNEL: RIGHT + "# kept"})

    def run(*flags):
        reports = map(json.loads, check("--no-bench", "--json", "--jobs", 2, *flags).stdout.splitlines())
        return [(report["verdict"], report["reused"]) for report in reports]

    assert run() == run("--no-cache") == [("passed", False), ("failed", False)]
    assert run() == [("passed", True), ("failed", False)]
    repo.write({KERNEL: WRONG})
    assert run()[0] == ("failed", False)
