"""Whether this machine can build anything at all. Until it can, a failed build is not the submission's fault."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import traceback
from pathlib import Path

from kernelgate import devices

MOST_SECONDS = 120
_BUILDERS = ("/cpp_extension.py", "/_inductor/", "/triton/runtime/build.py", "/triton/backends/", "/triton/knobs.py")
_HOST_CODE = "#include <Python.h>\n#include <vector>\nint canary() { return std::vector<int>(1).size(); }\n"
_CUDA_CODE = "#include <cuda_runtime.h>\n__global__ void canary() {}\n"
# Of NVIDIA's libraries, which come apart from the compiler.
_ABSENT = re.compile(r"((?:cutlass/|cute/|cudnn|cublas|cusparse|cusolver)\S*): No such file|cannot find (-lcu\w+)")


def machine_fault(error: BaseException) -> str | None:
    """What is wrong with this machine, if the error comes from building and a trivial file does not build either."""
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not any(builder in code.co_filename for code in frames for builder in _BUILDERS):
        return None
    if absent := _ABSENT.search(str(error)):
        return f"it builds with {absent[1] or absent[2]}, which is not installed here"
    if "No space left on device" in str(error):
        return "building it needs more scratch disk than KERNELGATE_DISK_MB"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if shutil.which(compiler[0]) is None:
        return "it builds C++ code, and no C++ compiler is installed here"
    if why := _failure([*compiler, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"], "canary.cpp", _HOST_CODE):
        return f"it builds C++ code, and the C++ compiler here builds nothing: {why}"
    if not devices.current().is_gpu:
        return None
    if frames[-1].co_name == "_join_cuda_home":
        return "it builds CUDA code, and nvcc is not installed here"
    if "nvcc" in str(error) and (why := _cuda_failure()):
        return f"it builds CUDA code, and nvcc here builds nothing: {why}"
    if any("/triton/" in code.co_filename for code in frames) and (why := _triton_failure()):
        return f"Triton here cannot start: {why}"
    return None


def _cuda_failure() -> str | None:
    from torch.utils.cpp_extension import CUDA_HOME

    return _failure([f"{CUDA_HOME}/bin/nvcc", "-c", "-arch=native"], "canary.cu", _CUDA_CODE)


def _triton_failure() -> str | None:
    """Its driver builds a small C module, and every kernel needs ptxas."""
    import triton

    try:
        triton.runtime.driver.active.get_current_target()
        subprocess.run([triton.knobs.nvidia.ptxas.path, "--version"], capture_output=True, check=True)
    except Exception as error:
        return str(error)[:300]
    return None


def _failure(command: list[str], name: str, code: str) -> str | None:
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_text(code)
            done = subprocess.run(
                [*command, name], cwd=folder, capture_output=True, errors="replace", timeout=MOST_SECONDS
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    lines = done.stderr.strip().splitlines() or [f"it exits with status {done.returncode}"]
    return next((line for line in lines if "error" in line), lines[-1])[:300] if done.returncode else None
