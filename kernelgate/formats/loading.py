"""Turning what uploaded code raises into a fault with a source line."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from kernelgate import devices
from kernelgate.formats import mistakes, optional_imports
from kernelgate.formats.canary import machine_fault
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import is_out_of_memory
from kernelgate.protocol.faults import MAX_ERROR_CHARS, FaultError, FaultKind, source_line


@contextlib.contextmanager
def user_code(root: Path, doing: str) -> Iterator[None]:
    try:
        yield
    except FaultError:
        raise
    except BaseException as error:  # uploaded code also calls sys.exit()
        raise describe_error(error, root, doing) from error
    finally:
        if shortfall := devices.current().shortfall(root):
            raise shortfall


def describe_error(error: BaseException, root: Path, doing: str, *, is_caught: bool = False) -> FaultError:
    file, line = source_line(error, root)
    text = str(error).replace(f"{root}/", "").strip()
    if len(text) > MAX_ERROR_CHARS:
        text = f"{text[: MAX_ERROR_CHARS // 2]} [...] {text[-MAX_ERROR_CHARS // 2 :]}"
    raised = f"{doing} raised {type(error).__name__}{': ' if text else ''}{text}"
    kind: FaultKind = FindingKind.RAISED
    if not is_caught and (pointer := mistakes.lfs_pointer(root)):
        kind, raised = Reason.MISSING_PACKAGE, f"{pointer} is only a Git LFS pointer (see `git lfs pull`), and {raised}"
    elif isinstance(error, SyntaxError):
        kind, raised = FindingKind.SYNTAX_ERROR, f"the file does not parse: {error.msg}"
    elif isinstance(error, metadata.PackageNotFoundError):
        kind, raised = Reason.MISSING_PACKAGE, f"it asks for the installed version of {error.name}; install it"
    elif package := _missing_package(error, root):
        kind = Reason.MISSING_PACKAGE
        raised = f"it imports {package}, which is neither installed here nor uploaded with it"
    elif optional_imports.absent and (optional_imports.MARK in text or (optional_imports.is_loading and not is_caught)):
        kind, raised = Reason.MISSING_PACKAGE, f"without {', '.join(optional_imports.absent)}, {raised}"
    elif lack := machine_fault(error):
        kind, raised = Reason.MISSING_PACKAGE, lack
    elif _wanted_ranks(error):
        advice = "set RANKS to a list of numbers in its file, such as RANKS = [2, 4]"
        kind, raised = Reason.NEEDS_RANKS, f"it uses torch.distributed, so {advice}; {raised}"
    elif _wanted_a_gpu(error, root):
        kind, raised = Reason.NEEDS_GPU, f"it needs a GPU, and this check ran on a CPU: {raised}"
    elif is_out_of_memory(error):
        kind = FindingKind.OVER_LIMIT
    return FaultError(kind, raised, file, line)


def _missing_package(error: BaseException, root: Path) -> str | None:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        earlier = error.__cause__ or error.__context__  # it may have been raised again in other words
        return _missing_package(earlier, root) if earlier and isinstance(error, ImportError) else None
    if "._" in error.name:
        return error.name  # installing makes such parts of a package: `_version`, and compiled ones such as `_C`
    package = error.name.partition(".")[0]
    return (
        None if package in sys.modules or any(path.stem == package for path in root.rglob(f"{package}*")) else package
    )


def _wanted_ranks(error: BaseException) -> bool:
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_variable = isinstance(error, KeyError) and error.args[:1] in (("RANK",), ("LOCAL_RANK",), ("WORLD_SIZE",))
    return (is_variable or any("/torch/distributed/" in file for file in files)) and "WORLD_SIZE" not in os.environ


def _wanted_a_gpu(error: BaseException, root: Path) -> bool:
    """Whether the error came from asking for CUDA. This can only soften `failed` to `inconclusive`."""
    if devices.current().is_gpu:
        return False
    if "/devices/stand_in/" in str(error):  # torch.compile could not trace it
        return True
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    for code in codes:
        in_library = not Path(code.co_filename).is_relative_to(root)
        if in_library and ("/torch/cuda/" in code.co_filename or "cuda_home" in code.co_name):
            return True
    # An extension's own check, or one of NVIDIA's libraries.
    return isinstance(error, RuntimeError | OSError) and bool(
        re.search(r"\bCUDA\b|is_cuda|\blib(cu|nv)[\w-]*\.so", str(error))
    )
