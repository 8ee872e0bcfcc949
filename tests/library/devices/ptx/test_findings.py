"""Faults that a GPU shows only by luck, each beside a kernel that looks alike and is right."""

import numpy as np
import pytest
import torch

from kernelgate.devices.ptx import findings
from kernelgate.devices.stand_in.cards import USUAL
from kernelgate.protocol.faults import FaultError
from tests.support.ptx.kernels import emulate, module

pytestmark = pytest.mark.xdist_group("emulator")
GIVEN = np.arange(1, 129).reshape(-1, 1)
FILL = "ld.global.u32 r2, [in]; st.shared.u32 [own], r2;"
OUT = "st.global.u32 [out], r3;"


def read(distance):
    return f"xor.b32 r4, own, {4 * distance}; ld.shared.u32 r3, [r4];"


# The kind of finding, its line, the faulty kernel, and the change that mends it.
FAULTS = {
    "a read past the end": ("out_of_bounds", 1, f"ld.global.u32 r3, [in+128];\n{OUT}", ("+128", "+124")),
    "a write before the start": ("out_of_bounds", 1, "st.global.u32 [out+-4], t;", ("-4", "4")),
    "a write past a shared array": ("out_of_bounds", 1, "st.shared.u32 [own+3844], t;", ("3844", "3840")),
    "a local array's overrun": (
        "out_of_bounds",
        1,
        ".local .align 4 .b8 a[16]; st.local.u32 [a+16], t;",
        ("+16", "+12"),
    ),
    "a vector off its alignment": ("misaligned", 1, "ld.global.v4.u32 {r2, r3, r4, r5}, [in+8];", ("+8", "+16")),
    "unwritten shared memory": ("uninitialised", 2, f"{FILL} bar.sync 0;\n{read(64)}\n{OUT}", ("256", "128")),
    "garbage that a maximum hides": (
        *("uninitialised", 2),
        f"{FILL} bar.sync 0;\n{read(64)} max.f32 r3, r3, 0f3f800000;\n{OUT}",
        (OUT, ""),
    ),
    "a read before another warp's write": ("race", 2, f"{FILL} /**/\n{read(32)}\n{OUT}", ("/**/", "bar.sync 0;")),
    "a write before another warp's read": (
        *("race", 2),
        f"{FILL} bar.sync 0;\n{read(32)} /**/\nst.shared.u32 [own], 0; {OUT}",
        ("/**/", "bar.sync 0;"),
    ),
    "lanes that do not wait": ("race", 2, f"{FILL} /**/\n{read(1)}\n{OUT}", ("/**/", "bar.warp.sync -1;")),
    "a write that overtakes another lane's read": (
        *("race", 2),
        f"{FILL} bar.sync 0;\n{read(1)} /**/\nst.shared.u32 [own], 0; {OUT}",
        ("/**/", "bar.warp.sync -1;"),
    ),
    "lanes that read while the others write": (
        *("race", 2),
        f"{FILL} bar.sync 0; and.b32 r5, t, 1; setp.eq.u32 p0, r5, 0; @p0 bra WRITE;\n{read(1)} {OUT} exit;\n"
        "WRITE: st.shared.u32 [own], 0;",
        ("own, 4;", "own, 8;"),
    ),
    "a warp's barrier for two warps": ("race", 2, f"{FILL} bar.warp.sync -1;\n{read(32)}\n{OUT}", ("128", "64")),
    "a copy that is not waited for": (
        *("race", 2),
        f"cp.async.ca.shared.global [own], [in], 4; cp.async.commit_group; cp.async.wait_group 1;\n{read(0)}\n{OUT}",
        ("group 1", "group 0"),
    ),
    "blocks that add without atomics": (
        *("race", 2),
        "setp.ne.u32 p0, t, 0; @p0 exit;\nld.global.u32 r3, [all_out]; add.u32 r3, r3, 1; st.global.u32 [all_out], r3;",
        ("st.global.u32 [all_out], r3", "red.global.add.u32 [all_out], 1"),
    ),
    "blocks that store other values": ("race", 1, "st.global.u32 [all_out], r0;", ("r0", "7")),
    "a sum that one block clears": (
        *("race", 1),
        "setp.eq.u32 p0, r0, 0; @p0 st.global.u32 [all_out], 0; red.global.add.u32 [all_out], 1;",
        ("@p0 st.global.u32 [all_out], 0;", ""),
    ),
    "two barriers for one": (
        *("divergent_barrier", None),
        "setp.lt.u32 p0, t, 32; @p0 bra OTHER;\nbar.sync 0; exit;\nOTHER: bar.sync 0;",
        ("t, 32", "t, 0"),
    ),
    "threads that go round a barrier": (
        *("divergent_barrier", 2),
        "setp.lt.u32 p0, t, 40; @p0 bra PAST;\nbar.sync 0;\nPAST: setp.ne.u32 p1, t, 0; @p1 bra END; exit;\nEND:",
        ("bra PAST", "bra END"),
    ),
    "a shuffle that waits for lanes at a barrier": (
        *("divergent_barrier", 2),
        "setp.ge.u32 p0, t, 8; @p0 bra PAST;\nshfl.sync.bfly.b32 r3, t, 1, 31, 0xffff;\nPAST: bar.sync 0;",
        ("0xffff", "0xff"),
    ),
    "a shuffle from a lane that has left": (
        *("uninitialised", 2),
        f"setp.ge.u32 p0, t, 20; @p0 exit;\nshfl.sync.bfly.b32 r3, t, 4, 31, -1;\n{OUT}",
        ("t, 4,", "t, 2,"),
    ),
    "a trap": ("crashed", 1, "setp.eq.u32 p0, t, 5; @p0 trap;", ("t, 5", "t, 500")),
}


