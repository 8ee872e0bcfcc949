"""A PTX module with its variables in memory, and its kernels as the machine runs them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelgate.devices.ptx import flow, steps, syntax
from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.machine import Machine
from kernelgate.devices.ptx.steps import LANES, SPACES, Late, Step
from kernelgate.devices.ptx.translation import Translator
from kernelgate.model.codes import Reason
from kernelgate.protocol.faults import FaultKind

ALIGNMENT = 256


def aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size]


@dataclass(frozen=True, eq=False)
class Program:
    machine: Machine
    function: syntax.Function
    steps: np.ndarray
    lists: np.ndarray
    constants: np.ndarray
    late: dict[Late, int]  # the rows of `constants` that each launch fills
    slot_count: int
    parameters: list[range]
    variables: dict[str, tuple[int, int]]  # the start and size of those in global or constant memory
    shared: dict[str, range]
    dynamic_shared: int  # its address
    local_bytes: int
    grains: tuple[int, int]  # of global and shared memory
    is_cuda: bool  # C++, whose rules are stricter than those that Triton's compiler needs
    lanes_may_part: bool  # Triton's compiler counts on lanes that run in step, and so does code with `__activemask()`
    is_ordered: bool  # its threads signal to each other through memory
    sites: list[tuple[str, int] | None]
    stops: list[tuple[FaultKind, str]]

    @property
    def static_shared_bytes(self) -> int:
        return sum(map(len, self.shared.values()))

    @property
    def not_modelled(self) -> list[str]:
        return [why for kind, why in self.stops[1:] if kind == Reason.NOT_EMULATED]


class Image:
    """`is_own` says whether a source file is the submission's."""

    def __init__(self, machine: Machine, text: str, is_own: Callable[[str], bool], *, is_cuda: bool) -> None:
        self._machine, self._is_own, self._is_cuda = machine, is_own, is_cuda
        self.module = syntax.parse(text)
        self.memory: dict[str, np.ndarray] = {}
        self.program = functools.cache(self._translate)

    def address_of(self, name: str) -> int:
        if name not in self.memory:
            variable = self.module.variables[name]
            self.memory[name] = memory = aligned_zeros(variable.size)
            values = np.array([self._initial(value, variable.kind) for value in variable.values], np.uint64)
            data = values.astype(f"u{syntax.size_of(variable.kind)}").view(np.uint8)
            memory[: len(data)] = data
        return int(self.memory[name].ctypes.data)

    def _initial(self, value: str, kind: str) -> int:
        found = re.fullmatch(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?", value)
        if found is None:
            return syntax.number(value, kind)
        return self.address_of(found[1]) + int(found[2] or 0) if found[1] in self.module.variables else 0

    def _translate(self, name: str) -> Program:
        machine, files = self._machine, self.module.files
        c = Context(machine.codes, machine.updates, self.module, self.address_of)
        c.is_cuda = self._is_cuda
        translator = Translator(c, {number for number, path in files.items() if self._is_own(path)})
        translator.kernel(self.module.functions[name])
        flat, numbers = flow.arranged(c.steps, list(c.constants.values()))
        rows, lists = [], list[int]()
        for step in flat:
            a, b, third, *_ = [*(numbers[slot] for slot in step.sources), 0, 0, 0]
            guard, d = (-1 if slot is None else numbers[slot] for slot in (step.guard, step.d))
            operands = [d, a, b, third if step.offset is None else step.offset]
            listed = [numbers[slot] for slot in (*step.reads, *step.writes)]
            code = machine.codes[step.code]
            rows.append([code, guard, step.negated, *operands, len(lists), len(listed), step.x, step.y, step.site])
            lists += listed
        constants = np.zeros((len(c.constants), LANES), np.uint64)
        for row, value in zip(constants, c.constants, strict=True):
            row[:] = 0 if isinstance(value, Late) else value
        return Program(
            machine=machine,
            function=self.module.functions[name],
            steps=np.array(rows, np.int32),
            lists=np.array(lists, np.int32),
            constants=constants,
            late={value: at for at, value in enumerate(c.constants) if isinstance(value, Late)},
            slot_count=max(numbers.values()) + 1,
            parameters=translator.parameters,
            variables={name: (self.address_of(name), len(self.memory[name])) for name in sorted(c.variables)},
            shared=c.shared,
            dynamic_shared=c.next_shared,
            local_bytes=c.largest_frame,
            grains=(_grain(flat, "global"), _grain(flat, "shared")),
            is_cuda=self._is_cuda,
            lanes_may_part=self._is_cuda and not c.asks_for_active_lanes,
            is_ordered=c.has_fence and _listens(flat, machine.updates),
            sites=[line and (files[line[0]], line[1]) for line in translator.sites],
            stops=c.stops,
        )


def _grain(flat: list[Step], space: str) -> int:
    """Log2 of the narrowest write, which is as finely as writes need to be recorded."""
    there = [step for step in flat if step.code in ("store", "update") and step.y & 3 in (0, SPACES[space])]
    sizes = [step.x * (len(step.reads) if step.code == "store" else 1) for step in there]
    return min([16, *sizes]).bit_length() - 1


def _listens(flat: list[Step], updates: list[str]) -> bool:
    """Whether it reads a flag or a counter that another thread may be changing."""
    used = {slot for step in flat for slot in step.used}
    return any(
        (step.code == "load" and step.y & steps.VOLATILE and step.y & 3 != SPACES["shared"])
        or (step.code == "update" and step.d in used and "." not in updates[step.y >> steps.OPERATION_SHIFT])
        for step in flat
    )
