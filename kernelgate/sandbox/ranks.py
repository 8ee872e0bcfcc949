"""Several sandboxes that run one submission as the ranks of a job. The judge passes their collectives on.

It sees every rank's order of collectives, so what would hang a real job is named at once.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from kernelgate.model.codes import FindingKind
from kernelgate.model.ranks import Communication
from kernelgate.protocol.collectives import RETURN, Post
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.message import Reply, Request
from kernelgate.sandbox.process import Sandbox

MOST_COLLECTIVES = 100_000  # of one rank in one call

Meeting = dict[int, Post]  # by rank


def _listed(ranks: list[int]) -> str:
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {', '.join(map(str, ranks[:-1]))} and {ranks[-1]}"


class _Exchange:
    """The collectives of one request."""

    def __init__(self, size: int, most_bytes: int) -> None:
        self._meetings: defaultdict[object, list[Meeting]] = defaultdict(list)
        self._counts: Counter[object] = Counter()
        self._of: dict[tuple[int, int], Meeting] = {}  # by rank and number, until the rank has fetched it
        self._kinds: list[Counter[str]] = [Counter() for _ in range(size)]
        self._sent, self._room = [0] * size, size * most_bytes
        self.rounds_to_half = False

    def post(self, rank: int, post: Post) -> None:
        group = post.group, *post.members
        meetings, at = self._meetings[group], self._counts[rank, group]
        self._counts.update([(rank, group), rank])
        self._room -= sum(part.values.nbytes for part in post.parts)
        if self._counts[rank] > MOST_COLLECTIVES or self._room < 0:
            message = f"one call makes over {MOST_COLLECTIVES} collectives, or more is under way than fits the memory"
            raise FaultError(FindingKind.OVER_LIMIT, message, post.file, post.line)
        meetings += [{}] * (at == len(meetings))
        for other, theirs in meetings[at].items():
            if (theirs.kind, theirs.form) != (post.kind, post.form):
                message = f"rank {rank} calls {post.kind}{post.form} where rank {other} calls {theirs}"
                raise FaultError(FindingKind.COLLECTIVE_MISMATCH, message, post.file, post.line)
        meetings[at][rank], self._of[rank, post.number] = post, meetings[at]
        if post.sent_bytes is not None:
            self._kinds[rank][post.kind] += 1
            self._sent[rank] += post.sent_bytes
            self.rounds_to_half |= post.rounds_to_half

    def fetch(self, rank: int, number: int) -> list[Post] | None:
        """Each member's post, once all have made theirs."""
        if (meeting := self._of.get((rank, number))) is None:
            return []
        if any(member not in meeting for member in meeting[rank].members):
            return None
        del self._of[rank, number]
        posts = [meeting[member].model_copy() for member in meeting[rank].members]
        if not any((member, post.number) in self._of for member, post in meeting.items()):
            for post in meeting.values():
                self._room, post.parts = self._room + sum(part.values.nbytes for part in post.parts), []
        return posts

    def unmatched(self, waiting: dict[int, int]) -> FaultError | None:
        """`waiting` has the number that each rank waits for. The others have returned."""
        waiting = {rank: number for rank, number in waiting.items() if self._of[rank, number][rank].kind != RETURN}
        awaited = [self._of[pair] for pair in waiting.items()]
        for meeting in (*awaited, *(meeting for meetings in self._meetings.values() for meeting in meetings)):
            post = next(iter(meeting.values()))
            if absent := [member for member in post.members if member not in meeting]:
                first = absent[0]
                instead = f"waits in {self._of[first, waiting[first]][first]}" if first in waiting else "has returned"
                called = f"{_listed(sorted(meeting))} called {post.kind}{post.form}, and {_listed(absent)} did not"
                message = f"{called}; rank {first} {instead}, so a real job would hang"
                return FaultError(FindingKind.COLLECTIVE_MISMATCH, message, post.file, post.line)
        return None

    @property
    def communication(self) -> Communication:
        most = {kind: max(each[kind] for each in self._kinds) for kind in sorted(set().union(*self._kinds))[:32]}
        return Communication(ranks=len(self._sent), collectives=most, sent_bytes=self._sent)


class Ranks:
    """It stands in for one `Sandbox`. `ask` returns the first rank's reply, and `replies` then has them all."""

    def __init__(self, size: int, most_bytes: int, spawn: Callable[[int], Sandbox]) -> None:
        with contextlib.ExitStack() as cleanup:
            self._members = [cleanup.enter_context(contextlib.closing(spawn(rank))) for rank in range(size)]
            self.close = cleanup.pop_all().close
        self._most_bytes, first = most_bytes, self._members[0]
        self.isolation, self.last_progress = first.isolation, first.last_progress
        for member in self._members:
            member.last_progress = self.last_progress
        self.replies: list[Any] = []

    @property
    def alive(self) -> bool:
        return all(member.alive for member in self._members)

    @property
    def building_s(self) -> float:
        return max(member.building_s for member in self._members)

    @property
    def log(self) -> str:
        logs = [member.log for member in self._members]
        return "".join(f"[rank {rank}]\n{log}" for rank, log in enumerate(logs) if log and log not in logs[:rank])

    def pause(self) -> None:
        """Ranks are never timed, and wait for the judge between calls."""

    resume = pause

    def ask(self, request: Request[Reply], timeout_s: float) -> Reply:
        self.exchange = exchange = _Exchange(len(self._members), self._most_bytes)
        talks = {rank: member.converse(request, timeout_s) for rank, member in enumerate(self._members)}
        replies, waiting, fault = {}, dict[int, int](), list[Fault]()

        def advance(rank: int, answer: dict[str, Any] | None) -> Post | int | None:
            """What it says next, unless it has finished."""
            try:
                return talks[rank].send(answer)
            except StopIteration as finished:
                replies[rank] = finished.value
            except FaultError as error:
                where = f", on rank {rank}" * (len(self._members) > 1)
                fault.append(error.fault.model_copy(update={"message": error.fault.message + where}))
                if error.fault.ended_process:
                    self.close()
                    raise FaultError.of(
                        fault[-1] if len(fault) == 1 else fault[0].model_copy(update={"ended_process": True})
                    ) from None
            del talks[rank]
            return None

        for rank in list(talks):
            advance(rank, None)  # sends the request, so that all work at once
        while talks:
            has_moved = False
            for rank in list(talks):
                while rank in talks:
                    answer: dict[str, Any] | None = None
                    if rank in waiting:
                        if (posts := [] if fault else exchange.fetch(rank, waiting[rank])) is None:
                            break
                        answer = {"posts": posts}  # none tell it to give up
                        del waiting[rank]
                    has_moved, said = True, advance(rank, answer)
                    if isinstance(said, int):
                        waiting[rank] = said
                    elif said is not None and not fault:
                        try:
                            exchange.post(rank, said)
                        except FaultError as error:
                            fault.append(error.fault)
            if not (has_moved and talks) and not fault and (hang := exchange.unmatched(waiting)):
                fault.append(hang.fault)
        if fault:
            raise FaultError.of(fault[0])
        self.replies = [replies[rank] for rank in range(len(self._members))]
        first: Reply = self.replies[0]
        return first