@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_in_one_run_and_its_look_alike_passes(name, turn):
    kind, line, body, (fault, mend) = FAULTS[name]
    with pytest.raises(FaultError) as caught:
        emulate(module(body), GIVEN, blocks=2, turn=turn)
    found = caught.value.fault
    assert (found.kind, found.line) == (kind, line or found.line), found
    assert fault in body
    emulate(module(body.replace(fault, mend)), GIVEN, blocks=2, turn=turn)


def test_a_race_names_both_lines():
    with pytest.raises(
        FaultError, match=r"reads bytes .* of the shared array s.*writes there \(test.cu:1\).*test.cu:2"
    ):
        emulate(module(FAULTS["a read before another warp's write"][2].replace("/**/", "")), GIVEN[:64], turn=1)


def test_a_race_whose_value_is_thrown_away_is_no_fault():
    output, _ = emulate(module(f"{FILL}\n{read(32)}\nst.global.u32 [out], r2;"), GIVEN)
    assert output[:, 0].tolist() == GIVEN[:, 0].tolist()


def test_triton_may_rely_on_the_order_within_a_warp_but_not_between_warps():
    emulate(module(f"{FILL}\n{read(1)}\n{OUT}"), GIVEN, is_cuda=False)
    with pytest.raises(FaultError, match=r"warp . of program 0"):
        emulate(module(f"{FILL}\n{read(32)}\n{OUT}"), GIVEN, is_cuda=False)


def test_lanes_may_count_on_running_in_step_through_volatile_memory():
    rounds = (
        f"ld.volatile.shared.u32 r4, [own+{4 * far}]; add.u32 r2, r2, r4; st.volatile.shared.u32 [own], r2;"
        for far in (32, 16, 8, 4, 2, 1)
    )
    body = f"{FILL} bar.sync 0; setp.ge.u32 p0, t, 32; @p0 exit; {''.join(rounds)} ld.shared.u32 r3, [own]; {OUT}"
    assert emulate(module(body), GIVEN[:64])[0][0, 0] == GIVEN[:64].sum()


def test_the_first_active_lane_may_write_for_its_warp():
    body = f"""{FILL} activemask.b32 r4; mov.u32 r5, %lanemask_lt; and.b32 r4, r4, r5; setp.eq.u32 p0, r4, 0;
        @p0 st.global.u32 [all_out], r2;"""
    assert emulate(module(body), GIVEN[:32])[0][0, 0] == GIVEN[0, 0]


def test_lanes_meet_again_after_code_that_the_compiler_put_last():
    body = f"""setp.lt.u32 p0, t, 5; @p0 bra RARE;
        BACK: activemask.b32 r3; {OUT} exit;
        RARE: add.u32 r2, t, 1; bra BACK;"""
    assert set(emulate(module(body), GIVEN)[0][:, 0]) == {2**32 - 1}


def test_threads_that_take_turns_at_a_lock_all_get_it():
    body = """WAIT: atom.global.cas.b32 r2, [all_out+8], 0, 1; setp.ne.u32 p0, r2, 0; @p0 bra WAIT; membar.gl;
        ld.global.u32 r3, [all_out]; add.u32 r3, r3, 1; st.global.u32 [all_out], r3;
        membar.gl; atom.global.exch.b32 r2, [all_out+8], 0;"""
    output, seen = emulate(module(body), GIVEN, blocks=2)
    assert output[0, 0] == 128
    assert "not checked for races" in next(iter(seen.notes))


def test_an_endless_loop_spends_the_budget():
    with pytest.raises(FaultError) as caught:
        emulate(module("AGAIN: bra AGAIN;"), GIVEN, budget=100)
    assert caught.value.fault.kind == "too_large"


def test_many_threads_of_the_host_give_the_same_results(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    given = np.arange(64 * 512).reshape(-1, 1)
    body = f"{FILL} bar.sync 0; {read(32)} {OUT} red.global.add.u64 [all_out+8], 1;"
    output, _ = emulate(module(body), given, blocks=512)
    assert (output[:, 0] == given[:, 0] ^ 32).all()
    assert output[0, 1] == len(given)


@pytest.mark.parametrize(("stride", "is_bad"), [(4, False), (128, True)])
def test_strided_accesses_are_uncoalesced_and_conflict(stride, is_bad):
    body = f"""mad.wide.u32 x0, t, {stride}, all_in; ld.global.u32 r3, [x0]; ld.global.u32 r3, [x0];
        mad.lo.u32 r4, t, {stride}, sm; st.shared.u32 [r4], r3;"""
    traffic = emulate(module(body), GIVEN[:32])[1].kernels[0].traffic
    assert (traffic.uncoalesced, traffic.bank_conflicts) == (is_bad, is_bad)
    assert (traffic.least_bytes, traffic.moved_bytes) == ((1024, 2048) if is_bad else (128, 256))


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "share"),
    [(256, 32, 0, 1), (256, 64, 0, 0.5), (32, 16, 0, 0.5), (128, 32, 100_000, 0.125), (1024, 72, 0, 0)],
)
def test_occupancy_is_limited_by_whatever_runs_out_first(threads, registers, shared, share):
    assert findings.occupancy(USUAL, threads, registers, shared) == share
