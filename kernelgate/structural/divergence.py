"""Where two graphs part: nodes are matched by the values that they hold, whatever their layout or scale."""

from dataclasses import dataclass

import numpy as np

from kernelgate.model.report import Cast, Divergence, Place
from kernelgate.structural.field import Field
from kernelgate.structural.identity import Identity, Side

MOST_PLACES, MOST_TENSORS, MOST_CONSTANTS = 3, 1000, 6
_LARGEST_PART = 10**6  # of a factor; a random residue has so simple a fraction once in 10,000 times
_MASKING = 1e4
_COMMONPLACE = (0.0, 0.5, 1.0, 2.0)

Fingerprint = tuple[int, ...]


@dataclass(frozen=True)
class Parting:
    divergence: Divergence
    constants: list[float]  # in the unmatched nodes: where a numeric difference may show
    remark: str = ""  # on those constants


def _fingerprint(field: Field, residues: np.ndarray, *, exact: bool = False) -> Fingerprint | None:
    distinct = np.unique(residues)
    distinct = distinct[distinct != 0]
    if not distinct.size:
        return None
    squares = field.mul(distinct, distinct)
    second, third = (int(field.summed(powers, np.sum)) for powers in (squares, field.mul(squares, distinct)))
    if exact or distinct.size == 1 or not second:
        return second, third
    return (third**2 * pow(second, -3, field.p) % field.p,)


def _fingerprints(field: Field, side: Side, *, exact: bool) -> dict[int, Fingerprint]:
    varying = {index: value for index, value in side.values.items() if value.known is None}
    prints = {index: _fingerprint(field, value.residues, exact=exact) for index, value in varying.items()}
    # A wrong table of sines goes wrong where it is made, and not where it is used.
    tables = _ancestors(side, {index for index, node in enumerate(side.graph.nodes) if node.op == "table"})
    for index in tables & side.known.keys():
        if (floats := np.unique(np.abs(side.known[index]).astype(np.float32))).size > 1:
            prints[index] = (hash(floats.tobytes()),)
    return {index: found for index, found in prints.items() if found is not None}


def _ancestors(side: Side, last: set[int]) -> set[int]:
    found = set(last)
    for index in reversed(range(len(side.graph.nodes))):
        if index in found:
            found.update(side.graph.nodes[index].inputs)
    return found


def _unmatched(identity: Identity, *, exact: bool) -> list[list[int]]:
    """On each side, what leads to a wrong output and to nothing that the other side has. Right code has many nodes
    without a match, but each feeds one that has."""
    sides = identity.reference, identity.submission
    prints = [_fingerprints(identity.field, side, exact=exact) for side in sides]
    result = []
    for side, own, other in zip(sides, prints, reversed(prints), strict=True):
        shared = set(other.values())
        cleared = _ancestors(side, {index for index, found in own.items() if found in shared})
        wrong = _ancestors(
            side, {side.graph.outputs[label] for label in identity.differing if label in side.graph.outputs}
        )
        result.append(sorted((wrong - cleared) & own.keys()))
    return result


def _places(side: Side, nodes: list[int]) -> list[Place]:
    computing = [index for index in nodes if side.graph.nodes[index].op not in ("cast", "reshape")] or nodes
    places = {(p.file, p.line): p for p in reversed([*filter(None, map(side.graph.place, computing))])}
    in_order = dict.fromkeys((p.file, p.line) for p in filter(None, map(side.graph.place, computing)))
    return [places[key] for key in in_order][:MOST_PLACES]


def _factor(field: Field, due: np.ndarray, given: np.ndarray) -> str | None:
    if not np.array_equal(due != 0, given != 0):
        return None
    ratios = np.unique(field.mul(given, field.inverse(due))[due != 0])
    if ratios.size != 1:
        return None
    ratio = int(ratios[0])
    for form, residue in (("{}", ratio), ("±sqrt({})", ratio * ratio % field.p)):
        if (fraction := field.ratio(residue, _LARGEST_PART)) is not None and fraction != (1, 1):
            return form.format(f"{fraction[0]}/{fraction[1]}".removesuffix("/1"))
    return None


def _symptom(identity: Identity, label: str) -> tuple[str, list[Place], list[Place]] | None:
    """A fault that shows in the output itself, with the lines that it points at."""
    field, theirs, ours = identity.field, identity.reference, identity.submission
    if label not in ours.graph.outputs or ours.output(label).residues.shape != theirs.output(label).residues.shape:
        return f"{label} is missing, or has another shape", [], []
    due, given = theirs.output(label), ours.output(label)
    if np.any(np.isnan(given.specials) & ~np.isnan(due.specials)):
        source = _first_undefined(ours, ours.graph.outputs[label])
        causes = "memory that was never written, two writes to one element, a division by zero or an infinity"
        return f"{label} is undefined: it depends on {causes}", [], _places(ours, [source])
    if factor := _factor(field, due.residues, given.residues):
        return f"{label} is {factor} times the reference's", [], []
    if (gap := _fingerprint(field, field.sub(due.residues, given.residues))) is None:
        return None
    terms = [
        [index for index, found in _fingerprints(field, side, exact=False).items() if found == gap]
        for side in (theirs, ours)
    ]
    if terms[0] and not terms[1]:
        return f"{label} lacks a term that the reference has", _places(theirs, terms[0][:1]), []
    if terms[1] and not terms[0]:
        return f"{label} has a term that the reference lacks", [], _places(ours, terms[1][:1])
    return None


