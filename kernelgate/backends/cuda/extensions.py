"""`torch.utils.cpp_extension`: an extension is built in another sandbox, and loaded here."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from kernelgate import devices
from kernelgate.backends import builds, watch
from kernelgate.backends.cuda import runtime
from kernelgate.backends.cuda.lines import Lines
from kernelgate.devices.stand_in import sight
from kernelgate.model.codes import Reason
from kernelgate.protocol.builds import MOST_SOURCE_BYTES, BuildExtension, Built
from kernelgate.protocol.faults import FaultError
from kernelgate.sandbox import toolchain

_HEADERS = (".h", ".hh", ".hpp", ".cuh", ".inl", ".inc", ".tpp", ".cu", ".cc", ".cpp")
_NAMES_THE_MODULE = re.compile(r"PYBIND11_MODULE\s*\(\s*TORCH_EXTENSION_NAME\b")
_loaded: dict[tuple[str, str], Any] = {}


def _files(folders: dict[str, Path], sources: list[Path], near: list[Path]) -> Iterator[tuple[str, Path]]:
    """The sources, and what they may include that is not installed."""
    texts, found = [path.read_bytes() for path in sources], dict.fromkeys(sources)
    candidates = [path for folder in near for path in sorted(folder.rglob("*")) if path.suffix in _HEADERS]
    for text in texts:
        for path in (path for path in candidates if path not in found and path.name.encode() in text):
            found[path] = None
            texts.append(path.read_bytes())
    for path in found:
        name, folder = next(pair for pair in folders.items() if path.is_relative_to(pair[1]))
        yield f"{name}/{path.relative_to(folder)}", path


def _request(given: dict[str, Any]) -> BuildExtension:
    """It names no folder of this process, so the same code makes the same request in every job."""
    folders = {"inline": Path(given["build_directory"]).absolute(), "source": watch.current.root}
    folders |= {"scratch": Path.cwd(), "machine": Path("/")}
    sources = [Path(os.path.abspath(source)) for source in given["sources"]]  # noqa: PTH100 (it drops the dots)
    included = [f"-I{Path(folder).absolute()}" for folder in given["extra_include_paths"] or []]
    own = [folder for name, folder in folders.items() if name != "machine"]
    near = [*(path.parent for path in sources), *(Path(flag[2:]) for flag in included), watch.current.root]
    near = [folder for folder in near if any(map(folder.is_relative_to, own)) or folder in near[: len(sources)]]
    files = dict(_files(folders, sources, near))
    if sum(path.stat().st_size for path in files.values()) > MOST_SOURCE_BYTES:
        why = f"the sources of its extension exceed {MOST_SOURCE_BYTES // 2**20} MiB"
        raise watch.current.fault_here(Reason.TOO_LARGE, why)

    def portable(flags: list[str] | None) -> list[str]:
        words = [word for flag in flags or [] for word in (flag.split() if flag.strip().startswith("-") else [flag])]
        for name, folder in list(folders.items())[:-1]:
            words = [re.sub(rf"{re.escape(str(folder))}(?=/|$)", name, word) for word in words]
        return words

    request = BuildExtension(
        name=given["name"],
        files={name: path.read_text(errors="replace") for name, path in files.items()},
        sources=list(files)[: len(sources)],
        flags=portable([*(given["extra_cflags"] or []), *included]),
        cuda_flags=portable([*(given["extra_cuda_cflags"] or []), *included]),
        link_flags=portable(given["extra_ldflags"]),
        arch=sight.now.card.arch,
    )
    return _named_by_content(request) if given["is_python_module"] and request.name.isidentifier() else request


def _named_by_content(request: BuildExtension) -> BuildExtension:
    """Much code puts the time or a random number in the name, and would be built again in every process."""
    text = "\n".join(request.files.values())
    if not 0 < len(_NAMES_THE_MODULE.findall(text)) == text.count("TORCH_EXTENSION_NAME"):
        return request
    digest = hashlib.sha256(request.model_dump_json(exclude={"name"}).encode()).hexdigest()
    return request.model_copy(update={"name": f"extension_{digest[:16]}"})


def _imported(built: Built, request: BuildExtension, given: dict[str, Any]) -> Any:
    """Each name that the code gives has its own copy, with its own variables. The last part names the entry point."""
    name = ".".join(dict.fromkeys([given["name"], request.name]))
    return cpp_extension._import_module_from_library(name, builds.saved(built, name).parent, given["is_python_module"])


def _load(given: dict[str, Any]) -> Any:
    try:
        request, now = _request(given), watch.current
    except FaultError as error:
        watch.current.stop(error)
    if (key := (given["name"], request.model_dump_json())) not in _loaded:
        built, lines = builds.request(request), Lines(now.root, request.files)
        if (fault := built.fault) is not None:
            place = lines.of(fault.file, fault.line) if fault.file and fault.line else now.here()
            now.stop(FaultError(fault.kind, fault.message.replace(request.name, given["name"]), *place))
        runtime.started().expect(built.kernels, lines)
        watch.has_built_kernels |= bool(built.kernels)
        _loaded[key] = _imported(built, request, given)
    return _loaded[key]


def _load_as_it_is(given: dict[str, Any], stock: Callable[[], Any]) -> Any:
    """Where that fails, torch tries here: the code may need more than its sources, and must get torch's own error."""
    try:
        request = _request(given)
    except (OSError, FaultError):
        return stock()
    update = {"emulated": False, "with_cuda": given["with_cuda"], "arch": devices.current().arch}
    request = request.model_copy(update=update)
    if (key := (given["name"], request.model_dump_json())) not in _loaded:
        if (built := builds.request(request)).library is None:
            return stock()
        _loaded[key] = _imported(built, request, given)
    return _loaded[key]


def _in_any_folder(load_inline: Callable[..., Any]) -> Callable[..., Any]:
    """A folder that the author's machine has, such as ~/.cache/torch_extensions, must not lead to the fallback."""

    @functools.wraps(load_inline)
    def load(*args: Any, build_directory: str | None = None, **kwargs: Any) -> Any:
        if build_directory:
            with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=build_directory):
                kwargs["build_directory"] = build_directory
        return load_inline(*args, **kwargs)

    return load


def install() -> None:
    stock = cpp_extension._jit_compile

    @functools.wraps(stock)
    def build(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        has_cuda = given["with_cuda"] or any(str(source).endswith((".cu", ".cuh")) for source in given["sources"])
        if given["is_standalone"] or (has_cuda and not (sight.now.is_shown or devices.current().is_gpu)):
            return stock(*args, **kwargs)
        return (
            _load(given) if has_cuda and sight.now.is_shown else _load_as_it_is(given, lambda: stock(*args, **kwargs))
        )

    cpp_extension._jit_compile = build
    cpp_extension.load_inline = _in_any_folder(cpp_extension.load_inline)
    if cpp_extension.CUDA_HOME is None and (nvcc := toolchain.nvcc()):
        cpp_extension.CUDA_HOME = str(nvcc.parents[1])
