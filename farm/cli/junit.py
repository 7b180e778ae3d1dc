"""Comparisons as JUnit XML: a test suite for each SKU and suite, and a test for each case."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from farm.analysis.comparison import Comparison
from farm.model.verdict import Flag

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
    for pair, text in zip(flags["pair"], words, strict=True):
        said.setdefault(pair, []).append(text)
    columns = ["device_name", "suite", "name", "gates", "ratio", "low", "high"]
    case: Any
    for case in comparison.cases[columns].astype(object).itertuples():
        parts = said.get(case.Index, [])
        if pd.notna(case.ratio):
            parts = [*parts, f"ratio {case.ratio:.3f} ({case.low:.3f} to {case.high:.3f})"]
        outcome = "failure" if case.gates else "skipped" if case.Index in skipped else None
        yield Test(f"{case.device_name}.{case.suite}", case.name, outcome, "; ".join(parts))


def completeness(suite: str, gaps: Sequence[str]) -> Test:
    """So that a viewer shows an incomplete result in red."""
    return Test(suite, "is complete", "error" if gaps else None, "; ".join(gaps))


def junit_xml(name: str, tests: Iterable[Test]) -> str:
    root = Element("testsuites", name=name)
    suites: dict[str, Element] = {}
    for test in tests:
        if test.suite not in suites:
            suites[test.suite] = SubElement(root, "testsuite", name=test.suite)
        element = SubElement(suites[test.suite], "testcase", classname=test.suite, name=test.name)
        if test.outcome:
            SubElement(element, test.outcome, message=test.message)
        elif test.message:
            SubElement(element, "system-out").text = test.message
    for element in (root, *root):
        for count, tag in {"tests": "testcase", **_COUNTS}.items():
            element.set(count, str(len(list(element.iter(tag)))))
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}'
