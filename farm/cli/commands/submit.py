"""`farm submit`: runs a job, in this process or detached on a cluster's head."""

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
    ReportFormat,
    StorePath,
    parse_labels,
    parse_mask,
)
from farm.cli.output import print_document, print_text
from farm.model.errors import Incomplete, UserError

if TYPE_CHECKING:
    from farm.workflows._run.options import SubmitOptions

EXAMPLE = "farm submit nightly.toml --label ticket=rollout-42"


def command(
    job_path: JobPath,
    store: StorePath = None,
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="K=V", help="Label the run, so that a selector can find it. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="SELECTOR", help="Compare this run with stored runs, such as latest~1."
        ),
    ] = None,
    param_mask: ParamMask = None,
    keywords: Keywords = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Only time the cases.")] = False,
    no_time: Annotated[bool, typer.Option("--no-time", help="Only verify the cases.")] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Finish an incomplete run of this job.")
    ] = None,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", help="Start the run on the cluster's head, print its id, and exit."
        ),
    ] = False,
    instance_index: InstanceIndex = None,
    include_disabled: IncludeDisabled = False,
    setups: Annotated[
        str | None,
        typer.Option(
            metavar="fast|precise|N",
            help="The number of timed replicates per case: fast is 2, and precise is 6. "
            "Default: the job's setting.",
        ),
    ] = None,
    output: ReportFormat = "table",
) -> None:
    """Verify and time a job's cases, and store the results.

    If the job has several environments, each is compared with the first.

    Exit codes: 0 pass, 1 a failure or regression, 2 bad input, 3 incomplete.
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
    if detach and output != "table":
        raise UserError("--detach prints only the run's id, so it cannot be used with --format")
    if detach:
        _start_detached(options)
    else:
        run_and_report(options, output)


def run_and_report(options: "SubmitOptions", output: str = "table") -> None:
    """Run the job from this process, print its report, and exit with its exit code."""
    from farm.cli.progress import progress
    from farm.workflows.submit import run_job

    with progress() as observer:
        try:
            run = run_job(options, observer)
        except (KeyboardInterrupt, Incomplete) as stop:
            advice = f"\n{_resume_advice(options, observer.run_id)}" if observer.run_id else ""
            raise Incomplete(f"{str(stop) or 'interrupted'}{advice}") from None
    from farm.cli.run_formats import run_json, run_junit
    from farm.cli.run_report import run_blocks

    if run.stopped_by:
        print(f"The run stopped early: {run.stopped_by}", file=sys.stderr)
        print(_resume_advice(options, run.run_id), file=sys.stderr)
    if output == "json":
        print_text(run_json(run))
    elif output == "junit":
        print_text(run_junit(run))
    else:
        markdown = output == "markdown"
        blocks = run_blocks(run, options.store, options.address, headlines_first=markdown)
        print_document(blocks, markdown)
    raise typer.Exit(run.exit_code)


def _resume_advice(options: "SubmitOptions", run_id: str) -> str:
    """Return a message with the command that resumes the run."""
    words = ["farm", "submit", str(options.job_path), "--resume", run_id]
    kept = {
        "--store": options.store,
        "--address": options.address,
        "--cpu-workers": options.cpu_workers,
    }
    words += (word for option, value in kept.items() if value for word in (option, str(value)))
    return f"To finish it: {shlex.join(words)}"


def _start_detached(options: "SubmitOptions") -> None:
    from farm.workflows._run.detach import detach

    try:
        detached = detach(options)
    except KeyboardInterrupt:
        raise Incomplete("interrupted; `ray job list` shows whether the job was sent") from None
    print(detached.run_id)
    print(
        f"The run has started as Ray job {detached.ray_job}. `farm runs` shows its progress, and "
        f"`ray job logs {detached.ray_job}` shows its report.",
        file=sys.stderr,
    )
