"""`kernelgate replay`."""

import typer

from kernelgate.model.errors import UsageError
from kernelgate_app.cli import output
from kernelgate_app.cli.managing import Id
from kernelgate_app.cli.remote import Url, connect


def replay(
    submission_id: Id, no_bench: output.NoBench = False, as_json: output.AsJson = False, url: Url = None
) -> None:
    """Judge a server's submission again on this machine, with the same seed. Exits as `verify` does."""
    from kernelgate.client import named
    from kernelgate.judge.options import Options
    from kernelgate.judge.shared import shared_judge
    from kernelgate.model.settings import JudgeSettings, validated

    with connect(url) as client:
        record, (reference, submission) = client.submission(submission_id), client.sources(submission_id)
    if (earlier := record.report) is None:
        raise UsageError(f"{record.id} is {record.status}, so it has no cases to replay")
    rule = earlier.rule.model_dump(include={"equivalence", "require"}) if earlier.rule else {}
    asked = {"seed": earlier.seed, "entry": record.entry, "resolve": named.resolver(client.url)}
    options = validated(Options, benchmark=not no_bench, **asked, **rule)
    with output.showing_progress(record.filename) as progress, shared_judge(validated(JudgeSettings)) as judge:
        judge.require_sandbox("this runs code from the server")
        report = judge.verify(reference, submission, options, progress)
    output.show_report(report.model_copy(update={"replay": f"kernelgate replay {record.id}"}), as_json)
    raise typer.Exit(output.exit_status([report]))
