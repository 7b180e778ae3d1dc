"""`farm detached`, which `farm submit --detach` has the cluster's head run."""

from pathlib import Path

from farm.cli.submit import attend


def command(order: Path, sender: str) -> None:
    from farm.workflows.detach import read_order

    attend(read_order(order, sender))
