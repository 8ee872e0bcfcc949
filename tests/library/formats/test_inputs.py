"""Files as people send them."""

import pytest

import kernelgate
from tests.support.snippets import RIGHT, ROOT, assert_passed, the_finding

INPUTS = ROOT / "tests/inputs"
CAUSES = {
    "b_answer.md": "Markdown fence",
    "b_fence.py": "Markdown fence",
    "b_colab_export.py": "`!pip`",
    "b_notebook.ipynb": "Jupyter notebook",
    "b_k.cu": "needs a Python entry point",
    "b_utf16_coding.py": "UTF-16",
}


@pytest.fixture(params=["verify", pytest.param("upload", marks=pytest.mark.slow)])
def judge(request):
    if request.param == "verify":
        return lambda path: kernelgate.verify(INPUTS / "reference.py", path, benchmark=False)
    client = request.getfixturevalue("service").client
    client.register("inputs", INPUTS / "reference.py")
    return lambda path: client.wait(client.submit("inputs", path, benchmark=False).id, timeout=120).report


@pytest.mark.parametrize("path", [*sorted(INPUTS.glob("a_*")), INPUTS / "c_forks40.py"], ids=lambda path: path.name)
def test_a_right_kernel_passes_however_it_is_packed(judge, path):
    assert_passed(judge(path))


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_what_is_not_python_is_named(judge, name, cause):
    assert cause in the_finding(judge(INPUTS / name)).message


def test_a_range_past_the_limit_is_the_references_fault(write):
    report = kernelgate.verify(INPUTS / "d_range2p63.py", write("kernel.py", RIGHT))
    assert report.at_fault == "reference" and "2**62" in report.reason


def test_a_pointer_in_place_of_a_file_is_named(write, tmp_path):
    write("package/kernel.py", "import pathlib\nTABLE = torch.load(pathlib.Path(__file__).with_name('table.pt'))")
    (tmp_path / "package/table.pt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    report = kernelgate.verify(INPUTS / "reference.py", tmp_path / "package")
    assert report.verdict == "inconclusive" and "table.pt is only a Git LFS pointer" in report.reason
