"""Branches, barriers, and what the lanes of a warp do together."""

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.instructions.integers import extended
from kernelgate.devices.ptx.instructions.table import sources, translates
from kernelgate.devices.ptx.steps import LANES, Slot, Step, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError
from kernelgate.model.codes import FindingKind

_WAITS, _ONE_LINE = 1, 2
_LANE = tuple(range(LANES))


@translates("bra")
def _branch(c: Context, i: Instruction) -> None:
    c.guarded(Step("branch", x=c.target(i.operands[0])))


@translates("exit")
def _exit(c: Context, i: Instruction) -> None:
    c.guarded(Step("exit"))


@translates("trap")
def _trap(c: Context, i: Instruction) -> None:
    c.stop(FindingKind.CRASHED, "traps")


@translates("bar", "barrier")
def _barrier(c: Context, i: Instruction) -> Value | None:
    if i.take("warp") and i.take("sync"):
        c.converge(c.read(i.operands[0]), anywhere=True)
        return None
    action, reduction = i.take("sync", "arrive", "red"), i.take("popc", "and", "or")
    if "cluster" in i.unread:
        raise NotModelledError
    name, *count = [c.read(each) for each in (i.operands[1:-1] if reduction else i.operands)]
    vote = c.read(i.operands[-1]) if reduction else c.slot(0)
    vote = c.do("xor", vote, 1) if reduction == "and" else vote
    # CUDA C++ demands that all threads reach the same `__syncthreads()`. PTX lets warps reach different ones.
    is_aligned = i.opcode == "bar" or "aligned" in i.unread
    flags = _WAITS * (action != "arrive") | _ONE_LINE * (c.is_cuda and is_aligned)
    votes = c.fresh() if reduction else None
    c.guarded(Step("barrier", votes, [name, count[0] if count else c.slot(0), vote], flags))
    if votes is None or reduction == "popc":
        return votes
    return c.compare("u32", votes, "=" if reduction == "and" else ">", 0)


def _together(c: Context, code: str, *values: Slot, x: int = 0) -> Slot:
    """Lanes whose guard fails take no part."""
    result = c.fresh()
    c.guarded(Step(code, result, values, x))
    return result


def _members(c: Context, i: Instruction) -> Slot:
    if not i.take("sync"):
        raise NotModelledError
    c.converge(members := c.read(i.operands.pop()))
    return members


def _both(c: Context, i: Instruction, value: Value, truth: Value) -> None:
    for target, result in zip(i.operands[0].split("|"), (value, truth), strict=False):
        c.write(target, result)


@translates("activemask")
def _active(c: Context, i: Instruction) -> Value:
    c.asks_for_active_lanes = True
    return _together(c, "active")


@translates("shfl")
def _shuffle(c: Context, i: Instruction) -> None:
    _members(c, i)
    (value, given, limits), mode = sources(c, i), i.take("up", "down", "bfly", "idx")
    given, segment = c.bits(given, 0, 5), c.bits(limits, 8, 5)
    codes = {"up": "sub", "down": "add", "bfly": "xor"}
    lane = c.do(codes[mode], _LANE, given) if mode in codes else c.do("lop3", segment, _LANE, given, x=0xCA)
    edge = c.do("lop3", segment, _LANE, c.bits(limits, 0, 5), x=0xCA)
    is_valid = c.compare("s32", lane, ">=" if mode == "up" else "<=", edge)
    _both(c, i, _together(c, "shuffle", value, c.do("select", lane, _LANE, is_valid)), is_valid)


@translates("vote")
def _vote(c: Context, i: Instruction) -> Value:
    members, mode = _members(c, i), i.take("all", "any", "uni", "ballot")
    ayes = c.do("and", _together(c, "ballot", *sources(c, i)), members)
    if mode == "ballot":
        return ayes
    none = c.compare("u32", ayes, "=", 0)
    every = c.compare("u32", ayes, "=", c.do("and", _together(c, "active"), members))
    return every if mode == "all" else c.do("or", none, every) if mode == "uni" else c.do("xor", none, 1)


@translates("match")
def _match(c: Context, i: Instruction) -> Value | None:
    members = _members(c, i)
    equal = c.do("and", _together(c, "match", extended(c, sources(c, i)[0], i.kind)), members)
    if i.take("any", "all") == "any":
        return equal
    all_agree = c.compare("u32", equal, "=", c.do("and", _together(c, "active"), members))
    _both(c, i, c.do("select", equal, 0, all_agree), all_agree)
    return None


@translates("redux", floats=False)
def _reduce(c: Context, i: Instruction) -> Value:
    members, operation = _members(c, i), i.take("add", "min", "max", "and", "or", "xor") or ""
    name = f"{operation}.{i.kind}" if operation in ("min", "max") else operation
    return _together(c, "reduce", *sources(c, i), members, x=c.updates.index(name))


@translates("elect")
def _elect(c: Context, i: Instruction) -> None:
    present = c.do("and", _members(c, i), _together(c, "active"))
    leader = c.do("sub", 64, c.do("length", c.do("brev", present)))
    _both(c, i, leader, c.compare("u32", leader, "=", _LANE))
