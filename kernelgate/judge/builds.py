"""Compiling for sandboxes, and keeping what was built.

A build runs in a new sandbox that holds nothing but its request, and is kept under the hash of that request. So a
submission decides only what its own sources build to.
"""

import contextlib
import functools
import hashlib
import os
import subprocess

from kernelgate.judge.disk import Disk
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol.builds import Build, BuildExtension, Built, PrecompileHeaders
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.message import Request
from kernelgate.sandbox import toolchain
from kernelgate.sandbox.forkserver import ForkServer

MOST_IN_MEMORY = 32
LEAST_CACHE_MB_FOR_HEADERS = 1024


@functools.cache
def _versions(*programs: str) -> str:
    texts = []
    for program in programs:
        with contextlib.suppress(OSError):
            texts.append(subprocess.run([program, "--version"], capture_output=True).stdout)
    return repr(texts)


class Builds:
    def __init__(self, server: ForkServer, settings: JudgeSettings) -> None:
        self._server, self._settings = server, settings
        self._recent: dict[str, Built] = {}

    @functools.cached_property
    def _disk(self) -> Disk:
        return Disk(self._settings, _versions(*toolchain.compilers()))

    def get(self, build: Build, limit_s: float) -> Built:
        key = hashlib.sha256(build.model_dump_json().encode()).hexdigest()
        if key in self._recent:
            return self._recent[key]
        if kept := self._disk.get(key):
            built = Built.model_validate(kept["built"])
        else:
            readable = self._headers(limit_s) if isinstance(build, BuildExtension) and build.emulated else []
            precompiled = {"precompiled": readable[0] if readable else None}
            built = self._ask(build.model_copy(update=precompiled), limit_s, readable)
            if built.fault is not None and built.fault.kind != FindingKind.COMPILE_ERROR:
                return built
            self._disk.put(key, {"built": built})
            self._disk.trim()
        self._recent = dict([*self._recent.items(), (key, built)][-MOST_IN_MEMORY:])
        return built

    def _headers(self, limit_s: float) -> list[str]:
        """A header, and the same precompiled. Their sandbox was given nothing that was uploaded."""
        if self._settings.cache_mb < LEAST_CACHE_MB_FOR_HEADERS:
            return []
        compiled = self._disk.file("headers", ".h.gch")
        header = compiled.with_suffix("")
        with contextlib.suppress(OSError):
            if not compiled.exists():
                with self._disk.writing(header) as file:
                    file.write(b"#include <kernelgate/bindings.h>\n")
                if (built := self._ask(PrecompileHeaders(), limit_s, []).library) is not None:
                    with self._disk.writing(compiled) as file:
                        file.write(built.data)
            os.utime(compiled)
            return [str(header), str(compiled)]
        return []

    def _ask(self, request: Request[Built], limit_s: float, readable: list[str]) -> Built:
        with contextlib.closing(self._server.spawn("builder", readable=readable)) as sandbox:
            try:
                return sandbox.ask(request, limit_s)
            except FaultError as error:
                kinds = {FindingKind.TIMEOUT: Reason.NEEDS_TIME, FindingKind.OVER_LIMIT: Reason.NEEDS_MEMORY}
                kind = kinds.get(error.fault.kind, Reason.NOT_EMULATED)  # type: ignore[arg-type]
                return Built(fault=Fault(kind=kind, message=f"the process that builds its C++ {error}"))
