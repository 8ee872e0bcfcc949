"""The code that reads sizes and dtypes from the arguments, and that tests what a body assumed of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.expressions import literal, tidy
from kernelgate.guest.scaffold.layout import WIDTH
from kernelgate.guest.scaffold.names import names_in
from kernelgate.guest.scaffold.samples import is_plain, is_setting
from kernelgate.guest.scaffold.settings import counts, setting_tests
from kernelgate.guest.scaffold.sizes import Product


@dataclass(frozen=True)
class Definition:
    names: list[str]
    code: str
    path: str  # of the argument that it reads

    def __str__(self) -> str:
        return f"{', '.join(self.names)} = {self.code}"


def definitions(body: Body, code: list[str], reach: Callable[[str], str]) -> list[Definition]:
    """What `code` needs, in order. `reach` gives the expression for a path."""
    found, leaves = [], body.sample.leaves
    plain = {size.place: name for name, size in body.sizes.free.items() if size.divisor == Product(1)}
    for name, size in body.sizes.free.items():
        path, dimension = size.place
        whole = [plain.get((path, at)) for at in range(0 if dimension is None else leaves[path].dim())]
        if len(whole) > 1 and all(whole):
            if dimension == 0:
                found.append(Definition([str(one) for one in whole], f"{reach(path)}.shape", path))
            continue
        read = reach(path) if dimension is None else f"{reach(path)}.shape[{dimension}]"
        found.append(Definition([name], tidy(f"{read} // ({size.divisor})") if size.place not in plain else read, path))
    for name, (path, dimension) in body.sizes.named_products.items():
        found.append(Definition([name], f"{reach(path)}.shape[{dimension}]", path))
    found += [
        Definition([name], reach(path), path) for name, path in {n: p for p, n in reversed(body.floats.items())}.items()
    ]
    for dtype, path in body.variable_dtypes.items():
        is_tensor = isinstance(leaves[path], torch.Tensor)
        found.append(Definition([body.named[dtype]], reach(path) + ".dtype" * is_tensor, path))
    if first := next(iter(body.program.inputs), None):
        found.append(Definition([body.named[torch.device]], f"{reach(first)}.device", first))
    needed, kept = set().union(*map(names_in, code)), []
    for definition in reversed(found):
        if needed.intersection(definition.names):
            kept.append(definition)
            needed |= names_in(definition.code)
    return kept[::-1]


def fits_lines(body: Body, module_types: bool) -> list[str]:
    """The inside of a function that says whether the arguments are as the body assumes."""
    sample = body.sample
    tests = [*_tensor_tests(body), *_constant_tests(body), *_size_tests(body)]
    first = [test for test in sample.structure if not is_setting(test)]
    if sample.modules:
        first, tests = [*counts(body, module_types), *first], [*tests, *setting_tests(body)]
    defined = definitions(body, tests, lambda path: path)
    for path in dict.fromkeys(definition.path for definition in defined):
        leaf = sample.leaves[path]
        is_tensor = isinstance(leaf, torch.Tensor)
        first.append(f"has_rank({path}, {leaf.dim()})" if is_tensor else f"type({path}) is {_type_name(leaf)}")
    tests = [test for test in tests if test not in first]
    lines = [*_conjunction("if not ", first, ":"), "    return False"] if first else []
    lines += [str(definition) for definition in defined if definition.names != [definition.code]]
    return lines + _conjunction("return ", tests or ["True"], "")


def _type_name(leaf: object) -> str:
    return "torch.dtype" if isinstance(leaf, torch.dtype) else type(leaf).__name__


def _conjunction(before: str, tests: list[str], after: str) -> list[str]:
    tests = [f"({test})" if " or " in test else test for test in tests]
    joined = " and ".join(tests)
    if len(joined) < 100:
        return [before + (f"({joined})" if after and " " in joined.replace(", ", "") else joined) + after]
    lines = [f"    {'and ' * bool(at)}{test}" for at, test in enumerate(tests)]
    lines = [
        part for line in lines for part in line.replace(") == {", ")\n        == {", len(line) + 4 > WIDTH).split("\n")
    ]
    return [f"{before}(", *lines, f"){after}"]


def _tensor_tests(body: Body) -> list[str]:
    tests = []
    if variables := list(body.variable_dtypes)[::-1]:
        choices = [tuple(retyping.get(dtype, dtype) for dtype in variables) for retyping in [{}, *body.retypings]]
        given = tuple(body.named[dtype] for dtype in variables)
        allowed = [choice[0] if len(variables) == 1 else choice for choice in choices]
        subject = given[0] if len(variables) == 1 else literal(given, str)
        tests.append(
            f"{subject} in {literal(tuple(allowed))}" if body.retypings else f"{subject} == {literal(allowed[0])}"
        )
    for path, tensor in body.sample.tensors.items():
        if is_setting(path):
            continue
        shape = tuple(body.sizes.products[path, dimension] for dimension in range(tensor.dim()))
        tests.append(f"matches({path}, {body.spell(tensor.dtype)}, {literal(shape, str)})")
        # Such an input would get no gradient.
        if not body.step and tensor.is_floating_point() and not tensor.requires_grad:
            tests.append(f"not {path}.requires_grad")
    return tests


def _constant_tests(body: Body) -> list[str]:
    tests = []
    defining = [size.place for size in body.sizes.free.values() if size.divisor == Product(1)]
    for path, leaf in body.read.items():
        if isinstance(leaf, torch.Tensor) or is_setting(path) or (path, None) in defining:
            continue
        if path in body.floats:
            tests.append(f"type({path}) is float")
        elif type(leaf) is int:
            tests.append(f"{path} == {body.sizes.products[path, None]}")
        elif leaf is None or type(leaf) is bool:
            tests.append(f"{path} is {leaf}")
        elif is_plain(leaf) and path != body.spell(leaf):
            tests.append(f"{path} == {body.spell(leaf)}")
        elif callable(leaf) and hasattr(leaf, "__name__"):
            tests.append(f"getattr({path}, '__name__', None) == {leaf.__name__!r}")
    return tests


def _size_tests(body: Body) -> list[str]:
    """A trace takes every size for 2 or more. Where samples have a size of 1, running them tells whether it holds."""
    tests = [f"{name} == {value}" for name, value in body.fixed.items()]
    free = {name: size for name, size in body.sizes.free.items() if name not in {*body.fixed, *body.signed}}
    factors = {name: body.multiples.get(name, 1) for name in free}
    bounds = {name: min(max(size.least, factors[name]), 2 * factors[name]) for name, size in free.items()}
    for bound in sorted(set(bounds.values())):
        names = [name for name in bounds if bounds[name] == bound]
        is_joint = len(names) > 1 and "min" not in body.sample.arguments
        tests += [f"min({', '.join(names)}) >= {bound}"] if is_joint else [f"{name} >= {bound}" for name in names]
    tests += [f"{name} % {factor} == 0" for name, factor in body.multiples.items()]
    return tests + body.assumptions
