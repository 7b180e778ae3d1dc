"""Comparisons as JUnit XML: a test suite for each SKU and suite, and a test for each case."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from farm.analysis.compare.comparison import Comparison
from farm.model.rules.verdict import Flag

__all__ = ["Test", "completeness", "junit_xml", "tests_of"]

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

_UNJUDGED = (Flag.MISSING, Flag.INCONCLUSIVE, Flag.NOT_RUN, Flag.UNSUPPORTED, Flag.NEW)
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Test(NamedTuple):
    suite: str
    name: str
    outcome: str | None
    """`failure`, `error`, `skipped`, or None for a pass."""
    message: str


def tests_of(comparison: Comparison) -> Iterator[Test]:
    """A case that was waived or could not be judged is skipped: it is no pass."""
    flags = comparison.flags
    words = flags["flag"] + (": " + flags["cause"]).where(flags["cause"] != "", "")
    words += (" (known issue: " + flags["known_issue"] + ")").fillna("")
    skipped = set(flags.loc[flags["flag"].isin(_UNJUDGED) | flags["known_issue"].notna(), "pair"])
    said: dict[int, list[str]] = {}
    for pair, text in zip(flags["pair"].tolist(), words.tolist(), strict=True):
        said.setdefault(pair, []).append(text)
    names = ("device_name", "suite", "name", "gates", "ratio", "low", "high")
    columns = (comparison.cases[name].tolist() for name in names)
    for pair, (sku, suite, name, gates, ratio, low, high) in enumerate(zip(*columns, strict=True)):
        size = [] if math.isnan(ratio) else [f"ratio {ratio:.3f} ({low:.3f} to {high:.3f})"]
        outcome = "failure" if gates else "skipped" if pair in skipped else None
        yield Test(f"{sku}.{suite}", name, outcome, "; ".join(said.get(pair, []) + size))


def completeness(suite: str, gaps: Sequence[str]) -> Test:
    """So that a viewer shows an incomplete result in red."""
    return Test(suite, "is complete", "error" if gaps else None, "; ".join(gaps))


def junit_xml(name: str, tests: Sequence[Test]) -> str:
    """Written as text: a tree of elements takes longer to build than the comparison does."""
    suites: defaultdict[str, list[Test]] = defaultdict(list)
    for test in tests:
        suites[test.suite].append(test)
    lines = ['<?xml version="1.0" encoding="utf-8"?>', _opening("testsuites", name, tests)]
    for suite, members in suites.items():
        start = f'<testcase classname="{escape(suite)}"'
        lines.append(_opening("testsuite", suite, members))
        lines += (
            f'{start} name="{escape(test.name)}">{_body(test)}</testcase>' for test in members
        )
        lines.append("</testsuite>")
    return _NOT_XML.sub("\ufffd", "\n".join([*lines, "</testsuites>"]))


def _opening(tag: str, name: str, tests: Sequence[Test]) -> str:
    outcomes = Counter(test.outcome for test in tests)
    counts = "".join(f' {count}="{outcomes[outcome]}"' for count, outcome in _COUNTS.items())
    return f'<{tag} name="{escape(name)}" tests="{len(tests)}"{counts}>'


def _body(test: Test) -> str:
    if test.outcome:
        return f'<{test.outcome} message="{escape(test.message)}"/>'
    return test.message and f"<system-out>{escape(test.message)}</system-out>"
