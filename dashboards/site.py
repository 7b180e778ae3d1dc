"""Generates every file of the site."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.resources import files
from operator import attrgetter

from plotly.offline import get_plotlyjs

from dashboards.cases import case_data
from dashboards.comparison import comparison_data
from dashboards.correctness import correctness_page
from dashboards.fleet import fleet_page
from dashboards.hunts import hunts_page
from dashboards.links import comparison_key, comparison_link, run_link
from dashboards.markup import templates
from dashboards.overview import overview_page
from dashboards.packing import data_script
from dashboards.performance import performance_page
from dashboards.report import report_variables
from dashboards.skus import sku_data, sku_pairs
from farm.analysis.overview.review import ComparisonKind, Review
from farm.analysis.search.coverage import CoveragePoint

__all__ = ["ABSENT_PAGE", "FRONT_PAGE", "site_files"]

FRONT_PAGE = "index.html"
# The answer to a link whose page no longer exists. Many static hosts look for this name.
ABSENT_PAGE = "404.html"

_RUN_PAGES = {"correctness": correctness_page, "performance": performance_page, "fleet": fleet_page}


def site_files(
    review: Review, store: str, note: str | None = None, hunts: Sequence[CoveragePoint] = ()
) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each file.

    `store` is the value of `--store` in the commands that pages show. `note` is shown at the top of
    every page. The front page comes last, so that it never links to a page that is not yet written.
    """
    overall, jinja, built = review.status, templates(), datetime.now(UTC)
    comparisons = sorted(review.comparisons, key=lambda each: each.since.started_at, reverse=True)
    comparisons.sort(key=lambda each: list(ComparisonKind).index(each.kind))
    rank, pairs = attrgetter("state.rank"), list(sku_pairs(review))
    jinja.globals |= {
        "review": review,
        "overall": overall,
        "comparisons": comparisons,
        "sku_pairs": pairs,
        "store": store,
        "note": note,
        "has_hunts": bool(hunts),
        "built": built,
        # Browsers cache scripts for longer than pages. This stamp in a script's URL keeps them from
        # mixing two builds.
        "stamp": f"{built.timestamp():.3f}",
        # On a page that has no run or comparison of its own, the tabs link to the worst ones.
        "run_review": min(reversed(review.current), key=rank, default=None),
        "comparison": min(overall.comparisons or comparisons, key=rank, default=None),
    }

    def render(name: str, **variables: object) -> str:
        return jinja.get_template(f"{name}.html").render(page=name, **variables)

    for file in files("dashboards").joinpath("static").iterdir():
        yield file.name, file.read_text("utf-8")
    with ThreadPoolExecutor(1) as executor:
        # This is mostly compression, which releases the GIL, so it overlaps with the rendering.
        case_files = executor.submit(lambda: list(case_data(review)) if review.runs else [])
        for comparison in comparisons:
            name = f"comparison-{comparison_key(comparison)}"
            yield f"{name}.js", data_script(name, comparison_data(comparison))
            page = render("comparison", comparison=comparison, **report_variables(comparison))
            yield comparison_link(comparison), page
        for run_review in review.run_reviews.values():
            for name, variables_of in _RUN_PAGES.items():
                page = render(name, run_review=run_review, **variables_of(run_review))
                yield run_link(name, run_review.run), page
    for name, data in case_files.result():
        yield f"{name}.js", data_script(name, data)
    for number, pair in enumerate(pairs):
        yield f"skus-{number}.js", data_script(f"skus-{number}", sku_data(pair))
    if pairs:
        yield "skus.html", render("skus")
    yield ABSENT_PAGE, render("absent")
    if review.runs or hunts:
        yield "plotly.min.js", get_plotlyjs()
    if hunts:
        yield "hunts.html", render("hunts", **hunts_page(hunts))
    if review.runs:
        yield "case.html", render("case")
    if review.issues:
        yield "known-issues.html", render("known-issues")
    yield FRONT_PAGE, render("overview", **overview_page(review))
