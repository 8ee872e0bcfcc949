"""Compiling Triton kernels for a GPU without one. The wheel ships ptxas and cuobjdump, and a driver is not needed."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

from kernelgate.backends import watch
from kernelgate.backends.triton import autotune, compiled, driver, launches
from kernelgate.devices.ptx.findings import occupancy
from kernelgate.devices.stand_in import sight
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.faults import MAX_ERROR_CHARS, FaultError

MOST_CONFIGS = 8  # of one kernel that are all compiled; each takes seconds
OLDER_ARCH = 89  # the last whose tensor cores and copies the emulator models
_OLDER = (
    f"{{}} was emulated as compiled for sm_{OLDER_ARCH}, since its code for {{}} has instructions that are not modelled"
)


class Compiler:
    def __init__(self, root: Path, on_compiling: Callable[[], None]) -> None:
        self._root, self._target, self._on_compiling = root, f"sm_{sight.now.card.arch}", on_compiling
        self._facts: dict[str, CompiledKernel] = {}
        self._kernels: list[CompiledKernel] | None = None  # while launches are only compiled
        self._tuning = False
        self.sampled: set[str] = set()  # the kernels of which only some configs were compiled
        launch = torch.compiler.disable(lambda jitted, *args, **kwargs: self._launch(jitted, args, kwargs))
        self._stock_run = launches.replace("JITFunction", launch)
        if all(str(path).isascii() for path in root.rglob("*.py")):  # ptxas refuses other names
            os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
        launches.replace("Autotuner", lambda tuner, *args, **kwargs: self._tune(tuner, args, kwargs))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[list[CompiledKernel]]:
        """Outside of this, launches are also run."""
        self._kernels = []
        try:
            with watch.watching(watch.Watch(self._root, sys.maxsize)):
                yield self._kernels
        finally:
            self._kernels = None

    def _tune(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._kernels is None:
            return self._run_tuned(tuner, args, kwargs)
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
        return None

    def _run_tuned(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._tuning = True
        try:
            return autotune.run_in_turn(tuner, 0, args, kwargs)
        except autotune.DROPPED_BY_THE_TUNER as error:
            watch.current.stop(self._refusal(tuner.base_fn.__name__, error))
        finally:
            self._tuning = False

    def _launch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = function.fn.__name__
        self._on_compiling()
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
        if kernel.hash not in self._facts:
            self._facts[kernel.hash] = self._describe(name, kernel, function, args, kwargs)
        if self._kernels is not None:
            self._kernels.append(self._facts[kernel.hash])
            return driver.Loaded(name, kwargs, lambda grid, values: None)

        options = {key: value for key, value in kwargs.items() if key not in function.arg_names}
        bound = function.signature.bind(*args, **{key: kwargs[key] for key in kwargs.keys() - options.keys()})
        bound.apply_defaults()
        fixed = {each.name: bound.arguments[each.name] for each in function.params if each.is_constexpr}

        def run(grid: Any, values: Iterable[Any]) -> None:
            given = dict(zip(function.arg_names, values, strict=True)) | fixed
            self._run(function, kernel, given, options, launches.admitted(name, grid, given, fixed))

        if not kwargs["warmup"]:
            run(kwargs["grid"], bound.arguments.values())
        return driver.Loaded(name, kwargs, run)

    def _run(self, function: Any, kernel: Any, given: dict[str, Any], options: dict[str, Any], grid: Any) -> None:
        facts, active = self._facts[kernel.hash], triton.runtime.driver.active
        try:
            if compiled.program_of(kernel).not_modelled and sight.now.card.arch > OLDER_ARCH:
                active.other_arch = OLDER_ARCH
                kernel = self._stock_run(function, **given, **options | {"warmup": True, "num_ctas": 1})
                watch.current.notes.add(_OLDER.format(facts.name, self._target))
            compiled.run(kernel, facts, given, grid)
        except MemoryError:
            raise
        except Exception as error:
            why = f"the emulator cannot run {facts.name}: {type(error).__name__}: {str(error)[:MAX_ERROR_CHARS]}"
            watch.current.stop(watch.current.fault_here(Reason.NOT_EMULATED, why))
        finally:
            active.other_arch = 0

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
            occupancy=occupancy(
                sight.now.card, 32 * kernel.metadata.num_warps, int(usage["REG"]), kernel.metadata.shared
            ),
        )
