"""`kernelgate.score_suite`: a folder of kernels against a folder of problems, with no server."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from kernelgate.formats.source import PathLike, Source
from kernelgate.judge.bench import Bench, usual_jobs
from kernelgate.judge.options import Options
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import UsageError
from kernelgate.model.records import KernelResult, Scorecard
from kernelgate.model.report import Progress, Report
from kernelgate.model.settings import JudgeSettings, validated
from kernelgate.suites import scores
from kernelgate.suites.folders import log, shown
from kernelgate.suites.kernels import find_kernels
from kernelgate.suites.problems import find_problems

_LINE_START = b'{"key":"'


class _Line(BaseModel):
    key: str  # a hash of all that the result depends on
    problem: str
    filename: str
    report: Report


def score_suite(
    problems: PathLike,
    kernels: PathLike,
    *,
    results: PathLike | None = None,
    set: Mapping[str, object] | None = None,
    reduce_sizes: bool = False,
    exclude: Iterable[str] = (),
    samples: int | None = None,
    label: str | None = None,
    entry: str | None = None,
    benchmark: bool = True,
    timeout: float | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    retry: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Scorecard:
    """Judge each kernel on this machine. Reports are added to the file `results`, and those it holds are reused."""
    settings = validated(JudgeSettings, device=device)
    options = validated(Options, entry=entry, benchmark=benchmark, timeout=timeout)
    suite = {problem.name: problem for problem in find_problems(problems, set, reduce_sizes, exclude)}
    found, tell = find_kernels(kernels, list(suite.values()), samples), progress or (lambda _: None)
    keys: dict[int, str] = {}  # of the kernels that are source code
    with _opened(results) as journal, shared_judge(settings) as judge:
        environment, started = judge.environment(), dict[str, int]()
        machine = environment.model_dump(), settings.model_dump(mode="json")
        conditions = [metadata.version("kernelgate"), *machine, options.entry, options.benchmark, options.timeout]

        def due() -> Iterator[tuple[int, Source, Source]]:
            for number, kernel in enumerate(found):
                if (source := kernel.source()) is not None:
                    reference = suite[kernel.problem].source()
                    key = hashlib.sha256(json.dumps([reference.digest, source.digest, conditions]).encode()).hexdigest()
                    keys[number], known = key, journal.known.get(key)
                    is_open = known is None or known.outcome == "error" or (retry and known.outcome == "inconclusive")
                    if is_open and started.setdefault(key, number) == number:
                        yield number, reference, source

        tell(Progress(stage="judging", done=0, total=len(found)))
        with Bench(judge, min(len(found), usual_jobs(judge))) as bench:
            for ended, (number, report) in enumerate(bench.verify_all(due(), options), 1):
                kernel = found[number]
                if report.reason is not None:
                    log.warning("%s: %s: %s", kernel.filename, report.verdict, report.reason.partition("\n")[0])
                journal.add(_Line(key=keys[number], problem=kernel.problem, filename=kernel.filename, report=report))
                tell(Progress(stage="judging", done=len(keys) - len(started) + ended, total=len(found)))
    tell(Progress(stage="judging", done=len(found), total=len(found)))
    judged, unreadable = defaultdict(list), KernelResult(number=0, filename="", outcome="failed", finding="bad_file")
    for number, kernel in enumerate(found):
        result = journal.known[keys[number]] if number in keys else unreadable
        judged[kernel.problem].append(result.model_copy(update={"number": number, "filename": kernel.filename}))
    rows = [scores.problem_result(name, judged[name]) for name in suite]
    title, label = shown(os.fspath(problems)), shown(label or Path(kernels).resolve().name)
    return Scorecard(
        suite=title,
        adjusted=sum(bool(each.values or each.reduce_sizes) for each in suite.values()),
        label=label,
        hardware=environment.hardware,
        score=scores.score_of(rows),
        problems=rows,
    )


class _Journal:
    """A results file. Lines are only added, and the last for a key counts."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file, self.known = file, dict[str, KernelResult]()
        if file is not None:
            self._read(file)

    def _read(self, file: BinaryIO) -> None:
        file.seek(0)
        text = b"\n"
        for number, text in enumerate(file, 1):
            if not (text.startswith(_LINE_START) or _LINE_START.startswith(text.strip())):
                raise UsageError(f"{file.name} is not a results file (see line {number}); name another with --results")
            with contextlib.suppress(ValidationError):  # cut short by a crash, so it is judged again
                self._note(_Line.model_validate_json(text))
        if not text.endswith(b"\n"):
            self._write(b"\n")

    def _note(self, line: _Line) -> None:
        report = line.report
        self.known[line.key] = KernelResult(
            number=0,
            filename=line.filename,
            outcome=report.verdict,
            speedup=report.speedup,
            own_kernel=report.work and report.work.own_kernel,
            finding=report.findings[0].kind if report.verdict == "failed" and report.findings else None,
        )

    def add(self, line: _Line) -> None:
        self._note(line)
        self._write(line.model_dump_json().encode() + b"\n")

    def _write(self, data: bytes) -> None:
        if self._file is not None:
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise UsageError(f"cannot write {self._file.name}: {error.strerror}") from None


@contextlib.contextmanager
def _opened(path: PathLike | None) -> Iterator[_Journal]:
    if path is None:
        yield _Journal(None)
        return
    try:
        file = Path(path).open("a+b")  # noqa: SIM115  only the opening's errors are the path's
    except OSError as error:
        raise UsageError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing {os.fspath(path)}; name another with --results") from None
        yield _Journal(file)
