"""Instructions for memory, control, warps and tensor cores, with what the PTX specification says of each."""

import functools
import operator

import numpy as np

from tests.support.ptx.kernels import WORDS, Example, expecting, module
from tests.support.ptx.scalars import FLOATS, bits, value_of, word_of

LANES = range(32)
VALUES = [(lane * 2654435761 + 12345) % 2**32 for lane in LANES]
GIVEN = [[value] for value in VALUES]
IN, OUT = "ld.global.u32 r2, [in];", "st.global.u32 [out], r3;"


def each(name, body, meaning, before=""):
    """Of one warp, which has its value in r2, and leaves its result in r3."""
    return expecting(name, f"{IN}\n{body}\n{OUT}", GIVEN, [[meaning(lane) % 2**32] for lane in LANES], before)


def _warps():
    sources = {
        "up.b32 r3, r2, 3, 0": lambda lane: lane - 3 if lane >= 3 else lane,
        "down.b32 r3, r2, 5, 31": lambda lane: lane + 5 if lane < 27 else lane,
        "down.b32 r3, r2, 3, 0x181f": lambda lane: lane + 3 if lane % 8 < 5 else lane,
        "bfly.b32 r3, r2, 9, 31": lambda lane: lane ^ 9,
        "idx.b32 r3, r2, 2, 0x101f": lambda lane: lane // 16 * 16 + 2,
    }
    for form, source in sources.items():
        yield each(f"shfl.{form}", f"shfl.sync.{form}, -1;", lambda lane, source=source: VALUES[source(lane)])
    ballot, odd = (
        sum((value % 2) << lane for lane, value in enumerate(VALUES)),
        "and.b32 r4, r2, 1; setp.eq.u32 p0, r4, 1;",
    )
    yield each("vote.ballot", f"{odd} vote.sync.ballot.b32 r3, p0, -1;", lambda lane: ballot)
    for mode, truth in {"all": 0, "any": 1, "uni": 0}.items():
        yield each(
            f"vote.{mode}", f"{odd} vote.sync.{mode}.pred p1, !p0, -1; selp.u32 r3, 1, 0, p1;", lambda _, t=truth: t
        )
    yield each("activemask", f"{odd} mov.u32 r3, 0; @p0 activemask.b32 r3;", lambda lane: ballot * (VALUES[lane] % 2))
    yield each("match", "and.b32 r4, t, 3; match.any.sync.b32 r3, r4, -1;", lambda lane: 0x11111111 << lane % 4)
    yield each("redux.add", "redux.sync.add.u32 r3, r2, -1;", lambda lane: sum(VALUES))
    yield each("redux.min", "redux.sync.min.s32 r3, r2, -1;", lambda lane: min(value_of(v, "s32") for v in VALUES))
    yield each("elect", "elect.sync r4|p0, -1; selp.u32 r4, 1, 0, p0; redux.sync.add.u32 r3, r4, -1;", lambda lane: 1)
    yield each("lanemask", "mov.u32 r3, %lanemask_lt;", lambda lane: 2**lane - 1)
    exchange = "st.shared.u32 [own], r2; %s; xor.b32 r4, own, 4; ld.shared.u32 r3, [r4];"
    for barrier in ("bar.sync 0", "barrier.sync 1, 32", "bar.warp.sync -1"):
        yield each(barrier, exchange % barrier, lambda lane: VALUES[lane ^ 1])
    count = "setp.lt.u32 p0, t, 70; bar.red.popc.u32 r3, 0, p0; bar.red.and.pred p1, 0, p0; @p1 mov.u32 r3, 0;"
    yield expecting("bar.red", f"{count} {OUT}", [[0]] * 100, [[70]] * 100)


