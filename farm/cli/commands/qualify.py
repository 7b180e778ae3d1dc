"""`farm qualify`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import ReportFormat, StorePath
from farm.cli.output import print_document, print_text
from farm.reports.document import Block, Heading, Lines, Table

if TYPE_CHECKING:
    from farm.analysis.compare.release_gate import Qualification

EXAMPLE = "farm qualify release-policy.toml --format junit > gate.xml"

_ON_INCONCLUSIVE = (
    "Timed cases settle on a quiet device, with more --setups and a larger `budget_s` in the job, "
    "or with a wider `threshold` in the policy. Its `max_inconclusive` allows a share of them."
)

_Override = Annotated[
    str | None, typer.Option(metavar="SELECTOR", help="In place of the policy's.")
]


def command(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file (TOML).")],
    store: StorePath = None,
    baseline: _Override = None,
    candidate: _Override = None,
    output: ReportFormat = "table",
) -> None:
    """The release gate: pass, fail or incomplete, for each required SKU and for them all.

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 incomplete.
    """
    from farm.workflows.qualify import qualify

    found = qualify(policy, store=store, baseline=baseline, candidate=candidate)
    if output == "json":
        print_text(_json(found))
    elif output == "junit":
        print_text(_junit(found))
    elif output == "markdown":
        print_document([*_verdicts(found), *_details(found)], markdown=True)
    else:
        print_document([*_details(found), *_verdicts(found)])
    raise typer.Exit(found.exit_code)


def _verdicts(found: "Qualification") -> Iterator[Block]:
    yield Heading(found.headline)
    rows = [(sku.sku, sku.verdict, reason) for sku in found.skus for reason in sku.reasons or [""]]
    yield Table(("SKU", "verdict", "why"), rows)


def _details(found: "Qualification") -> Iterator[Block]:
    from farm.reports.comparison_text import comparison_blocks

    for sku in found.skus:
        if sku.comparison:
            yield Heading(f"{sku.sku}: {sku.verdict}")
            yield from comparison_blocks(sku.comparison)
            yield Lines([f"Cases: {sku.comparison.tally}."])
    if any("inconclusive" in gap for sku in found.skus for gap in sku.gaps):
        yield Lines([_ON_INCONCLUSIVE])


def _json(found: "Qualification") -> str:
    from farm.reports.comparison_json import comparison_json, json_object

    skus = (
        json_object(
            {"sku": sku.sku, "verdict": sku.verdict, "reasons": sku.reasons},
            comparison=comparison_json(sku.comparison) if sku.comparison else "null",
        )
        for sku in found.skus
    )
    fields = {"policy": found.policy.name, "verdict": found.verdict, "exit_code": found.exit_code}
    return json_object(fields, skus=f"[{', '.join(skus)}]")


def _junit(found: "Qualification") -> str:
    from farm.reports.junit import completeness, junit_xml, tests_of

    tests = [completeness(sku.sku, sku.gaps) for sku in found.skus]
    tests += (test for sku in found.skus if sku.comparison for test in tests_of(sku.comparison))
    return junit_xml(found.policy.name, tests)
