"""`farm init`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "farm init my-jobs"


def command(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path()) -> None:
    """Write the starter jobs. Files that exist are kept."""
    from farm.workflows.starters import write_starters

    for path, written in write_starters(folder).items():
        print(f"wrote {path}" if written else f"kept {path}, which exists", file=sys.stderr)
