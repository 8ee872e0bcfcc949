"""Running the compilers on an extension's sources. Nothing that is built here is run here."""

import re
import shutil
import sysconfig
from pathlib import Path

from torch.utils import cpp_extension

from kernelgate.backends import builds
from kernelgate.backends.builds import CompilerError, run
from kernelgate.backends.cuda import diagnostics, preludes
from kernelgate.model.codes import Reason
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.builds import BuildExtension
from kernelgate.protocol.faults import FaultError
from kernelgate.sandbox import toolchain

_RUNTIME = Path(__file__).with_name("native") / "runtime.cpp"
# The card is ours to choose, and the host's code is never timed.
_DROPPED = re.compile(
    r"-O\w*|-[gG]|-m(arch|tune)=.*|(--?(gencode|generate-code|arch|gpu-architecture|code|default-stream))(=.*)?"
)
_THEIR_LIBRARIES = re.compile(r"-l(cu|nv|nccl|torch_cuda|c10_cuda)\w*")
_THEIR_SYMBOLS = re.compile(
    r"(__)?(cuda|cublas|cudnn|curand|cusparse|cusolver|cufft|cu|nvrtc|nccl)[A-Z]\w*|_ZNK?(2at|3c10)4cuda\w*"
)
_USAGE = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)", re.DOTALL
)
_CANARY = "#include <cuda_runtime.h>\n#include <Python.h>\n__global__ void canary() {}\n"


def _kept(flags: list[str]) -> list[str]:
    kept, words = [], iter(flags)
    for word in words:
        if word in ("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options"):
            kept += [word, next(words, "").strip("'\"")]
        elif not (found := _DROPPED.fullmatch(word)):
            kept.append(word)
        elif found[2] and not found[4]:
            next(words, None)
    return kept


def _torch_flags() -> list[str]:
    folders = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    return [
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",
        *(f"-isystem={f}" for f in folders),
    ]


def _host_command(*flags: str) -> list[str]:
    common = [flag.replace("-isystem=", "-isystem") for flag in _torch_flags()]
    return [*builds.compiler(), builds.torch_standard(), "-fPIC", f"-I{preludes.INCLUDE}", *flags, *common]


def precompile(folder: Path) -> Path:
    run(
        _host_command("-x", "c++-header", str(preludes.INCLUDE / "kernelgate/bindings.h"), "-o", "bindings.gch"), folder
    )
    return folder / "bindings.gch"


