"""The compiled half of the emulator, in native/, as Python calls it."""

import ctypes
from ctypes import POINTER, c_int64, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path

SOURCES = Path(__file__).with_name("native")
FLAGS = (
    *("-std=c++17", "-O3", "-march=native", "-pthread"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-strict-aliasing"),
)
MOST_SUSPICIONS = 8


class Kind(IntEnum):
    NONE, OUT_OF_BOUNDS, MISALIGNED, RACE, UNWRITTEN, ABSENT_LANE, BARRIER, STOP, OVER_BUDGET = range(9)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Setup(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "steps lists constants regions shared"),
        *_fields(c_int64, "step_count constant_count slot_count region_count shared_count local_bytes"),
        *_fields(c_int64 * 3, "grid block"),
        *_fields(c_int64, "global_grain shared_grain checks_races checks_lanes"),
    )


class Luck(ctypes.Structure):
    _fields_ = _fields(c_int64, "reverse apart stale garbage only_site")


class Event(ctypes.Structure):
    _fields_ = _fields(c_int64, "kind site block thread space access size address other_site other_block other_thread")


class Tally(ctypes.Structure):
    _fields_ = (
        ("fault", Event),
        ("suspicions", Event * MOST_SUSPICIONS),
        *_fields(c_int64, "suspicion_count work unshadowed unsaved"),
        *_fields(c_int64, "sectors distinct_sectors requests uncoalesced shared_requests bank_conflicts"),
    )


class Machine:
    def __init__(self, library: Path) -> None:
        self.calls = calls = ctypes.CDLL(str(library))
        calls.kg_names.restype = ctypes.c_char_p
        calls.kg_open.restype, calls.kg_open.argtypes = c_void_p, [POINTER(Setup), POINTER(Luck)]
        calls.kg_run.restype, calls.kg_run.argtypes = POINTER(Tally), [c_void_p, c_void_p, *[c_int64] * 3]
        calls.kg_digest.restype, calls.kg_digest.argtypes = c_uint64, [c_void_p]
        calls.kg_stored.argtypes = [c_void_p, *[c_int64] * 4, c_void_p]
        calls.kg_close.argtypes = [c_void_p, c_int64]
        codes, updates = calls.kg_names().decode().split("\n\n")
        self.codes = {name: code for code, name in enumerate(codes.split())}
        self.updates: list[str] = updates.split()
