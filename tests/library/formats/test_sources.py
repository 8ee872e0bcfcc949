import io
import shutil
import stat
import tarfile
import zipfile

import pytest

import kernelgate
from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding, triton_double

TRITON = "import torch, triton, triton.language as tl\n# café\n" + triton_double(
    ["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask=live), mask=live)"]
)


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(name, **fields):
    member, buffer = tarfile.TarInfo(name), io.BytesIO()
    for key, value in fields.items():
        setattr(member, key, value)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member)
    return buffer.getvalue()


def zip_link():
    member = zipfile.ZipInfo("kernel.py")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped((member, "elsewhere"))


@pytest.mark.parametrize(
    "content",
    [TRITON.replace("\n", "\r\n").encode(), TRITON.encode("utf-8-sig"), TRITON.encode("utf-16")],
    ids=["crlf", "byte-order mark", "utf-16"],
)
def test_what_editors_add_makes_no_difference(content):
    assert Source.from_bytes("k.py", content).digest == Source.from_bytes("k.py", TRITON.encode()).digest


@pytest.mark.slow
def test_a_coding_line_an_odd_name_and_a_main_block(write, tmp_path):
    path = tmp_path / "triton (final) é.v2.txt"
    path.write_bytes(f"# coding: latin-1\n{TRITON}\nif __name__ == '__main__':\n    1 / 0\n".encode("latin-1"))
    report = kernelgate.verify(write("reference.py", DOUBLE), path, seed=1)
    assert_passed(report)
    assert report.kernels


def test_a_file_named_like_a_package_does_not_hide_it(write):
    assert_passed(kernelgate.verify(write("torch.py", DOUBLE), write("triton.py", RIGHT), seed=1, benchmark=False))


@pytest.mark.parametrize("form", ["folder", "package", "zip", "gztar", "tar"])
def test_a_package_with_an_entry_point(write, tmp_path, form):
    write("project/ops/__init__.py", "")
    write("project/ops/factor.py", "TWO = 2")
    write("project/ops/fast.py", "from .factor import TWO\nimport ops.factor\ndef run(x):\n    return x * TWO")
    path = {"folder": tmp_path / "project", "package": tmp_path / "project" / "ops"}.get(form)
    path = path or shutil.make_archive(tmp_path / "upload", form, tmp_path, "project")
    reference = write("reference.py", DOUBLE)
    assert_passed(kernelgate.verify(reference, path, entry="ops.fast:run", seed=1, benchmark=False))
    assert "no module ops.slow" in the_finding(kernelgate.verify(reference, path, entry="ops.slow:run", seed=1)).message


def test_folders_find_their_own_entry_points(write, tmp_path):
    write("spec/helper.py", "TWO = 2")
    write("spec/reference.py", "from helper import TWO\n" + DOUBLE.replace("* 2", "* TWO"))
    write("mine/helper.py", "def twice(x):\n    return x + x")
    write("mine/kernel.py", "from helper import twice as kernel")
    assert_passed(kernelgate.verify(tmp_path / "spec", tmp_path / "mine", seed=1, benchmark=False))


def test_text_with_an_archives_name_is_refused():
    with pytest.raises(BadFileError, match="the archive cannot be read"):
        Source.from_bytes("kernel.zip", b"Not Found")


def test_hidden_files_stay_behind(write, tmp_path):
    write("kernel.py", RIGHT)
    write(".env", "SECRET = 1")
    write(".venv/site.py", "")
    assert list(Source.from_path(tmp_path).files) == ["kernel.py"]


def test_a_references_version_does_not_depend_on_names():
    wrapped = Source.from_bytes("a.zip", zipped(("v2/reference.py", "x"), ("v2/b.py", "y"), ("__MACOSX/v2/._b.py", "")))
    flat = Source.from_bytes("b.zip", zipped(("b.py", "y"), ("reference.py", "x")))
    assert wrapped.as_reference().digest == flat.as_reference().digest


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: zipped(("../kernel.py", "x")), "leads out of the archive"),
        (lambda: zipped(("a\\..\\..\\kernel.py", "x")), "leads out of the archive"),
        (lambda: tarred("/kernel.py"), "leads out of the archive"),
        (lambda: tarred("kernel.py", type=tarfile.SYMTYPE, linkname="elsewhere"), "is a link or a device"),
        (lambda: tarred("kernel.py", type=tarfile.LNKTYPE, linkname="elsewhere"), "is a link or a device"),
        (zip_link, "is a link or a device"),
        (lambda: zipped(("k.py", "x"), ("./k.py", "y")), "twice"),
        (lambda: zipped(("k.py", "x"), ("k.py/inner.py", "y")), "both as a file and as a folder"),
        (lambda: zipped(("k.py", " " * (archives.MAX_UNPACKED_BYTES + 1))), "more than 64 MiB"),
        (lambda: zipped(*((f"{n}.py", "x") for n in range(archives.MAX_FILES + 1))), "more than 10000 files"),
        (lambda: zipped(("k.py", "x" * 999))[:40], "cannot be read"),
        (lambda: b"\x1f\x8b not gzip", "cannot be read"),
        (lambda: zipped(("notes.txt", "x")), "holds no Python file"),
    ],
)
def test_an_unsafe_or_broken_archive_is_refused(make, words):
    with pytest.raises(BadFileError, match=words):
        Source.from_bytes("upload", make())


def test_a_file_becomes_text_by_its_coding_line():
    code = "# coding: latin-1\nDOMAIN = {'größe': [1]}\n"
    source = Source.from_bytes("reference.py", code.encode("latin-1"))
    assert source.text("reference.py") == code
    assert "größe" in source.text("reference.py")
    assert Source.from_bytes("a.py", b"x = 1  # \xe9\n").text("a.py") == "x = 1  # \ufffd\n"
    with pytest.raises(BadFileError, match="save it as UTF-8"):
        Source.from_bytes("a.py", b"# coding: punycode\nx = 1")
