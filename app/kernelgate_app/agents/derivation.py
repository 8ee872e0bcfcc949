"""The loop of `kernelgate derive`: ask, verify, keep what is better, and tell the model."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from kernelgate.formats.answers import NoCodeError, code_in
from kernelgate.formats.source import source_text
from kernelgate.judge import scaffolding
from kernelgate.model.errors import KernelgateError, UsageError
from kernelgate.model.report import Progress
from kernelgate_app.agents.answer import AnswerFile
from kernelgate_app.agents.endpoint import Endpoint, PromptRefusedError, Reply
from kernelgate_app.agents.prompts import prompts
from kernelgate_app.agents.task import Task
from kernelgate_app.agents.versions import Attempt, Version, why_not_better
from kernelgate_app.agents.wording import compact

ShowProgress = Callable[[str], AbstractContextManager[Callable[[Progress], None]]]


class UnsavedError(KernelgateError):
    """A version passed and could not be written."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Derivation:
    def __init__(
        self, task: Task, endpoint: Endpoint, answer: AnswerFile, say: Callable[[str], None], showing: ShowProgress
    ) -> None:
        self._task, self._endpoint, self._answer, self._say, self._showing = task, endpoint, answer, say, showing
        self.best: Version | None = None  # what the file holds
        self._start: Version | None = None
        self._judged: dict[str, Version] = {}

    def run(self, rounds: int) -> None:
        if not self._task.timed:
            self._say("nothing is timed, so the first new version that passes will be kept")
        if self._answer.found is not None:
            self._resume(self._answer.found)
        else:
            self._scaffold()
        attempts: list[Attempt] = []
        for number in range(1, rounds + 1):
            origin = f"round {number}"
            self._say(f"{origin}: asking the model")
            attempts.append(self._consider(origin, self._ask(attempts)))
            self._say(attempts[-1].summary)
            if not self._task.timed and self.best is not None and self.best is attempts[-1].version:
                return

    def _resume(self, found: bytes) -> None:
        version = self._judge(self._answer.name, found)
        if not version.passed:
            self._say(compact(version.report))
            raise UsageError(f"{self._answer.name} exists and does not pass; move it, or choose another --output")
        self.best = version
        self._say(f"{version.origin}: {version.outcome}")

    def _scaffold(self) -> None:
        try:
            with self._showing("the scaffold") as progress:
                code = scaffolding.scaffold(self._task.reference, progress=progress)
        except UsageError as error:
            self._say(f"no scaffold, so the model starts from the reference alone: {error}")
            return
        self._start = self._judge("the scaffold", code.encode())
        self._say(f"the scaffold: {self._start.outcome}")
        if self._start.passed:
            self._keep(self._start)

    def _ask(self, attempts: list[Attempt]) -> Reply:
        *longer, shortest = prompts(self._task, self.best or self._start, attempts)
        for prompt in longer:
            try:
                return self._endpoint.complete(prompt)
            except PromptRefusedError as error:
                self._say(f"{error}; trying a shorter prompt")
        return self._endpoint.complete(shortest)

    def _consider(self, origin: str, reply: Reply) -> Attempt:
        try:
            code = code_in(reply.text, cut_off=reply.cut_off)
        except NoCodeError as error:
            return Attempt(f"{origin}: {error}")
        if same := self._judged.get(code.strip()):  # timing it again would only give noise a second chance
            summary = f"{origin}: the same code as {same.origin} ({same.outcome}); try something else"
            return Attempt(summary, None if same.passed else same)
        version = self._judge(origin, code.encode())
        summary = f"{origin}: {version.outcome}"
        if not version.passed:
            return Attempt(summary, version)
        if self._task.timed and self.best and (why := why_not_better(version.report, self.best.report)):
            return Attempt(f"{summary}; not kept: {why}", version)
        self._keep(version)
        return Attempt(f"{summary}; kept", version)

    def _judge(self, origin: str, code: bytes) -> Version:
        with self._showing(origin) as progress:
            version = Version(origin, source_text(code), self._task.judge(code, progress))
        self._judged[version.code.strip()] = version
        return version

    def _keep(self, version: Version) -> None:
        try:
            self._answer.write(version.code.encode())
        except KernelgateError as error:
            raise UnsavedError(f"{error}; the version that passed is on standard output", version.code) from None
        self.best = version
