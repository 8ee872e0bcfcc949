"""What the machine saw, in words."""

import re

import numpy as np

from kernelgate.devices.ptx.launch import Launch, Region
from kernelgate.devices.ptx.machine import Event, Kind
from kernelgate.devices.ptx.steps import LANES, SPACES
from kernelgate.devices.stand_in.cards import Card
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.faults import FaultKind

GRID_LIMITS, BLOCK_LIMITS = (2**31 - 1, 65_535, 65_535), (1024, 1024, 64)
_VERBS = ("reads", "writes", "atomically updates")


def refusal(launch: Launch, card: Card, registers: int, most_dynamic_shared: int) -> str | None:
    """Why the card would not start it."""
    threads, function = int(np.prod(launch.block)), launch.program.function
    for what, sizes, limits in (("grid", launch.grid, GRID_LIMITS), ("block", launch.block, BLOCK_LIMITS)):
        if not all(1 <= size <= most for size, most in zip(sizes, limits, strict=True)):
            return f"the {what} of {launch.name} is {sizes}; CUDA allows from 1 up to {limits}"
    if threads > (most := function.threads("maxntid") or card.max_threads_per_block):
        return f"a block of {launch.name} has {threads} threads, and may have {most}"
    if not _blocks_by_registers(card, threads, registers):
        needs = f"{threads} threads of {registers} registers each"
        return f"a block of {launch.name} has {needs}; the card has {card.regs_per_multiprocessor} registers for one"
    if launch.shared_bytes > most_dynamic_shared:
        asks = f"{launch.name} asks for {launch.shared_bytes} bytes of dynamic shared memory"
        return f"{asks}, and may have {most_dynamic_shared}; cudaFuncSetAttribute raises that up to the card's limit"
    return None


def _blocks_by_registers(card: Card, threads: int, registers: int) -> int:
    """Each quarter of a multiprocessor hands registers to warps in units of 256."""
    warps = card.regs_per_multiprocessor // 4 // (-(-max(1, registers) // 8) * 256) * 4
    return warps // -(-threads // LANES)


def resident_blocks(card: Card, threads: int, registers: int, shared_bytes: int) -> int:
    """On one multiprocessor at once."""
    by_threads = card.max_threads_per_multi_processor // (-(-threads // LANES) * LANES)
    by_shared = card.shared_memory_per_multiprocessor // (shared_bytes + 1024)
    return min(
        card.max_blocks_per_multi_processor, by_threads, by_shared, _blocks_by_registers(card, threads, registers)
    )


def occupancy(card: Card, threads: int, registers: int, shared_bytes: int) -> float:
    blocks = resident_blocks(card, threads, registers, shared_bytes)
    return blocks * -(-threads // LANES) * LANES / card.max_threads_per_multi_processor


def _index(number: int, sizes: tuple[int, ...]) -> str:
    used = max((at for at, size in enumerate(sizes) if size > 1), default=0) + 1
    index = tuple(map(int, np.unravel_index(number, sizes[:used], order="F")))
    return str(index if used > 1 else index[0])


def _who(launch: Launch, block: int, thread: int) -> str:
    if launch.program.is_cuda:
        return f"thread {_index(thread, launch.block)} of block {_index(block, launch.grid)}"
    return f"warp {thread // LANES} of program {_index(block, launch.grid)}"


def _where(launch: Launch, event: Event) -> str:
    if event.space == SPACES["local"]:
        return f"byte {event.address} of its local arrays, which have {launch.program.local_bytes}"
    regions = launch.regions
    if event.space == SPACES["shared"]:
        regions = [Region(_array(name), array.start, len(array)) for name, array in launch.shared.items()]
        regions = [each for each in regions if each.size] or regions

    def distance(region: Region) -> int:
        return max(region.start - event.address, event.address - region.start - region.size + 1)

    near = min(regions, key=distance, default=None)
    if near is None or (launch.program.is_cuda and distance(near) > max(2**16, 4 * near.size)):
        return f"the address {event.address % 2**64:#x}, which is in no tensor on the card"
    offset, unit = event.address - near.start, near.element_bytes
    if unit:
        return f"element {offset // unit} of {near.name}, which has {near.size // unit}"
    return f"bytes {offset} to {offset + event.size - 1} of {near.name}, which has {near.size}"


def _array(symbol: str) -> str:
    """A C++ symbol of a function's variable ends with the length of its name, and the name."""
    names = (found[2] for found in re.finditer(r"(?=E(\d+)(\w+?)(?:_\d)?$)", symbol) if len(found[2]) == int(found[1]))
    return symbol if " " in symbol else f"the shared array {next(names, symbol)}"


def describe(launch: Launch, event: Event, other_line: str) -> tuple[FaultKind, str]:
    """`other_line` is that of the other party to a race, or of the other barrier."""
    who = f"{_who(launch, event.block, max(0, event.thread))} of {launch.name}"
    if event.kind == Kind.STOP:
        kind, why = launch.program.stops[event.size]
        if kind == Reason.NOT_EMULATED:
            return kind, f"{launch.name} uses {why}, which the emulator does not model"
        return kind, f"{who} {why}"
    if event.kind == Kind.BARRIER:
        others = f"others wait at another ({other_line})" if event.other_site >= 0 else "others never reach it"
        block = _index(event.block, launch.grid)
        return FindingKind.DIVERGENT_BARRIER, f"in block {block} of {launch.name}, some threads wait here; {others}"
    if event.kind == Kind.ABSENT_LANE:
        lane = f"lane {event.other_thread % LANES}, which takes no part"
        return FindingKind.UNINITIALISED, f"{who} shuffles a value from {lane}, and the results depend on it"
    access = f"{who} {_VERBS[event.access]} {_where(launch, event)}"
    if event.kind == Kind.MISALIGNED:
        return FindingKind.MISALIGNED, f"{access}; an access of {event.size} bytes must start at a multiple of that"
    if event.kind == Kind.UNWRITTEN:
        return FindingKind.UNINITIALISED, f"{access}; no thread has written there, and the results depend on it"
    if event.kind == Kind.RACE:
        other = f"{_who(launch, event.other_block, event.other_thread)} writes there ({other_line})"
        order = "with no barrier or wait between them" if event.other_block == event.block else "in any order"
        return FindingKind.RACE, f"{access}; {other}, {order}, and the results depend on which comes first"
    return FindingKind.OUT_OF_BOUNDS, access
