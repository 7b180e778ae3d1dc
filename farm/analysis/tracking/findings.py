"""Groups the problems of cases into findings, whose ids stay the same from night to night."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache

import pandas as pd

from farm.analysis.compare.findings import span
from farm.analysis.overview.review import State
from farm.analysis.region import Region
from farm.analysis.tracking.changes import changes_at, changes_text
from farm.analysis.tracking.problems import FAILURES, Onset, Problem
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Flag
from farm.model.run.manifest import Manifest
from farm.model.run.replay_command import replay_command
from farm.model.run.result import without_elements
from farm.model.text import counted

__all__ = ["Age", "Event", "TrackedFinding", "finding_id", "findings_of", "phrase_of", "state_of"]

_ID_BYTES = 4

_PASSED_SINCE = " (it has passed since, but is flaky or has not passed in a full run)"

_PHRASES = {
    Flag.BROKEN: "broken",
    Flag.FAILING: "failing",
    Flag.UNSUPPORTED: "no longer supported",
    Flag.MISSING: "out of memory",
    Flag.LESS_ACCURATE: "less accurate by",
    Flag.SLOWER: "slower by",
    Flag.RUN_SLOWER: "slower together, by",
    Flag.HOST_SLOWER: "slower on the host by",
    Flag.SPECIAL_VALUES_CHANGED: "with different results for special values",
    Flag.BITS_CHANGED: "with different output bits",
}


class Age(StrEnum):
    """Where a finding is in its life, in the order in which reports list findings."""

    NEW = "new"
    """It began in a current run."""
    ONGOING = "ongoing"
    FIXED = "fixed"


@dataclass(frozen=True)
class Event:
    """The moment at which a finding began, became worse or was fixed."""

    time: datetime
    run_id: str | None
    changed: str | None = None
    """What changed then, or None if there is nothing earlier to compare with."""


@dataclass(frozen=True)
class TrackedFinding:
    """A job's cases that got the same kind of problem in one run.

    A late or incomplete run is one too, and so is a device that failed its burn-in.
    """

    id: str
    age: Age
    state: State
    """The state that it causes while it is open."""
    kind: str
    """A flag such as `slower`, a failed check, a status, `incomplete`, `overdue` or `device`."""
    what: str
    """What is wrong, such as "3 cases slower by 11 to 19%"."""
    skus: Sequence[str]
    run: Manifest
    """The newest run that shows it."""
    since: Event
    where: str = ""
    why: str = ""
    problems: Sequence[Problem] = ()
    """One per case and SKU, worst first."""
    worse: Event | None = None
    fixed: Event | None = None
    known_issue: KnownIssue | None = None
    """The issue that waives it, or that did before it was fixed."""
    stale: bool = False
    """Whether its job has no current run on its SKUs. It then does not affect the status."""

    @property
    def case_ids(self) -> list[str]:
        return list(dict.fromkeys(each.case_id for each in self.problems))

    @property
    def is_failure(self) -> bool:
        return any(each.flag in FAILURES for each in self.problems)

    @property
    def scope(self) -> str:
        """The job, followed by the environment or the canary unless it is the first environment."""
        role = self.problems[0].role if self.problems else ""
        command = "" if self.run.command == "submit" else f"farm {self.run.command}"
        return ", ".join(filter(None, (self.run.job, role, command)))

    def replay(self, store: str | None) -> str | None:
        """Return the command that runs the worst case again, or None if there are no cases."""
        if not self.problems:
            return None
        worst = self.problems[0]
        on_sku = f",device={worst.sku}" if len(worst.run.skus) > 1 else ""
        return replay_command(
            store, None, worst.case_id, worst.run.run_id + on_sku, worst.environment
        )

    @property
    def rank(self) -> tuple[object, ...]:
        """A sort key that puts first what is open, then what is new, and then what is worst."""
        worst = _rank(self.problems[0]) if self.problems else ()
        age = list(Age).index(self.age)
        return self.age == Age.FIXED, self.stale, age, self.state.rank, worst, -len(self.problems)


def finding_id(*identity: str) -> str:
    """Return the id of a finding. People and alerts keep these, so the hash must never change."""
    return hashlib.blake2b(json.dumps(identity).encode(), digest_size=_ID_BYTES).hexdigest()


def state_of(problem: Problem) -> State:
    """Return the state that a problem causes, unless it is waived."""
    states = {Flag.FAILING: State.FAILS, Flag.MISSING: State.INCOMPLETE}
    return states.get(problem.flag, State.REGRESSED)


def phrase_of(problems: Sequence[Problem]) -> str:
    """Say what is wrong with some cases, worst first, such as "slower by 11 to 19%"."""
    factors = [each.factor for each in problems if not math.isnan(each.factor)]
    size = f" {span(min(factors), max(factors))}" if factors else ""
    return _PHRASES[problems[0].flag] + size


def findings_of(
    problems: Iterable[Problem],
    rows_of: Callable[[Manifest], pd.DataFrame],
    current_ids: Collection[str],
) -> list[TrackedFinding]:
    """Group problems into findings. `current_ids` are the runs in which a finding counts as new.

    A finding is fixed only when none of its cases is left. If known issues waive a part of it, each
    part is a finding with the same id.
    """
    by_id = defaultdict(list)
    for each in problems:
        by_id[finding_id(each.run.job, each.role, each.kind, each.onset.run.run_id)].append(each)
    runs = {each.run.run_id: each.run for group in by_id.values() for each in group}

    @cache
    def cases_of(run_id: str) -> tuple[Region, "pd.Index[str]"]:
        cases = rows_of(runs[run_id]).drop_duplicates("case_id").set_index("case_id")
        return Region(cases), cases.index

    findings = []
    for identifier, group in by_id.items():
        parts = defaultdict(list)
        for each in sorted(group, key=_rank):
            if not each.fixed:
                parts[each.known_issue and each.known_issue.reason].append(each)
        for part in parts.values() or [sorted(group, key=_rank)]:
            region, case_ids = cases_of(part[0].run.run_id)
            subset = case_ids[case_ids.isin([each.case_id for each in part])]
            where = region.describe(subset) if len(subset) else ""
            where = "every case" if len(subset) == len(case_ids) > 1 else where
            findings.append(_finding(identifier, part, where, current_ids))
    return findings


def _finding(
    identifier: str, problems: Sequence[Problem], where: str, current_ids: Collection[str]
) -> TrackedFinding:
    worst = problems[0]
    cases = counted(len({each.case_id for each in problems}))
    since = _event([each.onset for each in problems])
    assert since
    if since.changed is None and worst.comparison and worst.flag not in FAILURES:
        changes = (each for each in worst.comparison.details.differences if each.sku == worst.sku)
        since = Event(since.time, since.run_id, changes_text(changes))
    is_new = since.run_id in current_ids
    return TrackedFinding(
        identifier,
        Age.FIXED if worst.fixed else Age.NEW if is_new else Age.ONGOING,
        state_of(worst),
        worst.kind,
        f"{cases} {phrase_of(problems)}",
        sorted({each.sku for each in problems}),
        worst.run,
        since,
        where,
        without_elements(worst.cause) + _PASSED_SINCE * worst.passed_since,
        problems,
        worse=None if worst.fixed else _event([each.worse for each in problems]),
        fixed=_event([each.fixed for each in problems]),
        known_issue=worst.known_issue,
    )


def _event(onsets: Iterable[Onset | None]) -> Event | None:
    """Return the newest of some onsets, with what changed then on any SKU."""
    distinct = {tuple(map(id, each)): each for each in onsets if each}.values()
    if not distinct:
        return None
    run = max((each.run for each in distinct), key=lambda each: each.started_at)
    known = [
        found for each in distinct if each.run is run and (found := changes_at(each)) is not None
    ]
    changed = changes_text(change for each in known for change in each) if known else None
    return Event(run.started_at, run.run_id, changed)


def _rank(problem: Problem) -> tuple[int, float]:
    """Return a sort key: the worst flag first, and then the largest change."""
    return list(Flag).index(problem.flag), 0.0 if math.isnan(problem.factor) else -problem.factor
