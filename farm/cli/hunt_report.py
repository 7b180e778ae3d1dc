"""Formats the result of `farm hunt`, as text and as JSON."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from farm.analysis.kernel_names import short_name
from farm.model.run.hunt import HuntCounts, HuntFinding, Slowdown
from farm.model.run.hunt_record import Goal
from farm.model.text import counted, listed
from farm.reports.document import Block, Lines, Table
from farm.repro.program import has_program
from farm.workflows.hunt import Hunt

__all__ = ["hunt_blocks", "hunt_record"]


def hunt_blocks(found: Hunt, replay_line: Callable[..., str]) -> Iterator[Block]:
    """Yield the report. `replay_line` returns the `farm replay` command for a finding."""
    counts = found.tally
    yield _coverage_table(counts)
    for number, finding in enumerate(found.findings, 1):
        yield Lines(list(_finding_lines(number, finding, found.run_id, replay_line)))
    for number, slowdown in enumerate(found.slowdowns, len(found.findings) + 1):
        yield Lines(list(_slowdown_lines(number, slowdown, found.run_id, replay_line)))
    yield Lines(list(map(_gain_line, found.gains)))
    yield Lines(
        [
            *(f"Known issue in {counted(n)}: {reason}" for reason, n in found.waived.items()),
            *(
                [f"Not examined: {counted(found.left_out, 'more group')} of failures."]
                * bool(found.left_out)
            ),
            *(incident.text for incident in found.incidents),
        ]
    )
    tested = dict.fromkeys(
        f"{f.library.title} on {f.device.device_name}" for f in found.fingerprints
    )
    on_cpu = all(each.device.device_kind == "cpu" for each in found.fingerprints)
    lines = [f"Seed {found.seed}; {', '.join(tested)}{'; run on a CPU, not a GPU' * on_cpu}."]
    lines += [*_totals(found), found.headline]
    if found.suite:
        stored = f", and stored as run {found.run_id}" if found.run_id else ""
        lines.append(f"The cases were written to {found.suite}{stored}.")
    yield Lines(lines)


def _coverage_table(counts: HuntCounts) -> Table:
    """Return the counts by backend and dtype, and also by environment if there are several."""
    kernels = Counter(key for key, _ in counts.kernels)
    keys = sorted({*counts.checked, *counts.not_run})
    start = 0 if len({key.environment for key in keys}) > 1 else 1
    return Table(
        ("environment", "backend", "dtype", "checked", "not run", "kernels")[start:],
        [(*key, counts.checked[key], counts.not_run[key], kernels[key])[start:] for key in keys],
    )


def _finding_lines(
    number: int, finding: HuntFinding, run_id: str | None, replay_line: Callable[..., str]
) -> Iterator[str]:
    shrunk, drawn, environment = finding.shrunk, finding.drawn, finding.environment
    state = "confirmed in a new process" if finding.confirmed else "NOT confirmed"
    yield f"{number}. {shrunk.cause}: {shrunk.case.name} in {environment}"
    yield f"  {shrunk.failure.message}"
    if shrunk.kernel:
        yield f"  Kernel: {short_name(shrunk.kernel)}"
    yield f"  Seen in {counted(finding.count)} on {shrunk.fingerprint.device.device_name}; {state}."
    if calls := shrunk.case.earlier_calls:
        yield f"  It passes alone, and fails after {listed(each.name for each in calls)}."
    if drawn.case != shrunk.case:
        yield f"  Shrunk from {drawn.case.name}"
    if run_id:
        repro = f" --repro report-{number}" * has_program(shrunk.case, shrunk.cause)
        yield f"  {replay_line(shrunk.case.id, run_id, environment)}{repro}"


def _slowdown_lines(
    number: int, slowdown: Slowdown, run_id: str | None, replay_line: Callable[..., str]
) -> Iterator[str]:
    case, fingerprint, remedy = slowdown.case, slowdown.fingerprint, slowdown.remedy
    kind = "cliff" if remedy else "slower"
    yield f"{number}. {kind}, {slowdown.ratio:,.2f}×: {case.name} in {fingerprint.environment}"
    yield f"  {_times(slowdown)}." + (f" To avoid it, {remedy.text}." if remedy else "")
    if slowdown.region:
        yield f"  Region: {slowdown.region}"
    old, new = (short_name(each or "") for each in (slowdown.base_kernel, slowdown.kernel))
    if old and old == new:
        yield f"  Kernel: {new}, on both sides"
    elif old and new:
        yield f"  {'Slow' if remedy else 'New'} kernel: {new}"
        yield f"  {'Fast' if remedy else 'Old'} kernel: {old}"
    seen = f"{counted(slowdown.count)} on {fingerprint.device.device_name}"
    yield f"  Seen in {seen}; confirmed with new measurements."
    if run_id:
        repro = f" --repro report-{number}" * has_program(case)
        yield f"  {replay_line(case.id, run_id, fingerprint.environment)}{repro}"


def _gain_line(gain: Slowdown) -> str:
    where = f"{gain.case.name} in {gain.fingerprint.environment}"
    return f"Faster, {1 / gain.ratio:,.2f}×: {where}. {_times(gain)}."


def _times(slowdown: Slowdown) -> str:
    return f"It takes {slowdown.time_us:,.1f} µs instead of {slowdown.base_us:,.1f} µs"


def _totals(found: Hunt) -> Iterator[str]:
    """Yield the lines that say how much the hunt covered."""
    checked, kernels = found.tally.checked.total(), len(found.tally.kernel_names)
    rate = f"{found.seconds:,.0f} s ({checked / (found.seconds or 1):,.0f} per second)"
    verb = "Checked" if found.goal is Goal.FAULTS else "Timed"
    launched = f", which launched {counted(kernels, 'kernel')}" if kernels else ""
    yield f"{verb} {counted(checked)} in {rate}{launched}."
    if found.new_kernels is not None:
        yield f"Kernels that earlier hunts had not reached: {found.new_kernels:,}."
    if found.identified:
        compared = counted(found.identified)
        yield f"The kernels differ in {found.different:,} of {compared} that were compared."
    if found.unexamined and found.slowdowns:
        yield f"Not examined: {counted(found.unexamined, 'more suspect')}, with smaller slowdowns."
    if found.dismissed:
        yield f"New measurements did not confirm {counted(found.dismissed, 'suspect')}."


def _slowdown_record(each: Slowdown) -> dict[str, Any]:
    remedy = each.remedy and {
        **{"advice": each.remedy.text, "case_id": each.remedy.case.id},
        "name": each.remedy.case.name,
    }
    return {
        **{"case_id": each.case.id, "name": each.case.name, "ratio": each.ratio},
        **{"time_us": each.time_us, "base_us": each.base_us, "region": each.region},
        **{"kernel": each.kernel, "base_kernel": each.base_kernel, "count": each.count},
        **{"remedy": remedy, "environment": each.fingerprint.environment},
        "device_name": each.fingerprint.device.device_name,
    }


def hunt_record(found: Hunt) -> dict[str, Any]:
    """Return the object that `--format json` prints."""
    counts = found.tally
    return {
        "goal": found.goal,
        "seed": found.seed,
        "seconds": found.seconds,
        "drawn": counts.drawn,
        "checked": counts.checked.total(),
        "not_run": counts.not_run.total(),
        "findings": [
            {
                **{"case_id": each.shrunk.case.id, "name": each.shrunk.case.name},
                **{"drawn_id": each.drawn.case.id, "drawn_name": each.drawn.case.name},
                **{"cause": each.shrunk.cause, "message": each.shrunk.failure.message},
                **{"kernel": each.shrunk.kernel, "count": each.count, "confirmed": each.confirmed},
                "earlier_calls": [call.name for call in each.shrunk.case.earlier_calls],
                "environment": each.environment,
                "device_name": each.shrunk.fingerprint.device.device_name,
            }
            for each in found.findings
        ],
        "slowdowns": list(map(_slowdown_record, found.slowdowns)),
        "gains": list(map(_slowdown_record, found.gains)),
        **{"identified": found.identified, "different": found.different},
        **{"dismissed": found.dismissed, "unexamined": found.unexamined},
        **{"new_kernels": found.new_kernels},
        "left_out": found.left_out,
        "known_issues": found.waived,
        "incidents": [incident.text for incident in found.incidents],
        "gaps": found.gaps,
        "suite": found.suite and str(found.suite),
        "run_id": found.run_id,
        "kernels": [
            {**key._asdict(), "kernel": name, "cases": count}
            for (key, name), count in sorted(counts.kernels.items())
        ],
    }
