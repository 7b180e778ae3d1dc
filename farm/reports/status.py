"""Formats the overall status as a document, as JSON, and as metrics for Prometheus."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from farm.analysis.overview.review import State
from farm.analysis.overview.status import OverallStatus
from farm.analysis.tracking.findings import Age, TrackedFinding
from farm.analysis.tracking.waiver import waiver_toml
from farm.model.text import counted, listed, on_one_line, utc
from farm.reports.document import Block, Code, Heading, Lines, Table
from farm.reports.records import plain

__all__ = ["finding_lines", "status_blocks", "status_json", "status_metrics"]

# The table lists every finding, but only this many are described in full.
_MAX_DESCRIBED = 10
_MAX_CAUSE_LENGTH = 300


def status_blocks(status: OverallStatus, store: str | None) -> Iterator[Block]:
    """Yield the blocks of the report. `store` goes into its `farm replay` commands."""
    yield Heading(status.headline)
    yield Lines([*status.notes, *status.caveats])
    findings = status.findings
    if findings[1:]:
        rows = [
            (each.id, each.age, each.scope, listed(each.skus), utc(each.since.time), each.what)
            for each in findings
        ]
        yield Table(("id", "age", "job", "SKUs", "since", "finding"), rows)
    for finding in findings[:_MAX_DESCRIBED]:
        title, *details = finding_lines(finding)
        yield Lines([title, *(f"  {line}" for line in details)])
        if finding.age != Age.FIXED and (command := finding.replay(store)):
            yield Code([f"  {command}"])
    closing = []
    if more := len(findings[_MAX_DESCRIBED:]):
        closing.append(f"`farm status --format json` describes {counted(more, 'more finding')}.")
    if status.waived:
        closing.append(f"{counted(len(status.waived), 'finding')} waived: see `farm known-issues`.")
    if any(map(waiver_toml, findings)):
        closing.append("`farm status --waiver ID` prints a known issue that waives a finding.")
    yield Lines(closing)


def finding_lines(finding: TrackedFinding, word: str | None = None) -> list[str]:
    """Describe a finding: what it is, where, since when and why. The first line is its title.

    The title begins with `word`, or else with the finding's age.
    """
    since, worse, fixed = finding.since, finding.worse, finding.fixed
    where = f": {finding.where}" if finding.where else ""
    age = word or ("Worse" if worse else finding.age.capitalize())
    place = f"{finding.scope} on {listed(finding.skus)}" if finding.skus else finding.scope
    lines = [
        f"{age} [{finding.id}] {finding.what}{where}",
        f"In {place}, since {utc(since.time)}"
        + f" (run {since.run_id})" * bool(since.run_id)
        + ".",
    ]
    if since.changed:
        lines.append(f"Changed then: {since.changed}.")
    for word, event in (("Worse", worse), ("Fixed", fixed)):
        if event:
            changed = f" Changed then: {event.changed}." if event.changed else ""
            lines.append(f"{word} on {utc(event.time)} (run {event.run_id}).{changed}")
    if finding.why and not fixed:
        why = finding.why[:_MAX_CAUSE_LENGTH] + "..." * (len(finding.why) > _MAX_CAUSE_LENGTH)
        lines.append(f"Cause: {why}" if finding.problems else why)
    if issue := finding.known_issue:
        lines.append(f"Known issue: {issue.reason}" + f" ({issue.url})" * bool(issue.url))
    if finding.stale:
        lines.append(f"The job has not tested this again since {utc(finding.run.started_at)}.")
    return list(map(on_one_line, lines))


def status_json(status: OverallStatus, store: str | None) -> str:
    """Return the status as one JSON object. docs/status.md describes its keys."""
    fields = {
        "exit_code": status.exit_code,
        "state": status.state,
        "headline": status.headline,
        "notes": status.notes,
        "runs": [run.run_id for run in status.runs],
        "findings": [_finding_fields(each, store) for each in status.findings],
        "waived": [_finding_fields(each, store) for each in status.waived],
    }
    return json.dumps(plain(fields), indent=1, allow_nan=False)


def _finding_fields(finding: TrackedFinding, store: str | None) -> dict[str, Any]:
    issue, worst = finding.known_issue, next(iter(finding.problems), None)
    fields = {
        **{key: getattr(finding, key) for key in ("id", "age", "state", "kind", "what", "where")},
        **{"why": finding.why, "job": finding.run.job, "environment": worst and worst.environment},
        **{"skus": finding.skus, "run_id": finding.run.run_id, "stale": finding.stale},
    }
    for key in ("since", "worse", "fixed"):
        fields[key] = (event := getattr(finding, key)) and vars(event)
    return fields | {
        "known_issue": issue and {"reason": issue.reason, "url": issue.url},
        "case_ids": finding.case_ids,
        "replay": finding.replay(store),
        "waiver": None if issue else waiver_toml(finding),
    }


def status_metrics(status: OverallStatus) -> str:
    """Return gauges in Prometheus's text format. Prometheus keeps the label `job` for itself."""
    ages = Counter(each.age for each in status.findings)
    cases: Counter[tuple[str, ...]] = Counter()
    for finding in status.findings:
        for sku in finding.skus or [""]:
            labels = finding.id, finding.run.job, sku, finding.kind, finding.age
            cases[labels] += sum(each.sku == sku for each in finding.problems)
    started = {
        (run.job, sku): run.started_at.timestamp() for run in status.runs for sku in run.skus
    }
    gauges: list[tuple[str, str, tuple[str, ...], dict[Any, Any]]] = [
        ("exit_code", "The exit code of farm status.", (), {(): int(status.exit_code)}),
        (
            *("state", "1 for the overall state, and 0 for the others.", ("state",)),
            {(each,): int(each == status.state) for each in State},
        ),
        ("findings", "The number of findings.", ("age",), {(age,): ages[age] for age in Age}),
        ("waived_findings", "The number of waived findings.", (), {(): len(status.waived)}),
        (
            *("finding_cases", "The number of cases of a finding on a SKU."),
            *(("id", "farm_job", "sku", "kind", "age"), cases),
        ),
        (
            "run_start_timestamp_seconds",
            "When a current run started.",
            ("farm_job", "sku"),
            started,
        ),
    ]
    return "\n".join(line for each in gauges for line in _gauge(*each))


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], samples: dict[Any, Any]
) -> Iterator[str]:
    yield from (f"# HELP farm_{name} {meaning}", f"# TYPE farm_{name} gauge")
    for values, number in sorted(samples.items()):
        # Without control characters, JSON escapes a text just as Prometheus does.
        texts = (json.dumps(on_one_line(each), ensure_ascii=False) for each in values)
        pairs = ",".join(map("=".join, zip(labels, texts, strict=True)))
        yield f"farm_{name}{f'{{{pairs}}}' if pairs else ''} {number}"
