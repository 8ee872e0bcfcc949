"""The MCP server and its tools. Their docstrings and descriptions are what an agent reads."""

import contextlib
import inspect
import logging
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import Field

from kernelgate import local
from kernelgate.client import named
from kernelgate.client.http import Client
from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.judge import scaffolding
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import KernelgateError, ServiceError, UsageError
from kernelgate.model.records import Leaderboard, ReferenceRecord, SubmissionRecord
from kernelgate.model.report import Level, Requirement
from kernelgate.model.settings import DEFAULT_TIMEOUT_S, JudgeSettings, validated
from kernelgate.render.text import describe_speedup
from kernelgate_app.agents.waiting import OnProgress, in_thread
from kernelgate_app.agents.wording import SUBMISSION_FORMAT, clip, compact

VERDICT_WAIT_S = 1800.0
WORKER_WAIT_S = 30.0  # enough for one that is starting
_REASON_CHARS, _SOURCE_CHARS = 300, 50_000
_INSTRUCTIONS = f"""\
kernelgate checks that a kernel or an explicit training step equals its PyTorch reference, and times it. Start from \
`scaffold`, save the code in a file, edit it, and call `verify` after each change. Only PASSED means that it is \
right. `references`, `submit` and `leaderboard` need a kernelgate server. Give absolute paths.

{SUBMISSION_FORMAT}"""

ReferencePath = Annotated[str, Field(description="Path of a Python file, or a folder or archive with a reference.py.")]
SubmissionPath = Annotated[str, Field(description="Path of a Python file, folder or archive.")]
ReferenceName = Annotated[str, Field(description="A registered reference: NAME or NAME@VERSION.")]
Benchmark = Annotated[bool, Field(description="False checks BENCHMARKS without timing them, which is quicker.")]
Entry = Annotated[str | None, Field(description="The entry point, as MODULE:NAME, if it is not the usual one.")]
Hardware = Annotated[str | None, Field(description="The slug of a worker's device.")]


async def verify(
    context: Context,
    reference: ReferencePath,
    submission: SubmissionPath,
    benchmark: Benchmark = True,
    seed: Annotated[int | None, Field(description="Replays the cases of an earlier report.")] = None,
    equivalence: Annotated[Level | None, Field(description="Replaces the reference's EQUIVALENCE.")] = None,
    require: Annotated[list[Requirement] | None, Field(description="Optional uses, or own_kernel.")] = None,
    entry: Entry = None,
    timeout: Annotated[float, Field(description="The submission's own running time, in seconds.")] = DEFAULT_TIMEOUT_S,
    references: Annotated[str | None, Field(description="A folder with the references that fusions name.")] = None,
) -> str:
    """Check a submission against a reference, in a sandbox on this machine, and time it.

    The first word is the verdict: PASSED, FAILED (with the finding, its line and the smallest failing case),
    INCONCLUSIVE or ERROR (with the reason). Lines that start with | are the submission's own last output.
    """

    def work(progress: OnProgress) -> str:
        _refuse_other_servers(references)
        _require_sandbox()
        report = local.verify(
            reference,
            submission,
            seed=seed,
            benchmark=benchmark,
            timeout=timeout,
            equivalence=equivalence,
            require=require or [],
            entry=entry,
            references=references,
            progress=progress,
        )
        return compact(report)

    return await _answer(context, work)


async def scaffold(context: Context, reference: ReferencePath) -> str:
    """Return Python source for a submission with the reference's backward pass written out, to start from."""

    def work(progress: OnProgress) -> str:
        _require_sandbox()
        return scaffolding.scaffold(reference, progress=progress)

    return await _answer(context, work)


async def references(
    context: Context,
    reference: Annotated[str | None, Field(description="NAME or NAME@VERSION, to read its source.")] = None,
) -> str:
    """List the references on the kernelgate server, or return one's source, which you can save for `verify`."""

    def work(_: OnProgress) -> str:
        with Client() as client:
            if reference is not None:
                return _describe_source(named.resolver(client.url)(reference))
            return "\n".join(map(_describe_reference, client.references())) or "no reference is registered"

    return await _answer(context, work)


async def submit(
    context: Context,
    reference: ReferenceName,
    submission: SubmissionPath,
    benchmark: Benchmark = True,
    entry: Entry = None,
    hardware: Hardware = None,
) -> str:
    """Upload a submission to the kernelgate server and wait for its report, which reads as that of `verify`.

    The server keeps it, and one that passes enters the leaderboard.
    """

    def work(progress: OnProgress) -> str:
        _require_own_folder(submission)
        with Client() as client:
            queued = client.submit(reference, submission, entry=entry, hardware=hardware, benchmark=benchmark)
            page = f"{client.url}/submissions/{queued.id}"
            try:
                report = _wait_for_a_worker(client, queued, progress).report
            except (TimeoutError, ServiceError) as error:
                raise ServiceError(f"it is stored at {page}, but has no verdict yet: {error}") from None
        if report is None:
            raise ServiceError(f"{page} was cancelled")
        return f"{compact(report)}\n{page}"

    return await _answer(context, work)


