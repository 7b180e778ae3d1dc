"""Printing a report."""

from collections.abc import Iterable

from farm.cli.output import end_with_reader, print_table
from farm.model import document
from farm.model.document import Block, Heading, Table

__all__ = ["print_document"]


def print_document(blocks: Iterable[Block], markdown: bool = False) -> None:
    """Blocks with nothing in them are left out."""
    end_with_reader()
    if markdown:
        print(document.markdown(blocks), end="")
        return
    for position, block in enumerate(block for block in blocks if block[-1]):
        if position:
            print()
        if isinstance(block, Table):
            print_table(*block)
        else:
            print(block.text if isinstance(block, Heading) else "\n".join(block.lines))
