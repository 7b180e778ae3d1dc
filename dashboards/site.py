"""The site: every file that it has, by name."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.resources import files
from operator import attrgetter

from plotly.offline import get_plotlyjs

from dashboards.cases import case_data
from dashboards.comparison import comparison_data
from dashboards.correctness import correctness_page
from dashboards.fleet import fleet_page
from dashboards.links import pair_key, pair_link, run_link
from dashboards.markup import templates
from dashboards.packing import data_script
from dashboards.performance import performance_page
from farm.analysis.overview.review import ComparisonKind, Review
from farm.analysis.overview.status import overall_status
from farm.analysis.overview.version_grid import grids_of

__all__ = ["FRONT_PAGE", "site_files"]

FRONT_PAGE = "index.html"

_RUN_PAGES = {"correctness": correctness_page, "performance": performance_page, "fleet": fleet_page}


def site_files(review: Review, note: str | None = None) -> Iterator[tuple[str, str]]:
    """The front page comes last. A `note` stands at the top of every page."""
    standing, pages, built = overall_status(review), templates(), datetime.now(UTC)
    pairs = sorted(review.pairs, key=lambda pair: pair.since.started_at, reverse=True)
    pairs.sort(key=lambda pair: list(ComparisonKind).index(pair.occasion))
    rank = attrgetter("state.rank")
    pages.globals |= {
        "review": review,
        "standing": standing,
        "pairs": pairs,
        "note": note,
        "built": built,
        # Browsers keep a script for longer than a page, and must not mix two builds.
        "stamp": f"{built.timestamp():.3f}",
        # Where the tabs lead, from a page that has no run or pair of its own.
        "found": min(reversed(review.standing), key=rank, default=None),
        "pair": min(standing.pairs or pairs, key=rank, default=None),
    }

    def page(name: str, **context: object) -> str:
        return pages.get_template(f"{name}.html").render(page=name, **context)

    for file in files("dashboards").joinpath("static").iterdir():
        yield file.name, file.read_text("utf-8")
    with ThreadPoolExecutor(1) as beside:
        # Mostly deflating, which goes on beside Python.
        results = beside.submit(lambda: list(case_data(review)) if review.runs else [])
        for pair in pairs:
            name = f"comparison-{pair_key(pair)}"
            yield f"{name}.js", data_script(name, comparison_data(pair))
            yield pair_link(pair), page("comparison", pair=pair)
        for found in review.detailed.values():
            for name, context in _RUN_PAGES.items():
                yield run_link(name, found.run), page(name, found=found, **context(found))
    for name, data in results.result():
        yield f"{name}.js", data_script(name, data)
    if review.runs:
        yield "plotly.min.js", get_plotlyjs()
        yield "case.html", page("case")
    events = [event for history in review.histories for event in history.events]
    runs = {run.run_id: run for run in review.runs}
    events.sort(key=lambda event: (runs[event.after].started_at, event.slower), reverse=True)
    yield FRONT_PAGE, page("overview", grids=grids_of(review), events=events, runs=runs)
