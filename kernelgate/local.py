"""`kernelgate.verify`: the judge on files, with no server."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from kernelgate.client.named import resolver
from kernelgate.formats.source import PathLike, Source
from kernelgate.judge.endings import NotJudged
from kernelgate.judge.options import Options
from kernelgate.judge.results import bad_file, refusal
from kernelgate.judge.shared import shared_judge
from kernelgate.model.codes import Reason
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.report import Level, Progress, Report
from kernelgate.model.settings import JudgeSettings, validated


def verify(
    reference: PathLike,
    submission: PathLike,
    *,
    seed: int | None = None,
    benchmark: bool = True,
    timeout: float | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    equivalence: Level | None = None,
    require: Sequence[str] = (),
    try_uses: bool = True,
    entry: str | None = None,
    set: Mapping[str, object] | None = None,
    reduce_sizes: bool = False,
    compiled_baseline: bool = False,
    against: PathLike | None = None,
    against_entry: str | None = None,
    save_inputs: PathLike | None = None,
    references: PathLike | None = None,
    cache: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Report:
    """Judge a submission against a reference. Each is a Python file, a folder or an archive.

    The first call starts a fork server, which later calls share. Calls from several threads take turns.
    Raises `UsageError` for a bad argument or a path that cannot be read; everything else is in the report.
    """
    settings = validated(JudgeSettings, device=device)
    options = validated(
        Options,
        seed=seed,
        benchmark=benchmark,
        timeout=timeout,
        equivalence=equivalence,
        require=[require] if isinstance(require, str) else require,
        try_uses=try_uses,
        entry=entry,
        compiled_baseline=compiled_baseline,
        rival=None if against is None else _rival(against),
        rival_entry=against_entry,
        save_inputs=save_inputs,
        cache=cache,
        resolve=resolver(references),
        references=references and os.fspath(references),
    )
    names = os.fspath(reference), os.fspath(submission)
    try:
        specification = Source.of_reference(reference, set, reduce_sizes)
    except BadFileError as error:
        return refusal(*names, NotJudged(Reason.BAD_REFERENCE, str(error)))
    try:
        source = Source.from_path(submission)
    except BadFileError as error:
        return refusal(*names, bad_file(error))
    with shared_judge(settings) as judge:
        return judge.verify(specification, source, options, progress or (lambda _: None))


def _rival(path: PathLike) -> Source:
    try:
        return Source.from_path(path)
    except BadFileError as error:
        raise UsageError(f"against: {error}") from None
