"""A report as blocks, and those as plain text or Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from farm.cli.output import cell_text, end_with_reader, print_table

__all__ = ["Block", "Heading", "Lines", "Table", "print_document"]


class Heading(NamedTuple):
    text: str


class Lines(NamedTuple):
    lines: Sequence[str]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = Heading | Lines | Table

# What Markdown or GitHub would make markup, a link, a mention, an emoji or a formula of.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!]|:(?=\S)|^[-+=]|(?<=\d)[.)](?=\s)|(?<=www)\.")


def print_document(blocks: Iterable[Block], markdown: bool = False) -> None:
    """Blocks with nothing in them are left out."""
    end_with_reader()
    for position, block in enumerate(block for block in blocks if block[-1]):
        if position:
            print()
        if markdown:
            print(_markdown(block))
        elif isinstance(block, Table):
            print_table(*block)
        else:
            print(block.text if isinstance(block, Heading) else "\n".join(block.lines))


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Lines):
        return "\n".join(f"- {_escaped(line)}" for line in block.lines)
    header, *rows = (
        [_escaped(cell_text(cell)) for cell in row] for row in (block.header, *block.rows)
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"\\{found[0]}", text.strip())
