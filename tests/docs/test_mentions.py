"""Whatever the manual points at exists: pages, anchors, commands, flags and make's targets."""

import re

import pytest
import typer.main

from kernelgate_app.cli.main import app
from tests.docs.pages import PAGES, ROOT, anchors, blocks, read, without_blocks

KERNELGATE = typer.main.get_command(app)
FLAG = r"(?<![\w-])--[a-z][\w-]*"
OF_PYTEST = {"--slow", "--kernelgate-seed", "--kernelgate-no-cache", "--kernelgate-stand-in"}
OF_OTHER_PROGRAMS = {"--scale", "--use_fast_math", *OF_PYTEST}  # Compose's and nvcc's


def flags(command):
    return {"--help", *(flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts))}


def every_flag(command):
    return flags(command).union(*map(every_flag, getattr(command, "commands", {}).values()))


def snippets(page):
    """Inline code, and each line of a block, with a usage line's continuations."""
    yield from re.findall(r"`([^`]+)`", without_blocks(read(page)))
    for block in blocks(page):
        if block.language != "python":
            yield from (line.partition(" # ")[0] for line in re.sub(r"\\\n|\n +(?=\[)", " ", block.text).splitlines())


def unknown_in(snippet):
    """It may be a whole command, one without the program's name, or flags alone."""
    called = re.search(r"(?:^|\s|bin/)kernelgate\s+([a-z-].*)", snippet, re.DOTALL)
    words, command = (called[1] if called else snippet).split(), KERNELGATE
    while words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    mentioned = set(re.findall(FLAG, " ".join(words)))
    if command is KERNELGATE and not called:
        return mentioned - every_flag(KERNELGATE) - OF_OTHER_PROGRAMS if snippet.startswith("--") else set()
    if hasattr(command, "commands") and called and words and not words[0].startswith("-"):
        return {words[0]}
    return mentioned - flags(command)


@pytest.mark.parametrize(
    ("snippet", "unknown"),
    [
        ("kernelgate verify a.py b.py --seed 7 [--no-bench]", set()),
        ("kernelgate verfy a.py", {"verfy"}),
        ("kernelgate token make", {"make"}),
        ("- kernelgate check --html x", {"--html"}),
        ("submit --seed 1", {"--seed"}),
        ("--no-such-flag N", {"--no-such-flag"}),
        ("git init --bare", set()),
    ],
)
def test_a_slip_would_be_seen(snippet, unknown):
    assert unknown_in(snippet) == unknown


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_exist(page):
    assert {snippet: unknown for snippet in snippets(page) if (unknown := unknown_in(snippet))} == {}


def test_makes_targets_exist():
    mentioned = {found[1] for page in PAGES for text in snippets(page) if (found := re.match(r"make ([\w-]+)", text))}
    assert "demo" in mentioned and mentioned <= set(re.findall(r"^([\w-]+):", read("Makefile"), re.MULTILINE))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^):]+)\)", without_blocks(read(page))):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert sorted(re.findall(r"^\| \[.*?\]\((.*?)\)", read("README.md"), re.MULTILINE)) == PAGES[1:]
