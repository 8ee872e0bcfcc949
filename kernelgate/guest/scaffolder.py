"""The guest that writes a reference's backward pass out as code."""

import contextlib
from typing import TYPE_CHECKING

from kernelgate.guest.randomness import RandomGuest
from kernelgate.model.codes import FindingKind
from kernelgate.model.report import Case
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.draft import LIMIT, MOST_CHARS, Draft, WriteDraft
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.requests import Prepare
from kernelgate.render.text import describe_point

if TYPE_CHECKING:
    from kernelgate.guest.scaffold.search import Search
    from kernelgate.guest.scaffold.survey import Survey

_ABOUT = (
    "Written by `kernelgate scaffold` from the reference's autograd graph, with the operators of the device {}. "
    "It raises NotImplementedError on arguments that are not as its traces assumed."
)


class ScaffolderGuest(RandomGuest):
    def draft(self, request: WriteDraft) -> Draft:
        # Symbolic tracing takes seconds to import, which every sandbox would otherwise wait for.
        from kernelgate.guest.scaffold.printing import Printer
        from kernelgate.guest.scaffold.probes import Bench
        from kernelgate.guest.scaffold.search import Search
        from kernelgate.guest.scaffold.survey import Survey

        step = self._returns_a_loss(request.cases)
        bench = Bench(self._reference, step, self._call)
        survey = Survey(self._reference, bench, self._domain.is_valid, self._domain.elements)
        survey.begin(request.cases)
        passed = {name for sample in survey.samples for name in sample.arguments}
        kinds = {tuple(dict.fromkeys(sample.module_types)) for sample in survey.samples}
        printer = Printer(self._reference, step, passed, module_types=len(kinds) > 1)
        search = Search(self._reference, self._device.name, survey, bench, printer)
        search.run()
        notes, benchmarks = self._limits(search, survey)
        limit = "; it covers {} <= {}".format(*search.largest) if search.largest else ""
        code = printer.file(search.branches, [_ABOUT.format(self._device.name), *notes], limit)
        if len(code) > MOST_CHARS:
            raise FaultError(FindingKind.RAISED, f"its scaffold would have more than {MOST_CHARS} characters")
        return Draft(code=code, largest=dict([search.largest] if search.largest else []), benchmarks=benchmarks)

    def _call(self, case: Case, style: Style) -> Call:
        return self.prepare(Prepare(case=case, style=style))

    def _returns_a_loss(self, cases: list[Case]) -> bool:
        for case in cases:
            with contextlib.suppress(FaultError):
                call = self._call(case, Style())
                if {name: operand.values.shape for name, operand in call.upstream.items()} != {"output": ()}:
                    return False
        return True

    def _limits(self, search: "Search", survey: "Survey") -> tuple[list[str], list[int]]:
        """What the file says about itself, and the benchmarks that it can be checked at."""
        notes, benchmarks = [], []
        if search.largest is not None:
            name, largest = search.largest
            notes.append(f"{LIMIT} the graph changes with {name}. Of DOMAIN, only {name} <= {largest} is covered.")
        for index, point in enumerate(self._reference.spec.benchmarks):
            sample = survey.sample(point)
            if sample is None or not search.covers(sample):
                notes.append(f"{LIMIT} the benchmark {describe_point(point)} is not covered.")
            elif self._domain.lack(point):
                notes.append(f"{LIMIT} the benchmark {describe_point(point)} was too large to check.")
            else:
                benchmarks.append(index)
        return notes, benchmarks
