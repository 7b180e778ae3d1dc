"""`farm history`: lists lasting changes in time over many runs."""

from typing import Annotated

import typer

from farm.cli.options import ListFormat, ManyRuns, StorePath
from farm.cli.output import print_document, print_json
from farm.model.text import counted
from farm.reports.document import Lines

EXAMPLE = "farm history job=nightly"


def command(
    selector: ManyRuns = None,
    store: StorePath = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Use the newest N runs.")] = 100,
    output: ListFormat = "table",
) -> None:
    """Find the runs in which cases became slower or faster.

    For each change, the report also shows what changed in the software or hardware.
    """
    from farm.analysis.history.change_points import MIN_RUNS
    from farm.workflows.trends import history

    found = history(selector, store=store, most_runs=runs)
    if output == "json":
        print_json(
            {"text": event.text, **vars(event), "differences": list(map(vars, event.differences))}
            for event in found.events
        )
        return
    blocks = [
        Lines(
            [
                f"{event.before} to {event.after}, {event.sku}, {event.environment}: {event.text}",
                *(
                    f"  {each.field}: {each.base} became {each.candidate}"
                    for each in event.differences
                ),
                *([] if event.differences else ["  The fingerprints are the same."]),
            ]
        )
        for event in found.events
    ]
    closing = [
        f"{counted(len(found.events), 'change')} in {counted(found.traced)}, "
        f"over {counted(len(found.runs), 'run')}."
    ]
    if found.out_of_line:
        closing.append(
            f"In {counted(found.out_of_line)}, only the newest time differs from the earlier ones. "
            "To check it, run `farm compare latest~1 latest`."
        )
    if found.too_short:
        closing.append(
            f"Not analyzed: {counted(found.too_short)} with fewer than {MIN_RUNS} timed runs."
        )
    print_document([*blocks, Lines(closing)])
