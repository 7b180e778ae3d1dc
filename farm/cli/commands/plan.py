"""`farm plan`"""

import gc
from itertools import chain
from typing import Annotated, Literal

import typer

from farm.cli.options import (
    IncludeDisabled,
    InstanceIndex,
    JobPath,
    Keywords,
    ParamMask,
    parse_mask,
)
from farm.cli.output import print_json, print_table, size_text

EXAMPLE = "farm plan nightly.toml --device gpu -k bf16"


def command(
    job_path: JobPath,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    device: Annotated[
        Literal["gpu", "cpu"] | None, typer.Option(help="Default: what this machine has.")
    ] = None,
    output: Annotated[
        Literal["table", "json"], typer.Option("--format", help="json lists every case.")
    ] = "table",
    instance_index: InstanceIndex = None,
    include_disabled: IncludeDisabled = False,
) -> None:
    """Show what a job would run, what drops out, and the memory it needs."""
    from farm.model.run.columns import case_columns
    from farm.workflows.plan import memory_by_suite, plan_job

    # The process ends with the plan, and collecting among a million cases takes seconds.
    gc.disable()
    job, plan = plan_job(
        job_path,
        kind=device,
        param_mask=parse_mask(param_mask),
        keywords=keywords,
        instance_index=instance_index,
        include_disabled=include_disabled,
    )
    if output == "json":
        entries = chain(((entry, None) for entry in plan.entries), plan.skipped)
        print_json(case_columns(entry) | {"skipped": reason} for entry, reason in entries)
        return

    memory = memory_by_suite(job, plan)
    print_table(
        ("suite", "written", "dropped", "skipped", "cases", "memory"),
        (
            (
                *(suite.name, suite.written, suite.dropped.total(), suite.skipped, suite.kept),
                size_text(memory[suite.name]) if suite.kept else None,
            )
            for suite in plan.suites
        ),
    )
    if dropped := [(s.name, n, why) for s in plan.suites for why, n in sorted(s.dropped.items())]:
        print()
        print_table(("suite", "dropped", "why"), dropped)
    environments = ", ".join(environment.name for environment in job.environments)
    print(
        f"\n{job.name}: {len(plan.entries):,} cases on a {plan.kind.upper()}, in: {environments}."
    )
    if plan.skipped:
        print(f"{len(plan.skipped):,} more need a GPU; --device gpu plans for one.")
    backends = {entry.case.backend for entry in plan.entries}
    for device_mismatch in filter(
        None, (each.device_mismatch(backends) for each in job.environments)
    ):
        print(f"It cannot run so: {device_mismatch}.")
    if memory:
        print(f"The largest needs {size_text(max(memory.values()))} of memory an environment.")