async def leaderboard(
    context: Context,
    reference: ReferenceName,
    hardware: Hardware = None,
    limit: Annotated[int, Field(ge=1, description="The most entries to show.")] = 10,
) -> str:
    """List each user's best passed submission, fastest first. Tied entries are not measurably apart."""

    def work(_: OnProgress) -> str:
        with Client() as client:
            return _describe_board(client.leaderboard(reference, hardware=hardware, limit=limit))

    return await _answer(context, work)


def _wait_for_a_worker(client: Client, record: SubmissionRecord, progress: OnProgress) -> SubmissionRecord:
    """Raises `TimeoutError`, and soon if no worker can take the job: the agent can then name other hardware."""
    if record.notice is not None:
        with contextlib.suppress(TimeoutError):
            return client.wait(record.id, timeout=WORKER_WAIT_S, progress=progress)
        if (notice := client.submission(record.id).notice) is not None:
            raise TimeoutError(notice)
    return client.wait(record.id, timeout=VERDICT_WAIT_S, progress=progress)


def _require_sandbox() -> None:
    with shared_judge(validated(JudgeSettings)) as judge:
        judge.require_sandbox("nobody reads an agent's code before it runs")


def _require_own_folder(path: str) -> None:
    """Text that an agent has read could otherwise have it upload any file of the user's."""
    here = [] if Path.home().is_relative_to(Path.cwd()) else [Path.cwd()]
    folders = [Path(each).resolve() for each in os.environ.get("KERNELGATE_MCP_FOLDERS", "").split(":") if each] or here
    inside = [Path(path).resolve().relative_to(each) for each in folders if Path(path).resolve().is_relative_to(each)]
    if all(any(map(archives.is_litter, each.parts)) for each in inside):
        raise UsageError(f"{path} is hidden, or outside the folders that may be uploaded; see KERNELGATE_MCP_FOLDERS")


def _refuse_other_servers(references: str | None) -> None:
    """The token goes to whichever server is asked, and text that an agent has read can choose its arguments."""
    configured = [os.environ.get(name, "").rstrip("/") for name in ("KERNELGATE_URL", "KERNELGATE_REFERENCES")]
    if references and "://" in references and references.rstrip("/") not in configured:
        raise UsageError("references: give a folder, or the server in KERNELGATE_URL or KERNELGATE_REFERENCES")


def _describe_source(source: Source) -> str:
    parts = [
        f"# {source.name}: {name}\n" + (source.text(name) if name.endswith(".py") else "# not shown\n")
        for name in source.files
    ]
    return clip("\n".join(parts), _SOURCE_CHARS)


def _describe_reference(record: ReferenceRecord) -> str:
    title, screening = f"{record.name}@{record.version}", record.screening
    if screening is None:
        return f"{title}  not screened yet"
    return f"{title}  " + ("usable" if screening.usable else f"unusable: {clip(str(screening.reason), _REASON_CHARS)}")


def _describe_board(board: Leaderboard) -> str:
    lines = [f"{board.name}@{board.version}" + (f" on {board.hardware}" if board.hardware else "")]
    for entry in board.entries:
        untimed = "interpreted, so not timed" if entry.interpreted else "not timed"
        speedup = describe_speedup(entry.speedup) if entry.speedup else untimed
        rank = f"{entry.rank or '-'}{' (tied)' if entry.tied else ''}"
        lines.append(f"{rank}  {speedup}  {entry.filename}  {entry.user}  {entry.submission_id}")
    if not board.entries:
        lines.append("nothing has passed yet")
    if others := [name for name in board.all_hardware if name != board.hardware]:
        lines.append(f"other hardware: {', '.join(others)}")
    return "\n".join(lines)


async def _answer(context: Context, work: Callable[[OnProgress], str]) -> str:
    try:
        return await in_thread(work, context.report_progress)
    except KernelgateError as error:
        raise ToolError(str(error)) from None


class _Server(MCPServer):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context | None = None
    ) -> CallToolResult | InputRequiredResult:
        # The SDK drops unknown arguments, so a misspelt `equivalence` would pass under a weaker rule.
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := sorted(set(arguments) - set(known))):
                raise ToolError(f"{name} has no argument {unknown[0]}; it takes {', '.join(known) or 'none'}")
        try:
            return await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:  # the SDK hides the cause from strangers, and stdio has none
            logging.getLogger(__name__).exception("%s crashed", name)
            raise ToolError(f"{error}: {error.__cause__!r}") from None


def build_server() -> MCPServer:
    server = _Server("kernelgate", instructions=_INSTRUCTIONS, version=version("kernelgate"), log_level=None)
    for tool in (verify, scaffold, references, submit, leaderboard):
        hints = ToolAnnotations(
            read_only_hint=tool is not submit, destructive_hint=False, open_world_hint=tool not in (verify, scaffold)
        )
        server.add_tool(tool, description=inspect.getdoc(tool), annotations=hints, structured_output=False)
    return server
