"""The commands for coding agents."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelgate.model.report import Level
from kernelgate_app.cli import output


def mcp() -> None:
    """Serve verify, scaffold, references, submit and leaderboard to a coding agent, over MCP on stdio."""
    from kernelgate_app.agents.tools import build_server

    build_server().run("stdio")


def derive(
    reference: Annotated[str, typer.Argument(help="A Python file, or a folder or archive with a reference.py.")],
    base_url: Annotated[str, typer.Option(metavar="URL", help="An OpenAI-compatible API; it usually ends in /v1.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model's name at that API.")],
    path: Annotated[
        Path, typer.Option("--output", metavar="FILE", help="The answer. If it exists, it is the version to beat.")
    ] = Path("derived.py"),
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="The most replies to ask for.")] = 8,
    max_tokens: Annotated[int | None, typer.Option(min=1, metavar="N", help="The longest reply.")] = None,
    extra_body: Annotated[str | None, typer.Option(metavar="JSON", help="More fields for each request.")] = None,
    no_bench: Annotated[bool, typer.Option("--no-bench", help="Time nothing; keep the first reply to pass.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="One version's own running time.")] = 300,
    equivalence: Annotated[Level | None, typer.Option(help="Replaces the reference's EQUIVALENCE.")] = None,
) -> None:
    """Have a model improve the scaffold, and keep the fastest version that passes.

    The reference's source is sent to the API, with the key in KERNELGATE_MODEL_KEY.

    Exit status: 0 the file holds a version that passed, 1 none passed, 2 bad usage, a refused request or an unusable
    reference, 3 otherwise.
    """
    from kernelgate.judge.options import Options
    from kernelgate.model.settings import validated
    from kernelgate_app.agents.answer import AnswerFile
    from kernelgate_app.agents.derivation import Derivation, UnsavedError
    from kernelgate_app.agents.endpoint import Endpoint, EndpointSettings
    from kernelgate_app.agents.task import Task

    options = validated(Options, benchmark=not no_bench, timeout=timeout, equivalence=equivalence)
    endpoint = Endpoint(base_url, model, validated(EndpointSettings, model_extra_body=extra_body), max_tokens, _say)
    answer = AnswerFile(path, reference, _say)
    with output.showing_progress(reference) as progress:
        task = Task.screened(reference, options, progress)
    derivation = Derivation(task, endpoint, answer, _say, output.showing_progress)
    try:
        derivation.run(rounds)
    except UnsavedError as error:
        print(error.code, end="")
        raise
    except BaseException:
        if derivation.best is not None:
            _say(f"stopped early; {path} holds the best so far ({derivation.best.origin}: {derivation.best.outcome})")
        raise
    if (best := derivation.best) is None:
        _say(f"nothing passed, so {path} was not written")
        raise typer.Exit(output.FAILED)
    report = best.report.model_copy(update={"reference": reference, "submission": str(path)})
    output.show_report(report, as_json=False, footer=f"\nbest version: {best.origin}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
