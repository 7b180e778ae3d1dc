"""Formats comparisons as JUnit XML, with a test suite per SKU and suite, and a test per case."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from farm.analysis.compare.comparison import Comparison
from farm.model.rules.verdict import Flag

__all__ = ["Test", "completeness", "junit_xml", "tests_of"]

# The characters that XML does not allow.
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

_UNJUDGED = (Flag.MISSING, Flag.INCONCLUSIVE, Flag.NOT_RUN, Flag.UNSUPPORTED, Flag.NEW)
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Test(NamedTuple):
    """One `testcase` element."""

    suite: str
    name: str
    outcome: str | None
    """`failure`, `error`, `skipped`, or None for a pass."""
    message: str


def tests_of(comparison: Comparison) -> Iterator[Test]:
    """Yield a test per case. A case that was waived or not judged is skipped, and never passes."""
    flags = comparison.flags
    texts = flags["flag"] + (": " + flags["cause"]).where(flags["cause"] != "", "")
    texts += (" (known issue: " + flags["known_issue"] + ")").fillna("")
    skipped = set(flags.loc[flags["flag"].isin(_UNJUDGED) | flags["known_issue"].notna(), "pair"])
    messages: dict[int, list[str]] = {}
    for pair, text in zip(flags["pair"].tolist(), texts.tolist(), strict=True):
        messages.setdefault(pair, []).append(text)
    names = ("device_name", "suite", "name", "gates", "ratio", "low", "high", "spread", "limit")
    rows = zip(*(comparison.cases[name].tolist() for name in names), strict=True)
    for pair, (sku, suite, name, gates, ratio, low, high, spread, limit) in enumerate(rows):
        timing = [] if math.isnan(ratio) else [f"ratio {ratio:.3f} ({low:.3f} to {high:.3f})"]
        if spread > 0 and not math.isnan(limit):
            timing.append(f"different GPUs: no slowdown above {limit:.1%}")
        outcome = "failure" if gates else "skipped" if pair in skipped else None
        yield Test(f"{sku}.{suite}", name, outcome, "; ".join(messages.get(pair, []) + timing))


def completeness(suite: str, gaps: Sequence[str]) -> Test:
    """Return a test that is an error if there are gaps, so that an incomplete result shows red."""
    return Test(suite, "is complete", "error" if gaps else None, "; ".join(gaps))


def junit_xml(name: str, tests: Sequence[Test]) -> str:
    """Return the XML document for these tests.

    It is written as text, because building a tree of elements takes longer than the comparison.
    """
    suites: defaultdict[str, list[Test]] = defaultdict(list)
    for test in tests:
        suites[test.suite].append(test)
    lines = ['<?xml version="1.0" encoding="utf-8"?>', _start_tag("testsuites", name, tests)]
    for suite, of_suite in suites.items():
        start = f'<testcase classname="{escape(suite)}"'
        lines.append(_start_tag("testsuite", suite, of_suite))
        lines += (
            f'{start} name="{escape(test.name)}">{_body(test)}</testcase>' for test in of_suite
        )
        lines.append("</testsuite>")
    return _NOT_XML.sub("\ufffd", "\n".join([*lines, "</testsuites>"]))


def _start_tag(tag: str, name: str, tests: Sequence[Test]) -> str:
    outcomes = Counter(test.outcome for test in tests)
    counts = "".join(f' {count}="{outcomes[outcome]}"' for count, outcome in _COUNTS.items())
    return f'<{tag} name="{escape(name)}" tests="{len(tests)}"{counts}>'


def _body(test: Test) -> str:
    if test.outcome:
        return f'<{test.outcome} message="{escape(test.message)}"/>'
    return test.message and f"<system-out>{escape(test.message)}</system-out>"