def _first_undefined(side: Side, index: int) -> int:
    def is_undefined(source: int) -> bool:
        return source not in side.known and bool(np.isnan(side.values[source].specials).any())

    while source := next(filter(is_undefined, side.graph.nodes[index].inputs), None):
        index = source
    return index


def _constants(side: Side, nodes: list[int]) -> list[float]:
    operands = [side.known.get(source) for index in nodes for source in side.graph.nodes[index].inputs]
    numbers = [np.unique(np.abs(known)) for known in operands if known is not None]
    numbers = [found for found in numbers if found.size <= 2]  # not from tables
    return [number for found in numbers for number in found.tolist() if np.isfinite(number)]


def _compares_with(side: Side, index: int, numbers: list[float]) -> bool:
    return side.graph.nodes[index].op in ("greater", "maximum") and any(n in numbers for n in _constants(side, [index]))


def find_parting(identity: Identity) -> Parting:
    if not identity.differing:
        message = "it sorts or picks by scores that are not shown to equal those that the reference does it by"
        side, sources = identity.submission, sorted(_ancestors(identity.submission, set(identity.stray)), reverse=True)
        lone = [number for number in _constants(side, sources) if number not in _COMMONPLACE]
        divergence = Divergence(message=message, submission=_places(side, identity.stray))
        return Parting(divergence, list(dict.fromkeys(lone))[:MOST_CONSTANTS])
    with np.errstate(all="ignore"):
        nodes, strictly = _unmatched(identity, exact=False), _unmatched(identity, exact=True)
        symptom = _symptom(identity, identity.differing[0])
    sides = identity.reference, identity.submission
    message = f"{identity.differing[0]} is not shown to equal the reference's"
    if symptom is None and nodes[0] and not nodes[1]:
        message += ": a term may be missing"
    nodes = nodes if any(nodes) else strictly
    numbers = [_constants(side, found) for side, found in zip(sides, strictly, strict=True)]
    lone = [n for own, other in (numbers[::-1], numbers) for n in own if n not in other and n not in _COMMONPLACE]
    # A threshold of its own is likelier to be the fault than whatever comes before it.
    nodes[1].sort(key=lambda index: not _compares_with(identity.submission, index, lone))
    theirs, ours = (_places(side, found) for side, found in zip(sides, nodes, strict=True))
    if symptom is not None:
        message = symptom[0]
        theirs, ours = symptom[1:] if any(symptom[1:]) else (theirs, ours)
    divergence = Divergence(
        message=message, tensors=identity.differing[:MOST_TENSORS], reference=theirs, submission=ours
    )
    lone = list(dict.fromkeys(lone))[:MOST_CONSTANTS]
    return Parting(divergence, lone, _remark(identity, strictly[1], lone))


def _remark(identity: Identity, unmatched: list[int], lone: list[float]) -> str:
    """Where the submission uses each constant that the reference does not."""
    ours, places = identity.submission, dict[float, Place | None]()
    for index in unmatched:
        places |= {n: ours.graph.place(index) for n in _constants(ours, [index]) if n in lone and n not in places}
    parts = [f"only the submission has {number:.10g}" + f" ({place})" * bool(place) for number, place in places.items()]
    parts += [f"only the reference has {number:.10g}" for number in lone if number not in places]
    has_mask = any(np.isinf(known).any() for known in identity.reference.known.values())
    is_finite_mask = has_mask and any(number >= _MASKING for number in places)
    return "".join(f"; {part}" for part in parts + ["a finite mask is not the reference's -inf"] * is_finite_mask)


def differing_casts(identity: Identity) -> list[Cast]:
    """Roundings to a narrower dtype that only one side makes."""
    found = []
    with np.errstate(all="ignore"):
        for side in (identity.reference, identity.submission):
            casts = [index for index, node in enumerate(side.graph.nodes) if node.op == "cast" and index in side.values]
            prints = {index: _fingerprint(identity.field, side.values[index].residues) for index in casts}
            found.append({i: (side.graph.nodes[i].name, key) for i, key in prints.items() if key is not None})
    theirs, ours = (set(casts.values()) for casts in found)
    return [
        Cast(side=name, dtype=key[0], place=place)
        for name, side, casts, others in (
            ("submission", identity.submission, found[1], theirs),
            ("reference", identity.reference, found[0], ours),
        )
        for index, key in casts.items()
        if key not in others and (place := side.graph.place(index)) is not None
    ]
