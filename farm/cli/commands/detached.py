"""`farm detached`, which `farm submit --detach` has the cluster's head run."""

from pathlib import Path

from farm.cli.commands.submit import attend


def command(options: Path, sender: str) -> None:
    from farm.workflows._run.detach import read_options

    attend(read_options(options, sender))
