"""The command that prints a reference's explicit step."""

import sys
from typing import Annotated

import typer

from kernelgate_app.cli import output


def scaffold(
    reference: Annotated[str, typer.Argument(help="A Python file, or a folder or archive with a reference.py.")],
) -> None:
    """Print a submission that spells out the reference's forward and backward pass, bit for bit.

    Exit status: 0 printed, 2 bad usage or a reference that cannot be scaffolded, 3 otherwise.
    """
    from kernelgate.judge import scaffolding

    with output.showing_progress(reference) as progress:
        code = scaffolding.scaffold(reference, progress=progress)
    print(code, end="")
    for limit in scaffolding.stated_limits(code):
        print(f"kernelgate: {limit}", file=sys.stderr)
