"""Change one token of each right submission in a corpus, many times over, and count the mutants that are caught.

python benchmarks/mutation.py [--corpus kernels|masks|steps|ranks|bodies] [--seed 0] [--per-file 12]

A survivor counts against kernelgate unless equivalent_mutants.json says why it still equals the reference.
Steps are judged structurally, where a difference without a numeric witness is `inconclusive`, and counts as caught.
So are `bodies`: the Triton examples, changed only inside their kernels.
"""

import argparse
import ast
import io
import json
import random
import sys
import tempfile
import tokenize
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import kernelgate

CORPUS = Path(__file__).parent.parent / "tests" / "corpus"
EXAMPLES = CORPUS.parents[1] / "examples"
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.json")
GOALS = {"kernels": 0.98, "masks": 1.0, "steps": 1.0, "ranks": 1.0, "bodies": 1.0}
NAME_SHARE = 0.25  # most tokens are names, and most changed names only raise

SWAPS = [
    *(("+", "-"), ("*", "/"), ("<", "<="), (">", ">="), ("==", "!="), ("&", "|"), ("+=", "-="), ("//", "%")),
    *(("maximum", "minimum"), ("max", "min"), ("amax", "amin"), ("exp", "exp2"), ("sqrt", "rsqrt"), ("erf", "erfc")),
    *(("True", "False"), ("zeros", "empty"), ("zeros_like", "empty_like"), ('"-inf"', '"inf"')),
]
REPLACEMENTS = dict(SWAPS) | {new: old for old, new in SWAPS}
REPLACEMENTS |= {"float32": "float16", "float": "half", '"ieee"': '"tf32"', "atomic_add": "store", "sum": "max"}
REPLACEMENTS |= {"contiguous": "positive", "log": "log2"}  # x.positive() is x

Mutation = tuple[tokenize.TokenInfo, str]


def mutations(source: str, rng: random.Random) -> Iterator[Mutation]:
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    others = {}  # for each use of a local name, the function's other local names
    for function in functions:
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        local = {a.arg for a in function.args.args} | {name.id for name in names if isinstance(name.ctx, ast.Store)}
        uses = [name for name in names if isinstance(name.ctx, ast.Load) and name.id in local]
        others |= {(name.lineno, name.col_offset): sorted(local - {name.id}) for name in uses}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.NUMBER:
            value = ast.literal_eval(token.string)
            yield token, repr(value + 1 if isinstance(value, int) or value == 0 else value * 1.01)
        elif others.get(token.start):
            if rng.random() < NAME_SHARE:
                yield token, rng.choice(others[token.start])
        elif token.string in REPLACEMENTS:
            yield token, REPLACEMENTS[token.string]


def kernel_lines(source: str) -> set[int]:
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    kernels = [each for each in functions if "triton.jit" in map(ast.unparse, each.decorator_list)]
    return {line for each in kernels for line in range(each.body[0].lineno, (each.end_lineno or 0) + 1)}


def mutants(path: Path, seed: int, count: int, only: set[int] | None = None) -> Iterator[tuple[str, str, str]]:
    """The name, changed line and source of mutants that still parse. Each collective is also dropped and doubled."""
    source, rng = path.read_text(), random.Random(f"{seed} {path.parent.name}/{path.name}")
    for row, line in enumerate(lines := source.splitlines(keepends=True), 1):
        for how, times in {"dropped": 0, "doubled": 2}.items() if line.lstrip().startswith("dist.") else ():
            changed = "".join([*lines[: row - 1], line * times, *lines[row:]])
            yield f"{path.parent.name}/{path.name}:{row}:0 {how}", line, changed
    candidates = [each for each in mutations(source, rng) if only is None or each[0].start[0] in only]
    rng.shuffle(candidates)
    for token, new in candidates:
        (row, start), lines = token.start, source.splitlines(keepends=True)
        lines[row - 1] = lines[row - 1][:start] + new + lines[row - 1][token.end[1] :]
        try:
            ast.parse("".join(lines))
        except SyntaxError:
            continue
        yield f"{path.parent.name}/{path.name}:{row}:{start} {token.string} -> {new}", lines[row - 1], "".join(lines)
        if (count := count - 1) == 0:
            return


def explanation(report: kernelgate.Report, line: int) -> str:
    divergence = report.structure and report.structure.divergence
    if not divergence:
        return "the fusion" if any(p.startswith("the fusion") for p in report.findings[0].patterns) else "nothing"
    lines = [place.line for place in divergence.submission]
    if line in lines:
        return "the mutated line first" if lines[0] == line else "the mutated line later"
    return "other lines" if "is not shown" in divergence.message else "a factor, a term or an undefined value"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus", choices=GOALS, default="kernels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--per-file", type=int, default=12)
    parser.add_argument("--only", default="", help="mutate the files whose path contains this")
    args = parser.parse_args()

    in_bodies = args.corpus == "bodies"
    corpus, pattern = (EXAMPLES, "*/triton_*.py") if in_bodies else (CORPUS / args.corpus, "*/ok_*.py")
    options = {"seed": args.seed, "benchmark": False, "equivalence": "structural" if in_bodies else None}
    equivalent = json.loads(EQUIVALENT.read_text())
    caught: Counter[str] = Counter()
    missed = excused = 0
    explained: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        mutant = Path(folder, "mutant.py")
        for path in sorted(path for path in corpus.glob(pattern) if args.only in str(path.relative_to(corpus))):
            only = kernel_lines(path.read_text()) if in_bodies else None
            for name, line, source in mutants(path, args.seed, args.per_file, only):
                mutant.write_text(source)
                report = kernelgate.verify(path.with_name("reference.py"), mutant, try_uses=False, **options)
                if report.verdict == "failed":
                    caught[report.findings[0].kind] += 1
                    if report.structure and report.findings[0].kind == "wrong_value":
                        explained[how := explanation(report, int(name.split(":")[1]))] += 1
                        if how == "nothing":
                            print(
                                f"unexplained  {name}\n    {line.strip()}\n    {report.findings[0].patterns}",
                                flush=True,
                            )
                elif report.verdict == "inconclusive" and report.structure:
                    caught["inconclusive"] += 1
                    print(f"inconclusive  {name}\n    {line.strip()}\n    {report.reason}", flush=True)
                elif name in equivalent:
                    excused += 1
                    print(f"equivalent  {name}: {equivalent[name]}", flush=True)
                else:
                    missed += 1
                    print(f"SURVIVED ({report.verdict})  {name}\n    {line.strip()}", flush=True)
    share = caught.total() / (caught.total() + missed)
    print(f"caught {caught.total()} of {caught.total() + missed} ({share:.1%}), besides {excused} equivalent mutants")
    print("by finding:", ", ".join(f"{kind} {count}" for kind, count in caught.most_common()))
    if explained:
        print("wrong values, by what the report names:", ", ".join(f"{how} {n}" for how, n in explained.most_common()))
    return int(share < GOALS[args.corpus])


if __name__ == "__main__":
    sys.exit(main())
