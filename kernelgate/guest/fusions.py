"""The hosts that test fusions: one runs their references, and one their bodies, on what their call sites passed."""

from typing import Any

from pydantic import ConfigDict, validate_call

from kernelgate.formats.reference import Reference
from kernelgate.formats.spec import Axis, Calling, Spec
from kernelgate.guest import nesting
from kernelgate.guest.declarations import Declarations, Named
from kernelgate.guest.invocation import Placed
from kernelgate.guest.reference import ReferenceHost
from kernelgate.guest.runner import RunnerHost
from kernelgate.protocol.calls import Site
from kernelgate.protocol.replies import Entry
from kernelgate.report import Rule
from kernelgate.runtimes import device


class FusionReferenceHost(ReferenceHost):
    """A reference whose domain is the list of call sites."""

    @validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    def load_sites(
        self, entry: str | None, calling: Calling, threads: int, named: Named, sites: list[Site], rule: Rule
    ) -> Spec:
        device.configure(self._device, threads)
        declarations = Declarations(self._root, entry, calling)
        declarations.bind(named)

        def make_inputs(site: int) -> Any:
            given = {name: Placed(operand, "cpu", 0).tensor for name, operand in sites[site].operands.items()}
            return nesting.decode(sites[site].arguments, given)

        axis = Axis(name="site", span=(0, len(sites), 1))
        spec = Spec(axes=[axis], benchmarks=[], rule=rule, has_check=False)
        self._reference = Reference(spec, declarations.at_sites(bodies=False), make_inputs)
        return spec


class FusionRunnerHost(RunnerHost):
    @validate_call
    def load_bodies(self, entry: str | None, calling: Calling, threads: int) -> Entry:
        device.configure(self._device, threads)
        self._target = Declarations(self._root, entry, calling).at_sites(bodies=True)
        return Entry(step=False)
