"""`farm history`"""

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
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Take the newest N.")] = 100,
    output: ListFormat = "table",
) -> None:
    """Find where cases became slower or faster over runs, and what changed there."""
    from farm.analysis.history.change_points import FEWEST_RUNS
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
                *([] if event.differences else ["  no difference between the fingerprints"]),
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
            f"The newest time alone is out of line in {counted(found.out_of_line)}: "
            "`farm compare latest~1 latest` judges that."
        )
    if found.too_short:
        closing.append(
            f"Not traced: {counted(found.too_short)} with under {FEWEST_RUNS} timed runs."
        )
    print_document([*blocks, Lines(closing)])
