"""`farm plan`: shows what a job would run."""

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
from farm.model.text import counted

EXAMPLE = "farm plan nightly.toml --device gpu -k bf16"


def command(
    job_path: JobPath,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    device: Annotated[
        Literal["gpu", "nvidia", "amd", "cpu"] | None,
        typer.Option(
            help="The device to plan for. gpu means nvidia. Default: what this machine has."
        ),
    ] = None,
    output: Annotated[
        Literal["table", "json"],
        typer.Option("--format", help="Output format. json lists every case."),
    ] = "table",
    instance_index: InstanceIndex = None,
    include_disabled: IncludeDisabled = False,
) -> None:
    """Show what a job would run, without running it.

    For each suite, the table shows the number of cases, how many are dropped or skipped, and the
    memory that the largest case needs.
    """
    from farm.model.run.plan import case_columns
    from farm.workflows.plan import memory_by_suite, plan_job

    # With a million cases, garbage collection takes seconds, and the process is about to exit.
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
        print_json(
            case_columns(entry) | {"skipped": reason, "skus": list(plan.skus_of(entry)) or None}
            for entry, reason in entries
        )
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
        print_table(("suite", "dropped", "reason"), dropped)
    environments = ", ".join(environment.name for environment in job.environments)
    cases = counted(len(plan.entries))
    print(f"\n{job.name}: {cases} on {plan.platform.title}. Environments: {environments}.")
    if plan.platform.caveat:
        print(plan.platform.caveat)
    if job.references:
        print(f"References: {', '.join([*job.references.environments, *job.references.backends])}.")
    for suite in plan.suites:
        if suite.skus and suite.has_cases:
            print(f"Suite {suite.name} runs only on SKUs that match: {', '.join(suite.skus)}.")
    if plan.skipped:
        skipped = counted(len(plan.skipped))
        print(f"Skipped without a GPU: {skipped}. Use --device gpu to plan for a GPU.")
    backends = {entry.case.backend for entry in plan.entries}
    for mismatch in filter(None, (each.device_mismatch(backends) for each in job.environments)):
        print(f"The job cannot run on this device: {mismatch}.")
    if memory:
        largest = size_text(max(memory.values()))
        print(f"The largest case needs {largest} of memory per environment.")
