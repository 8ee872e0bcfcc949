"""What the peers' formats share: a problem is a list of points, and it has a rule of its own."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgate import devices
from kernelgate.formats import reference as own
from kernelgate.formats.importing import Importer
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import reduction
from kernelgate.formats.peers.probing import Probe, Prober
from kernelgate.formats.reference import MAX_BENCHMARKS, OwnRule, Reference
from kernelgate.formats.source import REFERENCE_FILE, source_text
from kernelgate.model.codes import Reason, Unchecked
from kernelgate.model.report import Gap, Peer, Resized
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Calling, Listed
from kernelgate.render.text import counted, describe_point

_MOST_STEPS = 2_000  # in making the inputs: some problems fill them row by row

Point = dict[str, Any]
Probing = Callable[[Prober, Point], None]  # makes the inputs, and calls the reference


def reduced_weight() -> int:
    """What `--reduce-sizes` shrinks to. It follows the kind of device alone, so that all workers agree."""
    return 2**24 if devices.current().is_gpu else 2**17


def kept_weight() -> int:
    """Up to this, `--reduce-sizes` leaves a listed point as it is."""
    return 2**25 if devices.current().is_gpu else 2**22


@dataclass(frozen=True)
class Reading:
    """A reference's files, and what the user asked of it."""

    root: Path
    importer: Importer
    values: dict[str, Any]
    reduce: bool
    rule: dict[str, Any]

    def require_known(self, names: Iterable[str]) -> None:
        names = list(dict.fromkeys(names))
        for name in self.values.keys() - names:
            has = f"it has {', '.join(names[:30])}" if names else "it has none"
            raise FaultError(Reason.BAD_SETTING, f"--set names {name}, which is not one of its sizes; {has}")

    def import_problem(self, values: Mapping[str, Any] | None = None, needs: Iterable[str] = ()) -> dict[str, Any]:
        with user_code(self.root, "importing it"):
            names = vars(self.importer.import_file(self.root / REFERENCE_FILE, "reference", values))
        for name in needs:
            own.require(callable(names.get(name)), f"it does not define `{name}`")
        return names

    def modules(self) -> dict[str, str]:
        paths = sorted(self.root.rglob("*.py"))
        return {str(path.relative_to(self.root)): source_text(path.read_bytes()) for path in paths}


def try_probe(probing: Probing, point: Point, *, whole: bool = True, prober: Prober | None = None) -> Probe | None:
    """Without `whole`, the inputs are enough: some references cannot run on tensors that hold no values."""
    prober = prober or Prober()
    try:
        with prober.active():
            probing(prober, point)
    except Exception:
        return None if whole or not prober.probe.inputs else prober.probe
    return prober.probe


