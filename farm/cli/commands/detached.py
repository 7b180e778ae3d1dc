"""`farm detached`: the hidden command that `farm submit --detach` runs on the cluster's head."""

from pathlib import Path

from farm.cli.commands.submit import run_and_report


def command(options: Path, sender: str) -> None:
    """Run a job with the options in a file. SENDER is the gemm-farm version that wrote the file."""
    from farm.workflows._run.detach import read_options

    run_and_report(read_options(options, sender))
