"""The pytest plugin. pytest imports it in every project that has kernelgate installed, so it imports nothing."""

from typing import Any

is_active = False
seed: int | None = None


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--kernelgate-seed", type=int, metavar="N", help="replay the cases of an assert_equivalent failure"
    )


def pytest_configure(config: Any) -> None:
    global is_active, seed
    is_active, seed = True, config.getoption("--kernelgate-seed")
