"""The guest that runs a submission under NVIDIA's compute-sanitizer, which has to start a Python of its own."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import torch

from kernelgate import backends, devices
from kernelgate.backends.dynamo import Compilations
from kernelgate.formats.submission import load_submission
from kernelgate.guest.invocation import Invocation
from kernelgate.protocol.handles import buffers_in
from kernelgate.protocol.replies import Sanitized
from kernelgate.protocol.requests import Sanitize
from kernelgate.sandbox.channel import Channel

# In the scratch folder. The pickle stays inside this sandbox, and is written before any uploaded code runs.
_REQUEST, _STARTED, _LOG, _ERRORS = map(Path, ("request.pickle", "started", "sanitizer.log", "errors.log"))
_LOG_BYTES = 2**20
_ACCESS = re.compile(r"^=+ Invalid (?:__)?(\w+?)(?:__)? (read|write|atomic) of size (\d+).*\n=+ +at (.+)$", re.M)
_DETAIL = re.compile(r"^=+ +(?:Access to|Address) \S+ (is [\w ]+)$", re.M)
# The folder above the package cannot be listed in a sandbox, so the package is loaded by its path.
_MAIN = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("kernelgate", sys.argv[1])
sys.modules["kernelgate"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["kernelgate"])
importlib.import_module("kernelgate.guest.sanitizer").make_calls()
"""


class SanitizerGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._root = root

    def sanitize(self, request: Sanitize) -> Sanitized:
        program, calls, fds = request.program, request.calls, [buffer.fd for buffer in buffers_in(request)]
        _REQUEST.write_bytes(pickle.dumps((sys.path, self._root, devices.current().name, request.loading, calls)))
        options = ["--tool", "memcheck", "--report-api-errors", "no", "--show-backtrace", "no", "--print-limit", "1"]
        options += ["--launch-timeout", "0", "--log-file", str(_LOG)]
        python = [sys.executable, "-P", "-c", _MAIN, str(Path(__file__).parents[1] / "__init__.py")]
        # Each tensor must be an allocation of its own, or a stray access lands in torch's pool unseen.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        with _ERRORS.open("w") as errors:
            subprocess.run(
                [program, *options, *python], env=environment, pass_fds=fds, stdout=subprocess.DEVNULL, stderr=errors
            )
        started = _STARTED.stat().st_size if _STARTED.exists() else 0
        return read_log(_start_of(_LOG), _start_of(_ERRORS), started, len(calls))


def _start_of(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open(errors="replace") as file:
        return file.read(_LOG_BYTES)


def read_log(log: str, errors: str, started: int, calls: int) -> Sanitized:
    """`started` counts the calls that began, and one more once all have ended."""
    if access := _ACCESS.search(log):
        detail = _DETAIL.search(log, access.end())
        fault = f"a {access[2]} of {access[3]} bytes of {access[1]} memory {detail[1] if detail else 'is invalid'}"
        return Sanitized(fault=fault, kernel=access[4][:300], call=max(0, min(started, calls) - 1))
    if started > calls and "ERROR SUMMARY: 0 errors" in log:
        return Sanitized()
    said = [line.lstrip("= ") for line in log.splitlines() if "Error" in line] + errors.strip().splitlines()[-1:]
    return Sanitized(gap=said[0][:300] if said else "it ended without a summary")


def make_calls() -> None:
    sys.path[:], root, device_name, loading, calls = pickle.loads(_REQUEST.read_bytes())
    started = _STARTED.open("wb", buffering=0)
    devices.use(device := devices.KINDS[device_name]())
    device.start(torch.get_num_threads())
    target, compilations = load_submission(root, loading), Compilations(lambda: None)
    for call in calls:
        started.write(b".")
        with backends.observed(lambda: None), compilations.counted():  # real tuning would take minutes here
            invocation = Invocation(target, call, guarded=False)
            invocation.backward(invocation.forward())
        device.synchronize()
    started.write(b".")
