"""`farm runs label`"""

import sys
from typing import Annotated

import typer

from farm.cli.options import StorePath, parse_labels
from farm.model.errors import UserError
from farm.model.run.manifest import PIN
from farm.model.text import listed

EXAMPLE = "farm runs label latest baseline=approved"


def command(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A selector that finds one run.")],
    labels: Annotated[list[str] | None, typer.Argument(metavar="[K=V]...")] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="K", help="Take this label off. Repeatable.")
    ] = None,
    store: StorePath = None,
) -> None:
    """Label a stored run, to pin it as a baseline for one."""
    from farm.workflows.results import label_run, later_pins

    if not labels and not remove:
        raise UserError("give a label as KEY=VALUE, or one to take off as --remove KEY")
    # `farm runs --store DIR label ...` gives it to the parent.
    store = store or (context.parent.params["store"] if context.parent else None)
    labelled = label_run(run, parse_labels(labels or []), remove or [], store=store)
    pairs = ", ".join(f"{key}={value}" for key, value in labelled.labels.items())
    print(f"Run {labelled.run_id} has {pairs or 'no labels'}.", file=sys.stderr)
    if later := later_pins(labelled, store=store):
        print(f"These have that pin too, and count instead: {listed(later)}.", file=sys.stderr)
    if PIN in labelled.labels and not labelled.whole:
        print("It is not a complete, unfiltered run, so it is a poor baseline.", file=sys.stderr)