@dataclass
class Listing:
    """A problem on its way to being a `Reference`."""

    reading: Reading
    peer: Peer
    probing: Probing
    tests: list[Point]
    benchmarks: list[Point]
    notes: list[str] = dataclasses.field(default_factory=list)
    left_out: list[Point] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self._weights: dict[str, int] = {}

    def _probe(self, point: Point, most_steps: float, *, computes: bool = True) -> Probe | None:
        probers = (
            Prober(has_memory=has_memory, computes=computes, most_steps=most_steps) for has_memory in (False, True)
        )
        return next(filter(None, (try_probe(self.probing, point, whole=False, prober=each) for each in probers)), None)

    def weight(self, point: Point) -> int:
        """A point whose inputs cannot be made comes first, so that its error is what the user sees."""
        if (key := repr(point)) not in self._weights:
            self._weights[key] = probe.weight if (probe := self._probe(point, _MOST_STEPS)) else 0
        return self._weights[key]

    @property
    def points(self) -> list[Point]:
        """Distinct, from the lightest."""
        return sorted({repr(point): point for point in (*self.tests, *self.benchmarks)}.values(), key=self.weight)

    def resize(self, preferred: Collection[str]) -> None:
        """Apply `--set` and `--reduce-sizes`. `preferred` sizes shrink before the others do."""
        first, values = self.points[0], self.reading.values
        self.note_sizes(first, first | values)
        self.tests, self.benchmarks = ([point | values for point in group] for group in (self.tests, self.benchmarks))
        if not self.reading.reduce:
            return
        everything, had_benchmarks = self.points, bool(self.benchmarks)
        self.left_out = [point for point in everything if self.weight(point) > kept_weight()]
        self.tests, self.benchmarks = (
            [point for point in group if point not in self.left_out] for group in (self.tests, self.benchmarks)
        )
        self.peer.reduced = bool(self.left_out)
        if not self.points:
            self.tests = [self._reduced(everything[0], preferred)]
            self.note_sizes(first, self.tests[0])
        if had_benchmarks and not self.benchmarks:
            self.benchmarks = self.points[-1:]

    def _reduced(self, point: Point, preferred: Collection[str]) -> Point:
        sizes = {name: value for name, value in point.items() if reduction.is_size(name, value)}
        free = [name for name in sizes if name not in self.reading.values]
        choices = (
            ([name for name in free if name in preferred], kept_weight()),
            (free, kept_weight() // 4),
        )
        # A reference that reads its inputs' values cannot be probed, and then the inputs alone must fit together.
        probe = functools.partial(try_probe, self.probing, whole=try_probe(self.probing, point) is not None)
        for names, limit in choices:
            found = reduction.reduce(sizes, names, lambda sizes: probe(point | sizes), limit)
            if self.weight(point | found) <= kept_weight():
                return point | found
        message = f"no smaller sizes were found for {describe_point(point)}; choose some with --set"
        raise FaultError(Reason.BAD_SETTING, message)

    def note_sizes(self, original: Mapping[str, Any], used: Mapping[str, Any]) -> None:
        changed = [name for name in used if name in original and used[name] != original[name]]
        self.peer.sizes = {name: Resized(original=repr(original[name]), used=repr(used[name])) for name in changed}

    def origins(self) -> dict[str, str]:
        """How each input is made, at the lightest point."""
        probe = self._probe(self.points[0], math.inf, computes=False)
        return dict(probe.origins) if probe else {}

    def build(
        self, names: dict[str, Any], calling: Calling, own_rule: OwnRule, shown: Callable[[Point], Point] = dict
    ) -> Reference:
        """`names` are those of a reference of our own, but for its points. `shown` picks what names a point."""
        points = self.points
        own.require(points, "it lists no tests and no benchmarks")
        keys = list(dict.fromkeys(key for point in points for key in shown(point)))

        def labelled(point: Point) -> Point:
            given = {key: shown(point).get(key) for key in keys}
            return {key: repr(value) if isinstance(value, tuple | list) else value for key, value in given.items()}

        by_label = {repr(labelled(point)): point for point in points}
        benchmarks = list({repr(point): labelled(point) for point in self.benchmarks}.values())
        if len(benchmarks) > MAX_BENCHMARKS:
            self.notes.append(f"of its {len(benchmarks)} benchmarks, {MAX_BENCHMARKS} are timed, evenly spread")
            benchmarks = [benchmarks[index * len(benchmarks) // MAX_BENCHMARKS] for index in range(MAX_BENCHMARKS)]
        make_inputs = names["make_inputs"]
        names = names | {
            "DOMAIN": {key: list(dict.fromkeys(labelled(point)[key] for point in points)) for key in keys},
            "BENCHMARKS": benchmarks,
            "CONTIGUOUS": True,  # as every one of these harnesses makes them
            "valid": lambda **label: repr(label) in by_label,
            "make_inputs": lambda **label: make_inputs(by_label[repr(label)]),
        }
        reference = own.from_names(self.reading.root, names | self.reading.rule)
        spec = reference.spec
        spec.listed = [Listed(point=labelled(point), weight=self.weight(point)) for point in points]
        spec.calling, spec.peer, spec.notes = calling, self.peer, self.notes
        if self.left_out:
            lightest = describe_point(shown(self.left_out[0]))
            count = counted(len(self.left_out), "point")
            text = f"{count} of the problem that --reduce-sizes left out, from {lightest} up"
            spec.gaps.append(Gap.of(Unchecked.SPARED_POINTS, text))
        return dataclasses.replace(reference, own_rule=lambda label, *rest: own_rule(by_label[repr(label)], *rest))


def structured(origins: Mapping[str, str]) -> list[str]:
    """The inputs whose values stay as made: a kernel may count on their being triangular, sorted or a mask."""
    return [path for path, origin in origins.items() if origin != "drawn"]
