"""Defines the blocks that a report consists of, and renders them as Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

__all__ = ["Block", "Code", "Heading", "Lines", "Table", "cell_text", "markdown"]


class Heading(NamedTuple):
    text: str


class Lines(NamedTuple):
    """Lines of prose. In Markdown, they are a list."""

    lines: Sequence[str]


class Code(NamedTuple):
    """Lines that are shown exactly as they are."""

    lines: Sequence[str]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = Heading | Lines | Code | Table

# Characters that Markdown or GitHub could read as markup, a link, a mention, an emoji or a formula.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!]|:(?=\S)|^[-+=]|(?<=\d)[.)](?=\s)|(?<=www)\.")


def markdown(blocks: Iterable[Block]) -> str:
    """Render blocks as Markdown, with all of their text escaped. Empty blocks are left out."""
    return "\n\n".join(_markdown(block) for block in blocks if block[-1]) + "\n"


def cell_text(value: object) -> str:
    """Format a value for a cell of a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Lines):
        return "\n".join(f"- {_escaped(line)}" for line in block.lines)
    if isinstance(block, Code):
        # The block is indented and not fenced, so that no text inside it can end it early.
        return "\n".join(f"    {part}" for line in block.lines for part in line.splitlines())
    header, *rows = (
        [_escaped(cell_text(cell)) for cell in row] for row in (block.header, *block.rows)
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"\\{found[0]}", text.strip())
