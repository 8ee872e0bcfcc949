"""What answers an extension's calls to CUDA. native/runtime.cpp passes each on by the name of a method here."""

import ctypes
import functools
import re
import struct
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

from kernelgate.backends import builds, emulation, watch
from kernelgate.backends.base import Launch as SeenLaunch
from kernelgate.backends.cuda import products
from kernelgate.backends.cuda.lines import Lines
from kernelgate.backends.cuda.pointers import Pointers
from kernelgate.devices.ptx import findings
from kernelgate.devices.ptx.launch import Launch, Region
from kernelgate.devices.ptx.program import Image, Program
from kernelgate.devices.stand_in import sight
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import is_out_of_memory
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.builds import FOLDER

_INVALID, _NO_MEMORY = 1, 2
_PTX_ENTRY = 1
_HOST = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int)
# By the numbers of cudaDeviceAttr.
_ATTRIBUTES: dict[int, str | int] = {
    **dict(enumerate([*findings.BLOCK_LIMITS, *findings.GRID_LIMITS], 2)),
    **{1: "max_threads_per_block", 8: "shared_memory_per_block", 9: 2**16, 10: "warp_size", 13: "clock_rate"},
    **{12: "regs_per_multiprocessor", 16: "multi_processor_count", 36: "memory_clock_rate", 37: "memory_bus_width"},
    **{38: "L2_cache_size", 39: "max_threads_per_multi_processor", 75: "major", 76: "minor"},
    **{81: "shared_memory_per_multiprocessor", 82: "regs_per_multiprocessor", 97: "shared_memory_per_block_optin"},
    **{106: "max_blocks_per_multi_processor", 111: 1024},
}


@dataclass
class _Unit:
    """One compiled file."""

    text: str
    kernels: dict[str, CompiledKernel]
    lines: Lines

    @functools.cached_property
    def image(self) -> Image:
        return Image(builds.machine(), self.text, lambda path: bool(_built_file(path)), is_cuda=True)

    def locate(self, path: str, line: int) -> tuple[str, int]:
        return self.lines.of(_built_file(path), line)


def _built_file(path: str) -> str:
    found = re.search(rf"/{FOLDER}/(?:\./)?((?:inline|source|scratch|machine)/.*)", path)
    return found[1] if found else ""


def _text(address: int) -> str:
    return ctypes.string_at(address).decode()


def _refuse(call: str) -> NoReturn:
    why = f"it calls {call}, which the emulator does not model"
    watch.current.stop(watch.current.fault_here(Reason.NOT_EMULATED, why))


def _ptx_in(wrapper: int) -> str:
    """A fat binary is a header and a row of entries, each with a header that gives its kind and sizes."""
    start = ctypes.c_uint64.from_address(wrapper + 8).value
    header, size = struct.unpack("<6xHQ", ctypes.string_at(start, 16))
    data = ctypes.string_at(start + header, size)
    while data:
        kind, header, size = struct.unpack_from("<H2xIQ", data)
        if kind == _PTX_ENTRY:
            return data[header : header + size].rstrip(b"\0").decode(errors="replace")
        data = data[header + size :]
    return ""


