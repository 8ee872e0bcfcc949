"""Reading what a compiler printed: whose fault it is, where, and what to do about it."""

import re
from collections.abc import Collection

from kernelgate.backends.cuda import preludes
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.builds import BuildExtension
from kernelgate.protocol.faults import MAX_ERROR_CHARS, FaultError

_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:fatal |catastrophic )?error\b.*", re.MULTILINE)
_ABSENT = re.compile(r"((?:cutlass/|cute/|cub/|thrust/|cu[a-z]{3,}|nccl|nv[a-z]+)[\w/.]*): No such file")
_UNKNOWN_NAME = re.compile(
    r'identifier "(\w+)" is undefined|has no member "(\w+)"|\W(\w+)\W (?:was not declared|is not a member of)'
)
_SURPLUS = re.compile(r"incompatible with previous|redefinition of|has already been|calling a __host__ function")
_OF_THE_STAND_IN = r"kernelgate[_/]|cublas|CUBLAS|\bk?CPU\b|is_xla"
# Generated code is full of these, and no header mends them.
_ADVICE = {
    r"(redefinition|multiple definition) of .*PyInit_": (
        "`functions` makes load_inline write a PYBIND11_MODULE, and the sources have one too; keep one of them"
    ),
    r"was not declared in this scope.*\n.*wrap_pybind_function": (
        "each name in `functions` must be a host function that `cpp_sources` declares"
    ),
    r"error: .*conver.*DeprecatedTypeProperties\W+ to \W+c10::ScalarType": (
        "this torch needs `x.scalar_type()` there, not `x.type()`"
    ),
}


def advice(output: str) -> str | None:
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, output)), None)


def no_header_mends(output: str, own_files: Collection[str]) -> bool:
    """A name that is declared twice in torch's files may be one of the lean header's."""
    first = _ERROR.search(output)
    return bool(advice(output) or (first and first[1] in own_files and _SURPLUS.search(first[0])))


def unknown_name(output: str) -> str | None:
    """That of the first error, if it is one."""
    found = (first := _ERROR.search(output)) and _UNKNOWN_NAME.search(first[0])
    return next(filter(None, found.groups())) if found else None


def absent_header(output: str) -> str | None:
    return found[1] if (found := _ABSENT.search(output)) else None


def fault_of(request: BuildExtension, output: str) -> FaultError:
    """For a machine whose compilers are known to work."""
    first = _ERROR.search(output)
    excerpt = "\n".join(output[first.start() if first else 0 :].strip().splitlines()[: 3 if first else 8])
    excerpt = excerpt[:MAX_ERROR_CHARS]
    files = "|".join(map(re.escape, request.files))
    own = re.search(rf"({files})[(:](\d+)", excerpt) or re.search(rf"({files})[(:](\d+)", output)
    place = (own[1], int(own[2])) if own else (None, None)
    if first and first[1] in request.files:
        excerpt = excerpt[excerpt.index("error") :]
    has_replaced = any(name in text for name in preludes.REPLACED for text in request.files.values())
    if re.search(_OF_THE_STAND_IN + r"|cuda::|CUDA[A-Z]" * has_replaced, excerpt):
        why = f"it does not compile with the stand-in's headers, which lack parts of torch and cuBLAS: {excerpt}"
        return FaultError(Reason.NOT_EMULATED, why, *place)
    hint = f" ({text})" if (text := advice(output)) else ""
    return FaultError(FindingKind.COMPILE_ERROR, f"{request.name} does not compile{hint}: {excerpt}", *place)
