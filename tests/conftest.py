import importlib.util
import os
import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

import kernelgate
from tests.support.snippets import DOUBLE

# `-m gpu` needs the library's own dependencies alone.
pytest_plugins = ["tests.support.servers", "tests.support.service"] if importlib.util.find_spec("psycopg") else []
GPU_TESTS = Path(__file__).parent / "gpu"


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that lacks its server or browser")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("KERNELGATE_")]:
        del os.environ[name]
    os.environ["KERNELGATE_DEVICE"] = "cuda" if config.getoption("markexpr") == "gpu" else "cpu"
    os.environ["KERNELGATE_REFERENCE_TIMEOUT"] = "1500"  # the Llama example needs half of the default on a fast machine
    # No test holds a speed goal, so none needs narrow intervals, or to wait for another's timing.
    os.environ["KERNELGATE_TIMING_SECONDS"] = "0"
    os.environ["KERNELGATE_WORKERS"] = "1"
    os.environ["KERNELGATE_LOCK_DIR"] = locks = tempfile.mkdtemp(prefix="kernelgate-locks-")
    os.environ["KERNELGATE_CACHE_DIR"] = getattr(config, "workerinput", {}).get("cache", f"{locks}/cache")
    config.add_cleanup(lambda: shutil.rmtree(locks))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """All workers share one cache, so that nothing is compiled twice."""
    node.workerinput["cache"] = os.environ["KERNELGATE_CACHE_DIR"]


def pytest_ignore_collect(collection_path, config):
    """The GPU's tests run with `-m gpu`, and then no others do."""
    if GPU_TESTS.parent in collection_path.parents:
        return collection_path.is_relative_to(GPU_TESTS) != (config.getoption("markexpr") == "gpu") or None
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"skipped, which --forbid-skips does not allow: {report.longrepr}"
    return report


@pytest.fixture
def write(tmp_path):
    """Writes Python source, with the usual imports before it, and returns its path."""

    def write(name, source):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import torch, triton, triton.language as tl\n" + textwrap.dedent(source).lstrip("\n"))
        return path

    return write


@pytest.fixture
def verify(write):
    """Judges source text. Line 1 of each file holds the imports."""

    def verify(submission, reference=DOUBLE, **options):
        paths = write("reference.py", reference), write("submission.py", submission)
        return kernelgate.verify(*paths, **{"seed": 1, "benchmark": False} | options)

    return verify
