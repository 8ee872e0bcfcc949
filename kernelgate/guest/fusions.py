"""The guests that test fusions: one runs their references, and one their bodies, on what their call sites passed."""

import math
from typing import Any

from kernelgate.aten import nesting
from kernelgate.formats.reference import Reference
from kernelgate.guest.declarations import Declarations
from kernelgate.guest.placing import Placed
from kernelgate.guest.reference import ReferenceGuest
from kernelgate.guest.runner import RunnerGuest
from kernelgate.protocol import requests
from kernelgate.protocol.replies import Entry
from kernelgate.protocol.spec import Axis, Spec


class FusionReferenceGuest(ReferenceGuest):
    def load_sites(self, request: requests.LoadSites) -> Spec:
        declarations, sites = Declarations(self._root, request.loading), request.sites
        declarations.bind(request.named)

        def make_inputs(site: int) -> Any:
            given = {name: Placed(operand, 0).tensor for name, operand in sites[site].operands.items()}
            return nesting.decode(sites[site].arguments, given)

        axis = Axis(name="site", span=(0, len(sites), 1))
        spec = Spec(axes=[axis], benchmarks=[], rule=request.rule, has_check=False)
        return self._adopt(
            Reference(spec, declarations.at_sites(bodies=False), make_inputs), request.memory_bytes, math.inf
        )

    def _loaded_again(self) -> Reference:
        return self._reference  # its inputs are real tensors from the start


class FusionRunnerGuest(RunnerGuest):
    def load_bodies(self, request: requests.LoadBodies) -> Entry:
        self._target = Declarations(self._root, request.loading).at_sites(bodies=True)
        return Entry(step=False)
