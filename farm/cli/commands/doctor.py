"""`farm doctor`: checks that this machine can run jobs."""

from collections import Counter

import typer

from farm.cli.options import CpuWorkers, ListFormat
from farm.cli.output import print_json, print_text
from farm.model.errors import ExitCode
from farm.model.text import counted, on_one_line

EXAMPLE = "farm doctor"


def command(cpu_workers: CpuWorkers = None, output: ListFormat = "table") -> None:
    """Check this machine's driver, GPUs and packages, and run a few cases."""
    from farm.workflows.doctor import doctor

    checks = doctor(cpu_workers)
    states = Counter(each.state for each in checks)
    if output == "json":
        print_json(map(vars, checks))
    else:
        for each in checks:
            print_text(f"{each.state:<9}{each.subject}: {on_one_line(each.found)}")
            if each.fix:
                print_text(f"{'':<9}{each.fix}")
        counts = (counted(states[state], state) for state in ("problem", "warning"))
        print_text(f"\n{'Failed' if states['problem'] else 'Passed'}: {' and '.join(counts)}.")
    raise typer.Exit(ExitCode.FAILED if states["problem"] else ExitCode.OK)
