"""Compiling Triton kernels for a GPU without one. The wheel ships ptxas and cuobjdump, and a driver is not needed."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

from kernelgate.backends import watch
from kernelgate.backends.triton import autotune, driver, launches
from kernelgate.devices.stand_in import sight
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import CompiledKernel
from kernelgate.protocol.faults import MAX_ERROR_CHARS, FaultError

MOST_CONFIGS = 8  # of one kernel that are all compiled; each takes seconds


class Compiler:
    def __init__(self, root: Path) -> None:
        self._root, self._target = root, f"sm_{sight.now.card.arch}"
        self._seen: set[str] = set()
        self._kernels: list[CompiledKernel] = []
        self._tuning = False
        self.sampled: set[str] = set()  # the kernels of which only some configs were compiled
        self._stock_run = launches.replace("JITFunction", lambda jitted, *args, **kw: self._launch(jitted, args, kw))
        launches.replace("Autotuner", lambda tuner, *args, **kwargs: self._tune(tuner, args, kwargs))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[list[CompiledKernel]]:
        self._kernels = []
        with watch.watching(watch.Watch(self._root, 0)):
            yield self._kernels

    def _tune(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        configs, dropped = autotune.candidates(tuner, args, kwargs), list[Exception]()
        step = 1 if len(configs) <= MOST_CONFIGS else -(-2 * len(configs) // MOST_CONFIGS)
        sample = configs[::step]
        self._tuning = True
        try:
            for at, config in enumerate([*sample, *(each for each in configs if each not in sample)]):
                if at >= len(sample) and at > len(dropped):  # the rest are tried only until one fits
                    self.sampled.add(tuner.base_fn.__name__)
                    break
                try:
                    autotune.launch_config(tuner, config, args, kwargs)
                except autotune.DROPPED_BY_THE_TUNER as error:
                    dropped.append(error)
        finally:
            self._tuning = False
        if len(dropped) == len(configs):
            watch.current.stop(self._refusal(tuner.base_fn.__name__, dropped[0]))

    def _launch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = function.fn.__name__
        try:
            kernel = self._stock_run(function, *args, **kwargs | {"warmup": True})
            if kernel.metadata.shared > (most := sight.now.card.shared_memory_per_block_optin):
                raise OutOfResources(kernel.metadata.shared, most, "shared memory")
        except (OSError, MemoryError):
            raise
        except Exception as error:
            if self._tuning and isinstance(error, autotune.DROPPED_BY_THE_TUNER):
                raise
            watch.current.stop(self._refusal(name, error))
        if kernel.hash not in self._seen:
            self._seen.add(kernel.hash)
            self._kernels.append(self._describe(name, kernel, function, args, kwargs))
        return driver.Loaded(name, kwargs, lambda grid, values: None)

    def _refusal(self, kernel: str, error: BaseException) -> FaultError:
        file, line = watch.current.here()
        text = str(error)
        if isinstance(error, RuntimeError) and "PassManager" in text:
            # The front end accepted the kernel, so this is as a rule a bug of this version of Triton.
            message = f"Triton {triton.__version__} itself crashes when it compiles {kernel} for {self._target}"
            return FaultError(Reason.COMPILER_CRASH, message, file, line)
        cause: BaseException | None = error
        while cause is not None:  # the innermost error says what is wrong, and the innermost uploaded one where
            if isinstance(cause, CompilationError):
                file, line = self._place(cause) or (file, line)
                text = cause.error_message or text
            else:
                text = str(cause) or text
            cause = cause.__cause__
        what = f"{kernel} does not compile for {self._target} with Triton {triton.__version__}"
        message = f"{what}: {text.strip()[:MAX_ERROR_CHARS]}"
        return FaultError(FindingKind.COMPILE_ERROR, message, file, line)

    def _place(self, error: Any) -> tuple[str, int] | None:
        if not error.src or not hasattr(error.node, "lineno"):
            return None
        lines = [line.strip() for line in error.src.splitlines()]
        for path in self._root.rglob("*.py"):
            theirs = [line.strip() for line in path.read_text(errors="replace").split("\n")]
            for start in range(len(theirs)):
                if theirs[start : start + len(lines)] == lines:
                    return str(path.relative_to(self._root)), start + error.node.lineno
        return None

    def _describe(self, name: str, kernel: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> CompiledKernel:
        given = dict(zip(function.arg_names, args, strict=False)) | kwargs
        dtypes = dict.fromkeys(str(v.dtype).removeprefix("torch.") for v in given.values() if hasattr(v, "data_ptr"))
        constants = [f"{p.name}={given[p.name]}" for p in function.params if p.is_constexpr and p.name in given]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(kernel.asm["cubin"])
            cubin.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
            usage = dict(re.findall(r"([A-Z]+):(\d+)", subprocess.check_output(command, text=True)))
        return CompiledKernel(
            name=name,
            variant=" ".join([*dtypes, *constants, f"num_warps={kernel.metadata.num_warps}"]),
            target=self._target,
            registers=int(usage["REG"]),
            spilled_bytes=int(usage["STACK"]),
            shared_bytes=kernel.metadata.shared,
        )
