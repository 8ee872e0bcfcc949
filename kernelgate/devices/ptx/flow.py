"""Putting steps in the order in which parted lanes meet again, and giving their values few slots."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kernelgate.devices.ptx.steps import VOLATILE, Slot, Step

_ENDINGS = ("branch", "exit", "stop")


@dataclass(eq=False)
class _Block:
    number: int
    steps: list[Step] = field(default_factory=list)
    target: "_Block | None" = None
    below: "_Block | None" = None  # where it goes if it does not branch

    @property
    def successors(self) -> list["_Block"]:
        return [block for block in (self.below, self.target) if block]


def arranged(steps: list[Step], constants: list[Slot]) -> tuple[list[Step], dict[Slot, int]]:
    """The steps without labels, with each branch's x as the place of its target, and each slot's number."""
    blocks = _in_order(_blocks(_without_copies(steps)))
    starts, flat = {}, list[Step]()
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        starts[block] = len(flat)
        flat += block.steps
        flat += [Step("branch")] * (block.below not in (None, following))
    for block, end in zip(blocks, [*list(starts.values())[1:], len(flat)], strict=True):
        last = starts[block] + len(block.steps) - 1
        for at, target in ((last, block.target), (last + 1, block.below)):
            if target and at < end:
                flat[at].x = starts[target]
                flat[at].y = any(map(_sees_others, flat[starts[target] : at]))
    return flat, _numbered(blocks, starts, constants)


def _sees_others(step: Step) -> bool:
    return step.code == "update" or (step.code == "load" and bool(step.y & VOLATILE))


def _without_copies(steps: list[Step]) -> Iterator[Step]:
    """A result that is only moved to its register is computed there."""
    mentions = Counter(slot for step in steps for slot in (*step.used, *step.defined))
    last = None
    for step in steps:
        is_copy = last and step.code == "mov" and step.sources[0] == last.d and mentions[last.d] == 2
        if last and is_copy and last.guard is None and last.code not in ("barrier", "update"):
            last.d, last.guard, last.negated = step.d, step.guard, step.negated
        else:
            yield (last := step)


def _blocks(steps: Iterable[Step]) -> list[_Block]:
    blocks, labelled = [_Block(0)], {}
    for step in steps:
        block = blocks[-1]
        if step.code != "label":
            block.steps.append(step)
        if step.code in (*_ENDINGS, "label"):
            blocks.append(_Block(len(blocks)))
            block.below = blocks[-1] if step.code == "label" or step.guard is not None else None
        if step.code == "label":
            labelled[step.x] = blocks[-1]
    for block in blocks:
        if block.steps and block.steps[-1].code == "branch":
            block.target = labelled[block.steps[-1].x]
    return blocks


def _in_order(blocks: list[_Block]) -> list[_Block]:
    """Each block follows all that lead to it, and what leaves a loop follows the whole loop."""
    before: dict[_Block, set[_Block]] = {blocks[0]: set()}
    loops: defaultdict[_Block, set[_Block]] = defaultdict(set)  # the ends of each, by its head
    path = {blocks[0]: iter(blocks[0].successors)}
    while path:
        block = next(reversed(path))
        if (successor := next(path[block], None)) is None:
            del path[block]
        elif successor in path:
            loops[successor].add(block)
        else:
            if successor not in before:
                path[successor] = iter(successor.successors)
            before.setdefault(successor, set()).add(block)
    waits = {block: set(earlier) for block, earlier in before.items()}
    for head, ends in loops.items():
        body, open_blocks = {head}, list(ends)
        while open_blocks:
            if (block := open_blocks.pop()) not in body:
                body.add(block)
                open_blocks += [*before[block], *loops.get(block, ())]
        for block in body:
            for outside in set(block.successors) - body:
                waits[outside] |= set() if block in loops.get(outside, ()) else ends
    return _sorted(waits)


def _sorted(waits: dict[_Block, set[_Block]]) -> list[_Block]:
    after = defaultdict(list)
    for block, earlier in waits.items():
        for other in earlier:
            after[other].append(block)
    order, ready = [], list[tuple[int, _Block]]()
    while waits:
        # Where a loop has two entries, nothing may be ready.
        block = heapq.heappop(ready)[1] if ready else min(waits, key=lambda block: block.number)
        order.append(block)
        del waits[block]
        for later in (later for later in after[block] if later in waits):
            waits[later].discard(block)
            if not waits[later]:
                heapq.heappush(ready, (later.number, later))
    return order


def _numbered(blocks: list[_Block], starts: dict[_Block, int], constants: list[Slot]) -> dict[Slot, int]:
    """Values share a slot unless their lives overlap. A warp's slots then fit the processor's cache."""
    numbers = {slot: at for at, slot in enumerate(constants)}
    first: dict[Slot, int] = {}
    last: dict[Slot, int] = {}
    needs, kills = {}, {}
    for block in blocks:
        needed, killed = set[Slot](), set[Slot]()
        for at, step in enumerate(block.steps, starts[block]):
            needed.update(slot for slot in step.used if slot not in killed and slot not in numbers)
            killed.update(step.defined if step.guard is None else ())
            for slot in (*step.used, *step.defined):
                first.setdefault(slot, at)
                last[slot] = at
        needs[block], kills[block] = needed, killed
    is_settled = False
    while not is_settled:
        is_settled = True
        for block in reversed(blocks):
            count = len(needs[block])
            for successor in block.successors:
                needs[block] |= needs[successor] - kills[block]
            is_settled &= len(needs[block]) == count
    for block in blocks:  # a value that a loop carries lives through all of it
        for head in (head for head in block.successors if starts[head] <= starts[block]):
            for slot in needs[head]:
                first[slot] = min(first[slot], starts[head])
                last[slot] = max(last[slot], starts[block] + len(block.steps))
    taken: list[tuple[int, int]] = []
    for slot in sorted(first.keys() - numbers.keys(), key=first.__getitem__):
        numbers[slot] = heapq.heappop(taken)[1] if taken and taken[0][0] < first[slot] else len(constants) + len(taken)
        heapq.heappush(taken, (last[slot], numbers[slot]))
    return numbers