class Building:
    def __init__(self, request: BuildExtension, folder: Path) -> None:
        self._request, self._folder = request, folder
        if (nvcc := toolchain.nvcc()) is None:
            raise FaultError(
                Reason.MISSING_PACKAGE, "it builds CUDA code, and nvcc is not installed; see the `cuda` extra"
            )
        self._nvcc = str(nvcc)
        self._headers = [text for name, text in request.files.items() if name not in request.sources]

    def library(self) -> tuple[Path, dict[str, CompiledKernel]]:
        request, folder = self._request, self._folder
        if any(re.match(r"--?(rdc|dc|dlink|relocatable-device-code)\b", flag) for flag in request.cuda_flags):
            raise FaultError(Reason.NOT_EMULATED, "it links device code from several files, which is not modelled")
        for name, text in request.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for lean in (True, False):
            preludes.write_overlay(folder / f"overlay-{lean}", lean=lean)
        try:
            home = re.search(r"_HERE_=(.*)", run([self._nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null"], folder))
            self._cuda_headers = [f"-isystem{home and home[1]}/../include{part}" for part in ("", "/cccl")]
            # The C++ comes first, since it fails far sooner.
            places = sorted(range(len(request.sources)), key=lambda at: request.sources[at].endswith(".cu"))
            output = "".join(map(self._compile, places))
            self._link([f"{at}.o" for at in range(len(request.sources))])
        except CompilerError as error:
            raise self._blamed(str(error)) from None
        return folder / "extension.so", dict(map(self._described, _USAGE.findall(output)))

    def _compile(self, at: int) -> str:
        text = "\n".join([self._request.files[self._request.sources[at]], *self._headers])
        steps = ["-c", self._request.sources[at], "-o", f"{at}.o"]
        try:
            return self._run_compiler(at, text, steps, lean=preludes.may_be_lean(text))
        except CompilerError as error:
            if not preludes.may_be_lean(text) or not self._may_need_all_headers(at, text, str(error)):
                raise
            return self._run_compiler(at, text, steps, lean=False)

    def _may_need_all_headers(self, at: int, text: str, output: str) -> bool:
        """Searching them for a name is far quicker than compiling them."""
        if diagnostics.no_header_mends(output, self._request.files):
            return False
        if (name := diagnostics.unknown_name(output)) is None:
            return True
        (self._folder / "empty.cpp").touch()
        with_macros = ["-Xcompiler", "-dD"] if self._is_cuda(at) else ["-dD"]
        self._run_compiler(at, text, ["-E", *with_macros, "empty.cpp", "-o", "all.ii"], lean=False, precompiled=False)
        return bool(re.search(rf"\b{name}\b", (self._folder / "all.ii").read_text(errors="replace")))

    def _is_cuda(self, at: int) -> bool:
        return self._request.sources[at].endswith((".cu", ".cuh"))

    def _run_compiler(self, at: int, text: str, steps: list[str], *, lean: bool, precompiled: bool = True) -> str:
        request = self._request
        (self._folder / f"{at}.h").write_text(preludes.prelude(text, cpp_extension.include_paths(), lean=lean))
        common = [f"-DTORCH_EXTENSION_NAME={request.name}", f"-Ioverlay-{lean}", "-include", f"{at}.h", *steps]
        if not self._is_cuda(at):
            header = request.precompiled if precompiled and preludes.uses_python(text) else None
            first = ["-include", header] if header else []
            return run(_host_command(*first, *common, *_kept(request.flags), *self._cuda_headers), self._folder)
        flags = _kept(request.cuda_flags)
        flags += [] if any(re.match("--?std", flag) for flag in flags) else [builds.torch_standard()]
        arch = f"{request.arch}{'a' * any(f'{request.arch}a' in flag for flag in request.cuda_flags)}"
        flags += ["-gencode", f"arch=compute_{arch},code=[sm_{arch},compute_{arch}]", "-Xfatbin", "-compress=false"]
        flags += ["-lineinfo", "-Xptxas", "-v", "-Xcompiler", "-fPIC", f"-I{preludes.INCLUDE}", "-x", "cu"]
        return run([self._nvcc, *cpp_extension.COMMON_NVCC_FLAGS, *flags, *common, *_torch_flags()], self._folder)

    def _link(self, objects: list[str]) -> None:
        """A function of NVIDIA's that the runtime lacks becomes one that says so when it is called."""
        run(_host_command("-c", str(_RUNTIME), "-o", "runtime.o", *self._cuda_headers), self._folder)
        symbols = [line.split() for line in run(["nm", "-Pg", *objects, "runtime.o"], self._folder).splitlines()]
        needed, present = ({each[0] for each in symbols if each[1:] and (each[1] == "U") == u} for u in (True, False))
        lacking = filter(_THEIR_SYMBOLS.fullmatch, sorted(needed - present))
        stubs = [f'extern "C" int {name}() {{ return kernelgate_ask("refuse", "{name}"); }}' for name in lacking]
        (self._folder / "lacking.cpp").write_text("\n".join(["#include <kernelgate/host.h>", *stubs]))
        flags = [flag for flag in self._request.link_flags if not _THEIR_LIBRARIES.fullmatch(flag)]
        flags += [*builds.torch_libraries("c10", "torch_cpu", "torch", "torch_python"), "-Wl,-Bsymbolic"]
        run(_host_command("-shared", *objects, "runtime.o", "lacking.cpp", "-o", "extension.so") + flags, self._folder)

    def _described(self, usage: tuple[str, ...]) -> tuple[str, CompiledKernel]:
        symbol, spilled, registers, rest = usage
        variant = (
            builds.demangled(symbol).replace("(anonymous namespace)::", "").removeprefix("void ").partition("(")[0]
        )
        shared = re.search(r"(\d+) bytes smem", rest)
        return symbol, CompiledKernel(
            name=variant.partition("<")[0],
            variant=variant,
            target=f"sm_{self._request.arch}",
            registers=int(registers),
            spilled_bytes=int(spilled),
            shared_bytes=int(shared[1]) if shared else 0,
        )

    def _blamed(self, output: str) -> FaultError:
        output = re.sub(r"(?m)^ptxas info.*\n|^ +\d+ bytes stack frame.*\n", "", output).replace(f"{self._folder}/", "")
        if absent := diagnostics.absent_header(output):
            return FaultError(Reason.MISSING_PACKAGE, f"it builds with {absent}, which is not installed here")
        if lack := builds.lack_of_room(output) or self._canary():
            return FaultError(Reason.MISSING_PACKAGE, lack)
        return diagnostics.fault_of(self._request, output)

    def _canary(self) -> str | None:
        (self._folder / "canary.cu").write_text(_CANARY)
        try:
            run([self._nvcc, f"-arch=sm_{self._request.arch}", "-c", "canary.cu", *_torch_flags()], self._folder)
        except CompilerError as error:
            return f"it builds CUDA code, and nvcc here builds nothing: {str(error).strip()[:300]}"
        return None if shutil.which("nm") else "it builds CUDA code, and binutils are not installed here"
