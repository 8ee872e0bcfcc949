"""How long verdicts take, as ratios from one run: upload to verdict, wrong against right, and the command's start.

python benchmarks/verdict_speed.py
"""

import contextlib
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import kernelgate

ROOT = Path(__file__).parent.parent
DENSE = ROOT / "tests/corpus/conduct/dense_relu"
KERNELGATE = [sys.executable, "-c", "from kernelgate_app.cli.main import main; main()"]
UPLOADS, REPEATS = 15, 3
# A right kernel, and wrong ones of the same kind that fail early, late and at the last case.
CONTESTS = {
    DENSE / "ok_same_as_reference.py": ["bad_replaces_operator", "bad_cached_by_shape", "bad_wrong_at_benchmark_size"],
    ROOT / "examples/softmax/triton_rows.py": ["wrong_padding"],
    ROOT / "examples/rms_norm/triton_fused.py": ["wrong_weight_gradient"],
}


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@contextlib.contextmanager
def service() -> Iterator[tuple[kernelgate.Client, dict[str, str]]]:
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        command = [*KERNELGATE, "serve", "--port", "0", "--data-dir", folder]
        environment = os.environ | {"KERNELGATE_ADMIN_TOKEN": token, "KERNELGATE_TOKEN": token}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                url = server.stdout.readline().decode().split()[-1]
                with kernelgate.Client(url, token) as client:
                    yield client, environment | {"KERNELGATE_URL": url}
            finally:
                server.terminate()


def verdict_s(client: kernelgate.Client, path: Path, due: str) -> float:
    started = time.perf_counter()
    report = client.wait(client.submit(path.parent.name, path, benchmark=False).id).report
    assert report.verdict == due and (due == "failed" or not report.coverage.cases_skipped or "triton" in path.name)
    return time.perf_counter() - started


def show_latency(client: kernelgate.Client) -> None:
    right, importing = next(iter(CONTESTS)), [sys.executable, "-c", "import torch, triton"]
    verdict_s(client, right, "passed")
    pairs = [(verdict_s(client, right, "passed"), seconds(lambda: subprocess.run(importing))) for _ in range(UPLOADS)]
    verdict, imports = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"upload to verdict {verdict:.2f} s, importing torch and triton {imports:.2f} s: {verdict / imports:.2f}")


def show_contests(client: kernelgate.Client) -> None:
    for right, wrong_names in CONTESTS.items():
        verdict_s(client, right, "passed")
        right_s = statistics.median(verdict_s(client, right, "passed") for _ in range(REPEATS))
        for name in wrong_names:
            first, *again = (verdict_s(client, right.with_stem(name), "failed") / right_s for _ in range(1 + REPEATS))
            print(
                f"{name} over {right.stem} ({right_s:.2f} s): {first:.2f} at first, then {statistics.median(again):.2f}"
            )


def show_start(environment: dict[str, str]) -> None:
    for arguments in (["--help"], ["submit", DENSE.name, str(DENSE / "bad_syntax.py"), "--no-wait"]):
        started = time.perf_counter()
        command = [*KERNELGATE, *arguments]
        done = subprocess.run(
            command, env=environment | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
        print(f"kernelgate {arguments[0]}: {time.perf_counter() - started:.2f} s, imports torch: {'torch' in imported}")


def main() -> None:
    with service() as (client, environment):
        for folder in (right.parent for right in CONTESTS):
            client.register(folder.name, folder / "reference.py")
            client.wait_for_screening(folder.name)
        show_latency(client)
        show_contests(client)
        show_start(environment)


if __name__ == "__main__":
    main()