class Runtime:
    def __init__(self) -> None:
        source = Path(__file__).with_name("native") / "allocations.cpp"
        self._library = ctypes.CDLL(str(builds.library([source], with_torch=True)), ctypes.RTLD_GLOBAL)
        self._pointers, self._host = Pointers(self._library), _HOST(self._answer)
        ctypes.c_void_p.in_dll(self._library, "kernelgate_host").value = ctypes.cast(self._host, ctypes.c_void_p).value
        self._units: dict[int, _Unit] = {}
        self._symbols: dict[int, tuple[_Unit, str]] = {}
        self._allowed_shared: dict[int, int] = {}
        self._allocated: dict[int, torch.Tensor] = {}
        self._card_name = ctypes.create_string_buffer(sight.now.card.name.encode())

    def expect(self, kernels: dict[str, CompiledKernel], lines: Lines) -> None:
        """Before an extension is loaded, which registers its code."""
        self._expected = kernels, lines
        if kernels:
            self._library.kernelgate_record()

    def _answer(self, name: bytes, values: Any, count: int) -> int:
        """No exception can pass through C++. A fault is kept, and raised when the call of the submission ends."""
        now = watch.current
        try:
            try:
                return getattr(self, name.decode())(*values[:count]) or 0
            except Exception as error:
                traceback.print_exc()
                kind = FindingKind.OVER_LIMIT if is_out_of_memory(error) else Reason.NOT_EMULATED
                now.stop(now.fault_here(kind, f"the emulator cannot serve it: {error!r}"))
        except watch.Stop as stop:
            if now is watch.UNWATCHED:
                now.fault = None
                print(f"kernelgate: {stop}", file=sys.stderr)
                sight.cannot(str(stop))
            return _INVALID

    def add_image(self, wrapper: int) -> None:
        self._units[wrapper] = _Unit(_ptx_in(wrapper), *self._expected)

    def add_symbol(self, wrapper: int, stub: int, name: int) -> None:
        self._symbols[stub] = self._units[wrapper], _text(name)

    def refuse(self, name: int) -> None:
        _refuse(builds.demangled(_text(name)))

    def fact(self, name: int) -> int:
        value = getattr(sight.now.card, _text(name))
        return ctypes.addressof(self._card_name) if isinstance(value, str) else int(value)

    def attribute(self, number: int) -> int:
        if (found := _ATTRIBUTES.get(number)) is None:
            _refuse(f"cudaDeviceGetAttribute with the attribute {number}")
        return found if isinstance(found, int) else int(getattr(sight.now.card, found))

    def allocate(self, result: int, size: int) -> int:
        if size > sight.now.card.total_memory:
            return _NO_MEMORY
        memory = torch.full([size], 0xFF, dtype=torch.uint8)
        self._allocated[memory.data_ptr()] = memory
        ctypes.c_uint64.from_address(result).value = memory.data_ptr()
        return 0

    def free(self, address: int) -> int:
        return _INVALID if address and self._allocated.pop(address, None) is None else 0

    def check_range(self, address: int, size: int) -> None:
        """The host's own memory has no known bounds."""
        extent = self._pointers.extent(address)
        if extent and address < sum(extent) < address + size:
            why = f"it copies or sets {size} bytes, from byte {address - extent[0]} of a tensor that has {extent[1]}"
            watch.current.stop(watch.current.fault_here(FindingKind.OUT_OF_BOUNDS, why))

    def _variable(self, unit: _Unit, name: str) -> Region:
        region = Region(builds.demangled(name), unit.image.address_of(name), len(unit.image.memory[name]))
        return self._pointers.variables.setdefault(region.start, region)

    def symbol(self, result: int, stub: int, needed: int) -> int:
        if stub not in self._symbols or needed > (variable := self._variable(*self._symbols[stub])).size:
            return _INVALID
        ctypes.c_uint64.from_address(result).value = variable.start
        return 0

    def _kernel(self, stub: int) -> tuple[Program, CompiledKernel]:
        unit, name = self._symbols[stub]
        return unit.image.program(name), unit.kernels[name]

    def _most_shared(self, stub: int) -> int:
        usual = sight.now.card.shared_memory_per_block - self._kernel(stub)[1].shared_bytes
        return self._allowed_shared.get(stub, usual)

    def allow_shared(self, stub: int, size: int) -> int:
        if size + self._kernel(stub)[1].shared_bytes > sight.now.card.shared_memory_per_block_optin:
            return _INVALID
        self._allowed_shared[stub] = size
        return 0

    def needs(self, stub: int, result: int) -> None:
        (program, kernel), card = self._kernel(stub), sight.now.card
        sizes = range(program.function.threads("maxntid") or card.max_threads_per_block, 0, -32)
        threads = next(size for size in sizes if findings.resident_blocks(card, size, kernel.registers, 0))
        needs = kernel.registers, kernel.shared_bytes, threads, self._most_shared(stub)
        (ctypes.c_int64 * 4).from_address(result)[:] = list(needs)

    def resident_blocks(self, stub: int, threads: int, shared: int) -> int:
        kernel = self._kernel(stub)[1]
        return findings.resident_blocks(sight.now.card, threads, kernel.registers, kernel.shared_bytes + shared)

    def launch(self, stub: int, values: int, shared: int, *sizes: Any) -> None:
        (unit, _), (program, kernel), now = self._symbols[stub], self._kernel(stub), watch.current
        if now.fault is not None:
            raise watch.Stop
        places = (ctypes.c_uint64 * len(program.parameters)).from_address(values)
        arguments = [ctypes.string_at(at, len(each)) for at, each in zip(places, program.parameters, strict=True)]
        regions = self._pointers.regions(arguments, [self._variable(unit, name) for name in program.variables])
        launch = Launch(program, kernel.name, sizes[:3], sizes[3:], shared, arguments, regions)
        if why := findings.refusal(launch, sight.now.card, kernel.registers, self._most_shared(stub)):
            now.stop(now.fault_here(FindingKind.BAD_LAUNCH, why))
        hints = dict(zip("xyz", launch.block, strict=True))
        now.note(SeenLaunch(kernel.variant, launch.grid, {}, hints))
        emulation.run(launch, kernel.model_copy(update={"shared_bytes": kernel.shared_bytes + shared}), unit.locate)

    def product(self, *values: int) -> int:
        return products.multiply(self._pointers, *values)


started = functools.cache(Runtime)
