"""`farm runs label`: sets or removes the labels of a stored run."""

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
    run: Annotated[str, typer.Argument(metavar="RUN", help="A selector that matches one run.")],
    labels: Annotated[
        list[str] | None, typer.Argument(metavar="[K=V]...", help="The labels to set.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="K", help="Remove this label. Repeatable.")
    ] = None,
    store: StorePath = None,
) -> None:
    """Set or remove the labels of a stored run.

    The label baseline=NAME pins the run as a baseline.
    """
    from farm.workflows.results import label_run, later_pins

    if not labels and not remove:
        raise UserError("give a label as KEY=VALUE, or remove one with --remove KEY")
    # In `farm runs --store DIR label ...`, the option belongs to the parent command.
    store = store or (context.parent.params["store"] if context.parent else None)
    labeled = label_run(run, parse_labels(labels or []), remove or [], store=store)
    pairs = ", ".join(f"{key}={value}" for key, value in labeled.labels.items())
    print(f"Run {labeled.run_id} has {pairs or 'no labels'}.", file=sys.stderr)
    if newer := later_pins(labeled, store=store):
        print(
            f"Newer runs have the same {PIN} label, and the newest is used instead: "
            f"{listed(newer)}.",
            file=sys.stderr,
        )
    if PIN in labeled.labels and not labeled.whole:
        print("This is not a complete, unfiltered run, so it is a poor baseline.", file=sys.stderr)
