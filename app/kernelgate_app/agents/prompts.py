"""What `derive` asks. Each prompt is built anew, so its size does not grow with the rounds."""

from kernelgate_app.agents.endpoint import Message
from kernelgate_app.agents.task import CANDIDATE_FILE, Task
from kernelgate_app.agents.versions import Attempt, Version
from kernelgate_app.agents.wording import SUBMISSION_FORMAT, clip, compact

_REMEMBERED_ROUNDS = 10
_QUOTED_CHARS = 200
_SYSTEM = f"""\
You write fast kernels and explicit training steps. A verifier judges each of your replies and tells you what it found.

{SUBMISSION_FORMAT}

Reply with the whole submission, imports included, in one ```python block."""


def prompts(task: Task, start: Version | None, attempts: list[Attempt]) -> list[list[Message]]:
    """The prompt for the next round, then shorter ones for a model with a small context."""
    reference = [f"{name}:\n{_fenced(text)}" for name, text in task.files.items()]
    best = [_starting_point(start)] if start else []
    earlier = [attempt.summary for attempt in attempts[-_REMEMBERED_ROUNDS:]]
    history = ["Rounds so far:\n" + "\n".join(earlier)] if earlier else []
    last = attempts[-1].version if attempts else None
    if last is not None and last is not start:
        mend = [f"Your last reply:\n{_fenced(last.code)}\n{_findings(last)}"]
        middles = [best + history + mend, mend, []]
    else:
        middles = [best + history, []]
    texts = dict.fromkeys("\n\n".join([*reference, *middle, _goal(task)]) for middle in middles)
    return [[Message(role="system", content=_SYSTEM), Message(role="user", content=text)] for text in texts]


def _goal(task: Task) -> str:
    machine = task.environment
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    facts = f'It is judged with EQUIVALENCE = "{task.equivalence}" on {machine.hardware} ({versions}).'
    if not task.timed:
        return f"Write a submission that passes, with as much as you can fused into Triton kernels. {facts}"
    goal = f"Write a submission that passes, and is faster at BENCHMARKS than any so far. {facts}"
    if machine.device == "cuda":
        return goal
    return (
        f"{goal} There is no GPU, and it gets {machine.threads} CPU thread(s). Triton cannot be timed: do not use it."
    )


def _starting_point(version: Version) -> str:
    title = "The best version so far" if version.passed else "A starting point, which does not pass yet"
    return f"{title} ({version.origin}):\n{_fenced(version.code)}\n{_findings(version)}"


def _findings(version: Version) -> str:
    """Quotes the lines that findings name, because models miscount them."""
    lines = version.code.split("\n")
    named = [each.line for each in version.report.findings if each.file == CANDIDATE_FILE and each.line]
    quotes = [f"line {at} is: {clip(lines[at - 1].strip(), _QUOTED_CHARS)}" for at in named if 0 < at <= len(lines)]
    return "\n".join([compact(version.report), *quotes])


def _fenced(code: str) -> str:
    fence = "````" if "```" in code else "```"
    return f"{fence}python\n{code.rstrip()}\n{fence}"
