"""The commands that need no server."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from kernelgate.model.errors import KernelgateError, UsageError
from kernelgate.model.report import Level, Report
from kernelgate_app.cli import output

_LAYERS = {
    "landlock": "files outside the job and the installed software cannot be opened",
    "seccomp": "no sockets, no control of other processes, no leaving the process group",
    "no-privileges": "no capabilities, and none to gain",
    "limits": "memory, file size and open files are bounded",
    "namespaces": "its own network, process ids and bounded disk (optional)",
    "private-root": "other files do not exist for it (only in place of landlock)",
}


def verify(
    reference: Annotated[str, typer.Argument(help="A Python file, a folder or an archive; ours or a peer's.")],
    submissions: Annotated[list[str], typer.Argument(help="Python files, folders or archives.")],
    as_json: output.AsJson = False,
    no_bench: output.NoBench = False,
    seed: Annotated[int | None, typer.Option(help="Replay the cases of an earlier report.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="One submission's own running time.")] = 300,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default, cuda if there is a GPU.")] = None,
    equivalence: Annotated[Level | None, typer.Option(help="Replaces the reference's EQUIVALENCE.")] = None,
    require: output.Require = None,
    no_other_uses: output.NoOtherUses = False,
    entry: output.Entry = None,
    assignments: output.Assignments = None,
    reduce_sizes: output.ReduceSizes = False,
    compiled_baseline: Annotated[
        bool, typer.Option("--compiled-baseline", help="Also time torch.compile of the reference.")
    ] = False,
    against: Annotated[
        str | None, typer.Option(metavar="FILE", help="Another submission, to time head to head.")
    ] = None,
    against_entry: Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="That one's entry point.")] = None,
    save_inputs: Annotated[Path | None, typer.Option(metavar="DIR", help="Save failing inputs as safetensors.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the reports as one page.")] = None,
    traces: Annotated[Path | None, typer.Option(metavar="FILE", help="Add a trace record for each workload.")] = None,
    references: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="Where to find the references that fusions name.")
    ] = None,
) -> None:
    """Check submissions against a reference on this machine.

    Exit status: 0 all passed, 1 any failed, 2 bad usage or an unusable reference, 3 otherwise.
    """
    from kernelgate import local
    from kernelgate.formats.peers.traces import lines_of, workloads_of
    from kernelgate.formats.sizing import parse_assignments
    from kernelgate.formats.source import Source

    output.require_readable([reference, *submissions])
    for flag, path in (("--html", html), ("--traces", traces)):
        if path is not None and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
            raise UsageError(f"{flag}: cannot write {path}")
    workloads = workloads_of(Source.of_reference(reference)) if traces else []
    reports = []
    for submission in submissions:
        with output.showing_progress(submission) as progress:
            report = local.verify(
                reference,
                submission,
                seed=seed,
                benchmark=not no_bench,
                timeout=timeout,
                device=device,
                equivalence=equivalence,
                require=output.listed(require),
                try_uses=not no_other_uses,
                entry=entry,
                set=parse_assignments(assignments),
                reduce_sizes=reduce_sizes,
                compiled_baseline=compiled_baseline,
                against=against,
                against_entry=against_entry,
                save_inputs=save_inputs,
                references=references,
                progress=progress,
            )
        output.show_report(report, as_json, footer=_last_output(report.log) if report.verdict != "passed" else "")
        reports.append(report)
        if traces is not None:
            with traces.open("a") as file:
                file.writelines(lines_of(workloads, Path(submission), report))
    if html is not None:
        _write_page(html, reference, dict(zip(submissions, reports, strict=True)))
    raise typer.Exit(output.exit_status(reports))


def _write_page(page: Path, reference: str, reports: dict[str, Report]) -> None:
    from kernelgate.formats.source import Source
    from kernelgate_app.web import standalone

    def read(path: str, *, is_reference: bool = False) -> Source | None:
        try:
            return Source.of_reference(path) if is_reference else Source.from_path(path)
        except KernelgateError:  # its report says why
            return None

    judged = [(report, read(path)) for path, report in reports.items()]
    try:
        page.write_text(standalone.render(read(reference, is_reference=True), judged), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--html: cannot write {page}: {error.strerror}") from None


def _last_output(log: str) -> str:
    lines = [line[:200] for line in log.strip().splitlines()[-10:]]
    return "".join(f"\n  | {line}" for line in lines)


def doctor() -> None:
    """Show the device, its ceilings, versions and the sandbox's layers. Exits with 1 if no worker could start."""
    from kernelgate.judge.pipeline import Judge
    from kernelgate.judge.sanitizing import find_sanitizer
    from kernelgate.model.settings import JudgeSettings, validated
    from kernelgate.sandbox.policy import missing_layers

    with Judge(validated(JudgeSettings)) as judge:
        environment, (operations, moved) = judge.environment(), judge.ceilings()
        sanitizer = find_sanitizer(judge.settings, environment.device == "cuda")
        memory_mb, machine = judge.server.memory_mb, judge.server.machine
    print(f"device     {environment.device} ({environment.hardware})")
    if machine.gpu_trouble:
        print(f"           torch {machine.gpu_trouble}")
    print(f"ceilings   {operations / 1e9:.0f} GFLOP/s in float32, {moved / 1e9:.0f} GB/s")
    print(f"memory     {memory_mb} MiB for each side")
    if environment.device == "cuda":
        print(f"sanitizer  {sanitizer or 'not in use'}")
    print(f"versions   {', '.join(f'{name} {version}' for name, version in environment.versions.items())}")
    print(f"sandbox    {f'Landlock ABI {machine.landlock_abi}' if machine.landlock_abi else 'no Landlock'}")
    unused = "landlock" if "private-root" in environment.isolation else "private-root"
    for layer, meaning in (item for item in _LAYERS.items() if item[0] != unused):
        print(f"  {'in force' if layer in environment.isolation else 'MISSING ':<10}{layer:<15}{meaning}")
    if missing := missing_layers(environment):
        print(f"Without {', '.join(missing)}, `verify` warns and a worker refuses to start.")
        raise typer.Exit(1)
