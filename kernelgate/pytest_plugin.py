"""The pytest plugin. pytest loads it in every project that has kernelgate installed, so it imports little."""

import importlib
import sys
from typing import Any

is_active = False
seed: int | None = None
cache = True


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--kernelgate-seed", type=int, metavar="N", help="replay the cases of an assert_equivalent failure"
    )
    parser.addoption("--kernelgate-no-cache", action="store_true", help="use nothing that earlier runs kept")
    parser.addoption(
        "--kernelgate-stand-in", action="store_true", help="with no GPU, show the tests a stand-in for one"
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """A conftest.py may already import code that asks about the GPU."""
    if early_config.known_args_namespace.kernelgate_stand_in:
        importlib.import_module("kernelgate").stand_in_gpu()


def pytest_configure(config: Any) -> None:
    global is_active, seed, cache
    is_active, seed = True, config.getoption("--kernelgate-seed")
    cache = not config.getoption("--kernelgate-no-cache")


def pytest_collection_finish() -> None:
    if patches := sys.modules.get("kernelgate.testing.patches"):
        patches.remember()
