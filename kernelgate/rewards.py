"""`kernelgate.evaluate` and `kernelgate.reward`: a batch of a model's answers, judged here or by a server."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from kernelgate.client.connection import Connection
from kernelgate.formats.answers import NoCodeError, code_in
from kernelgate.formats.source import Source
from kernelgate.judge import evaluation
from kernelgate.judge.bench import Bench, usual_jobs
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.evaluations import Evaluation, Sample, Terms
from kernelgate.model.settings import JudgeSettings, validated

Answer = str | Sequence[dict[str, Any]]  # text, or a conversation that ends with it
_PATIENCE_S, _POLL_S = 600.0, 20.0


def evaluate(
    answers: Sequence[Answer],
    reference: str | Sequence[str],
    *,
    url: str | None = None,
    token: str | None = None,
    **terms: Any,
) -> list[Evaluation]:
    """Judge the code in each answer against the source of its reference, or of one for all.

    Without `url`, that happens on this machine. The other keywords are the fields of `Terms`.
    """
    references = [reference] * len(answers) if isinstance(reference, str) else list(reference)
    if isinstance(answers, str) or len(references) != len(answers):
        raise UsageError("give a list of answers, and one reference or one for each")
    asked, found = validated(Terms, **terms).model_dump(), dict[int, Evaluation]()
    places: dict[tuple[str, str], list[int]] = {}
    for place, (answer, problem) in enumerate(zip(answers, references, strict=True)):
        try:
            code = code_in(answer if isinstance(answer, str) else answer[-1]["content"] or "")
            places.setdefault((problem, code), []).append(place)
        except NoCodeError as error:
            found[place] = evaluation.of_no_code(error)
    samples = [validated(Sample, reference=problem, kernel=code, **asked) for problem, code in places]
    for sample, result in _on_a_server(samples, Connection(url, token)) if url else _here(samples):
        found |= dict.fromkeys(places[sample.reference, sample.kernel], result)
    return [found[place] for place in range(len(answers))]


def reward(completions: Sequence[Answer] | None = None, reference: Any = None, **given: Any) -> Any:
    """A reward function for TRL or verl. Keywords that neither they nor `evaluate` use are ignored.

    TRL's form gives a number for each completion, or None for one to drop. verl's forms give dicts.
    """
    options = {name: value for name, value in given.items() if name in (*Terms.model_fields, "url", "token")}
    if "solution_str" in given:
        return _for_verl([given["solution_str"]], [given["ground_truth"]], options)[0]
    if "solution_strs" in given:
        return _for_verl(list(given["solution_strs"]), list(given["ground_truths"]), options)
    if completions is None or reference is None:
        raise UsageError("reward needs `completions`, and their problems' source in a column named `reference`")
    return [each.reward for each in evaluate(completions, reference, **options)]


def _for_verl(answers: list[Answer], references: list[str], options: dict[str, Any]) -> list[dict[str, Any]]:
    """It needs a number for every sample. The mean of its group gives one that is dropped no advantage."""
    pairs = list(zip(references, evaluate(answers, references, **options), strict=True))

    def score(reference: str, result: Evaluation) -> float:
        group = [result] if result.reward is not None else [each for its, each in pairs if its == reference]
        return statistics.fmean([each.reward for each in group if each.reward is not None] or [0.0])

    return [{"score": score(*pair), "drop": pair[1].drop, "acc": pair[1].verdict == "passed"} for pair in pairs]


def _here(samples: list[Sample]) -> Iterator[tuple[Sample, Evaluation]]:
    jobs: list[tuple[Sample, Source, Source]] = []
    for sample in samples:
        reference = evaluation.reference_of(sample)
        try:
            jobs.append((sample, reference, evaluation.kernel_of(sample)))
        except BadFileError as error:
            yield sample, evaluation.of_no_code(error)
    if jobs:
        with shared_judge(validated(JudgeSettings)) as judge, Bench(judge, min(len(jobs), usual_jobs(judge))) as bench:
            judge.require_sandbox("nobody has read a model's answers")
            for sample, report in bench.verify_all(jobs, evaluation.options_of(samples[0])):
                yield sample, evaluation.of_report(report)


def _on_a_server(samples: list[Sample], server: Connection) -> Iterator[tuple[Sample, Evaluation]]:
    def ask(method: str, path: str, wait: float, **options: Any) -> Evaluation:
        return server.request(Evaluation, method, path, params={"wait": wait}, patience=_PATIENCE_S, **options)

    with contextlib.closing(server):
        queued = [ask("POST", "/evaluate", 0, json=sample.model_dump()) for sample in samples]
        for sample, result in zip(samples, queued, strict=True):
            while result.status in ("queued", "running"):
                result = ask("GET", f"/evaluate/{result.id}", _POLL_S)
            yield sample, result