def _control():
    loop = "mov.u32 r3, 0; mov.u32 r4, t;\nL: add.u32 r3, r3, r4; sub.u32 r4, r4, 1;"
    loop += "setp.gt.s32 p0, r4, 0; @p0 bra L;"
    yield each("bra", loop, lambda lane: lane * (lane + 1) // 2)
    yield each("exit", "setp.lt.u32 p0, t, 9; mov.u32 r3, r2; @p0 exit;", lambda lane: VALUES[lane] * (lane >= 9))
    yield each("trap", "setp.gt.u32 p0, t, 99; @p0 trap; mov.u32 r3, 1;", lambda lane: 1)
    jump = "and.b32 r4, t, 1; mov.u32 r3, 5;\nTABLE: .branchtargets EVEN, ODD; brx.idx r4, TABLE;"
    jump += "EVEN: mov.u32 r3, 7;\nODD: "
    yield each("brx", jump, lambda lane: 5 if lane % 2 else 7)
    twice = """.func (.param .b32 y) twice(.param .b32 v) {
        .reg .b32 a; ld.param.b32 a, [v]; add.u32 a, a, a; st.param.b32 [y], a; ret; }"""
    call = "{ .param .b32 v; .param .b32 y; st.param.b32 [v], r2; call.uni (y), twice, (v); ld.param.b32 r3, [y]; }"
    yield each("call", call, lambda lane: 2 * VALUES[lane], twice)
    hints = """membar.gl; fence.acq_rel.gpu; nanosleep.u32 1; prefetch.global.L2 [in]; prefetchu.L1 [in];
        createpolicy.fractional.L2::evict_last.b64 x0, 1.0; griddepcontrol.wait; .pragma "nounroll";
        ld.global.L2::cache_hint.u32 r3, [in], x0;"""
    yield each("hints", hints, lambda lane: VALUES[lane])


def _memory():
    yield each("ld.s8", "ld.global.nc.s8 r3, [in+1];", lambda lane: value_of(VALUES[lane] >> 8, "s8"))
    yield each("ldu", "ldu.global.u32 r3, [all_in];", lambda lane: VALUES[0])
    yield each(
        "ld.v2", "ld.global.v2.u16 {h0, h1}, [in]; mov.b32 r3, {h1, h0};", lambda at: VALUES[at] * (2**32 + 1) >> 16
    )
    table = ".const .align 4 .u32 table[2] = {11, 22};"
    yield each("ld.const", "ld.const.u32 r3, [table+4];", lambda lane: 22, table)
    local = ".local .align 4 .b8 mine[8]; st.local.u32 [mine+4], r2; cvta.local.u64 x0, mine; ld.u32 r3, [x0+4];"
    yield each("local", local, lambda lane: VALUES[lane])
    generic = """cvt.u64.u32 x0, own; cvta.shared.u64 x0, x0; st.u32 [x0], r2; isspacep.shared p0, x0;
        isspacep.global p1, x0; cvta.to.shared.u64 x0, x0; @p0 ld.shared.u32 r3, [x0]; @p1 mov.u32 r3, 0;"""
    yield each("cvta", generic, lambda lane: VALUES[lane])
    for size, kept in {"": 32, ", 0": 0, ", 3": 24}.items():
        copy = f"cp.async.ca.shared.global [own], [in], 4{size}; cp.async.commit_group; cp.async.wait_group 0;"
        yield each(f"cp.async{size}", f"{copy} ld.shared.u32 r3, [own];", lambda at, kept=kept: VALUES[at] % 2**kept)
    updates = {
        **{"add.u32": operator.add, "and.b32": operator.and_, "or.b32": operator.or_, "xor.b32": operator.xor},
        **{"max.u32": max, "min.s32": lambda a, b: min(value_of(a, "s32"), value_of(b, "s32"))},
    }
    for name, combine in updates.items():
        for start in (f"atom.shared.{name} r5,", f"red.shared.{name}"):
            body = f"st.shared.u32 [own], 77; bar.sync 0; {start} [s], r2; bar.sync 0; ld.shared.u32 r3, [s];"
            yield each(start, body, lambda lane, combine=combine: functools.reduce(combine, VALUES, 77))
    own = {
        "exch.b32 r4, [out], 9": lambda old: 9,
        "cas.b32 r4, [out], 12345, 9": lambda old: 9 if old == 12345 else old,
        "inc.u32 r4, [out], 0x7fffffff": lambda old: 0 if old >= 2**31 - 1 else old + 1,
        "dec.u32 r4, [out], 0x7fffffff": lambda old: 2**31 - 1 if old >= 2**31 else old - 1,
    }
    for form, new in own.items():
        body = f"st.global.u32 [out], r2; atom.global.{form}; ld.global.u32 r3, [out]; sub.u32 r3, r3, r4;"
        yield each(f"atom.{form}", body, lambda lane, new=new: new(VALUES[lane]) - VALUES[lane])
    for kind, one in {"f32": "0f3f800000", "noftz.f16x2": "r4"}.items():
        body = f"mov.u32 r4, 0x3c003c00; red.global.add.{kind} [all_out+8], {one};"
        body += "bar.sync 0; ld.global.u32 r3, [all_out+8];"
        yield each(f"red.{kind}", body, lambda lane, k=kind: word_of(32, "f32") if k == "f32" else 0x50005000)


def _registers(first, count):
    return "{" + ", ".join(f"r{first + at}" for at in range(count)) + "}"


def _words(rows, kind):
    """Each row's elements, packed into 64-bit words."""
    dtype = FLOATS.get(kind, {"s8": np.int8, "s32": np.int32, "tf32": np.float32}.get(kind))
    data = np.array(rows).astype(dtype).view(np.uint8).reshape(len(rows), -1)
    return np.pad(data, ((0, 0), (0, -data.shape[1] % 16))).view(np.uint64)


def _mma(kind, k, total, a_place, b_place):
    """The places are the specification's, for element i of the lane with a group g and a number t in it."""
    rng = np.random.default_rng(k)
    a, b, c = (rng.integers(-3, 4, shape) for shape in ((16, k), (k, 8), (16, 8)))

    def held(matrix, place):
        return [[matrix[place(lane // 4, lane % 4, i)] for i in range(matrix.size // 32)] for lane in LANES]

    c_place = lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2)  # noqa: E731
    given = np.hstack([_words(held(a, a_place), kind), _words(held(b, b_place), kind), _words(held(c, c_place), total)])
    width = 32 if kind == "tf32" else bits(kind)
    operands = [_registers(4, k * width // 64), _registers(8, k * width // 128), _registers(12, bits(total) // 8)]
    name = f"mma.sync.aligned.m16n8k{k}.row.col.{total}.{kind}.{kind}.{total}"
    loads = "".join(f"ld.global.v4.b32 {_registers(4 + 4 * at, 4)}, [in+{16 * at}];" for at in range(3))
    body = f"{loads} {name} {operands[2]}, {', '.join(operands)}; st.global.v4.b32 [out], {_registers(12, 4)};"
    return expecting(name, body, given, _words(held(a @ b + c, c_place), total))


def _wmma(m, n, layout):
    rng = np.random.default_rng(m)
    a, b = rng.integers(-3, 4, (m, 16)), rng.integers(-3, 4, (16, n))
    given = np.zeros((32, WORDS), np.uint64)
    stored = [each if layout == "row" else each.T for each in (a, b)]
    for at, each in enumerate(stored):
        given.reshape(2, -1).view(np.float16)[at, : each.size] = each.ravel()
    shape, c = f"m{m}n{n}k16", _registers(16, 8)
    body = f""".reg .b32 f<8>; {"".join(f"mov.u32 r{at}, 0;" for at in range(16, 24))}
        wmma.load.a.sync.aligned.{layout}.{shape}.global.f16 {_registers(8, 8)}, [all_in], {stored[0].shape[1]};
        wmma.load.b.sync.aligned.{layout}.{shape}.f16 {(f := _registers(0, 8).replace("r", "f"))}, [all_in+2048];
        wmma.mma.sync.aligned.{layout}.{layout}.{shape}.f32.f32 {c}, {_registers(8, 8)}, {f}, {c};
        wmma.store.d.sync.aligned.row.{shape}.global.f32 [all_out], {c}, {n};"""

    def check(output):
        np.testing.assert_array_equal(output.view(np.float32).ravel()[: m * n].reshape(m, n), a @ b)

    return Example(f"wmma.{shape}.{layout}", module(body), given, check)


def _matrices():
    halves = (
        lambda g, t, i: (g + 8 * (i // 2 % 2), 2 * t + i % 2 + 8 * (i >= 4)),
        lambda g, t, i: (2 * t + i % 2 + 8 * (i >= 2), g),
    )
    quarters = (
        lambda g, t, i: (g + 8 * (i // 4 % 2), 4 * t + i % 4 + 16 * (i >= 8)),
        lambda g, t, i: (4 * t + i % 4 + 16 * (i >= 4), g),
    )
    yield from (_mma("f16", 16, "f32", *halves), _mma("f16", 8, "f16", *halves), _mma("bf16", 16, "f32", *halves))
    yield from (_mma("s8", 32, "s32", *quarters), _mma("e4m3", 32, "f32", *quarters))
    yield _mma("tf32", 8, "f32", lambda g, t, i: (g + 8 * (i % 2), t + 4 * (i >= 2)), lambda g, t, i: (t + 4 * i, g))
    yield from (_wmma(16, 16, "row"), _wmma(32, 8, "col"), _wmma(8, 32, "row"))

    tiles = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    rows, four = tiles.reshape(32, 8).view(np.uint64), _registers(4, 4)
    start, end = f"ld.global.v4.b32 {four}, [in]; mad.lo.u32 r2, t, 16, sm;", f"st.global.v4.b32 [out], {four};"
    for form, seen in {"": tiles, ".trans": tiles.transpose(0, 2, 1)}.items():
        held = np.array([seen[:, lane // 4, 2 * (lane % 4) :][:, :2].ravel() for lane in LANES]).view(np.uint64)
        name = f"matrix.sync.aligned.m8n8.x4{form}.shared.b16"
        load = f"st.shared.v4.b32 [r2], {four}; bar.sync 0; ld{name} {four}, [r2];"
        yield expecting(f"ld{name}", start + load + end, rows, held)
        store = f"st{name} [r2], {four}; bar.sync 0; ld.shared.v4.b32 {four}, [r2];"
        yield expecting(f"st{name}", start + store + end, held, rows)
    words = [np.ascontiguousarray(each).view(np.uint32).reshape(32, 1) for each in (tiles[0], tiles[0].T)]
    yield expecting("movmatrix", f"{IN} movmatrix.sync.aligned.m8n8.trans.b16 r3, r2; {OUT}", *words)


def examples():
    return [*_warps(), *_control(), *_memory(), *_matrices()]
