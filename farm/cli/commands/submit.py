"""`farm submit`"""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import (
    Address,
    CpuWorkers,
    IncludeDisabled,
    InstanceIndex,
    JobPath,
    Keywords,
    ParamMask,
    StorePath,
    parse_labels,
    parse_mask,
)
from farm.cli.output import print_document
from farm.model.errors import Incomplete

if TYPE_CHECKING:
    from farm.workflows._run.options import SubmitOptions

EXAMPLE = "farm submit nightly.toml --label ticket=rollout-42"


def command(
    job_path: JobPath,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Selects the run later. Repeatable.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SELECTOR", help="Stored runs to compare this one with: latest~1."),
    ] = None,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Only time.")] = False,
    no_time: Annotated[bool, typer.Option("--no-time", help="Only verify.")] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Finish a run of this job that was cut short.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Leave the run to the cluster, and print its id.")
    ] = False,
    instance_index: InstanceIndex = None,
    include_disabled: IncludeDisabled = False,
    setups: Annotated[
        str | None,
        typer.Option(
            metavar="fast|precise|N",
            help="How often each case is set up afresh and timed: fast is 2, precise 6. "
            "Default: the job's.",
        ),
    ] = None,
) -> None:
    """Verify and time a job's cases, store the results, and compare its environments.

    Exit codes: 0 all good, 1 a failure or regression, 2 bad input, 3 incomplete.
    """
    from farm.workflows._run.options import SubmitOptions

    options = SubmitOptions(
        job_path,
        store=store,
        address=address,
        cpu_workers=cpu_workers,
        labels=parse_labels(label or []),
        param_mask=parse_mask(param_mask),
        keywords=keywords,
        verify=not no_verify,
        time=not no_time,
        baseline=baseline,
        resume=resume,
        instance_index=instance_index,
        include_disabled=include_disabled,
        setups=setups,
    )
    if detach:
        _hand_over(options)
    else:
        attend(options)


def attend(options: "SubmitOptions") -> None:
    """Carry the order out in this process, and exit with its code."""
    from farm.cli.progress import progress
    from farm.workflows.submit import run_job

    with progress() as observer:
        try:
            run = run_job(options, observer)
        except (KeyboardInterrupt, Incomplete) as stop:
            advice = f"\n{_resuming(options, observer.run_id)}" if observer.run_id else ""
            raise Incomplete(f"{str(stop) or 'interrupted'}{advice}") from None
    from farm.cli.run_report import run_blocks

    if run.stopped_by:
        print(f"The run stopped early: {run.stopped_by}", file=sys.stderr)
        print(_resuming(options, run.run_id), file=sys.stderr)
    print_document(run_blocks(run, options.store, options.address))
    raise typer.Exit(run.exit_code)


def _resuming(options: "SubmitOptions", run_id: str) -> str:
    words = ["farm", "submit", str(options.job_path), "--resume", run_id]
    places = {
        "--store": options.store,
        "--address": options.address,
        "--cpu-workers": options.cpu_workers,
    }
    words += (word for option, value in places.items() if value for word in (option, str(value)))
    return f"To finish it: {shlex.join(words)}"


def _hand_over(options: "SubmitOptions") -> None:
    from farm.workflows._run.detach import detach

    try:
        detached = detach(options)
    except KeyboardInterrupt:
        raise Incomplete("interrupted; `ray job list` shows whether the run was sent") from None
    print(detached.run_id)
    print(
        f"The run has begun, as Ray job {detached.ray_job}. `farm runs` shows its progress, and "
        "`ray job logs` its report.",
        file=sys.stderr,
    )
