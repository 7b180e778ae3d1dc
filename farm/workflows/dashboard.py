"""Writing the dashboard."""

from pathlib import Path

from dashboards.page import PAGE_COLUMNS, render_page
from farm.analysis.summary import summarize
from farm.analysis.waivers import ISSUE_COLUMNS
from farm.model.errors import UserError
from farm.model.manifest import known_issues_of
from farm.store.location import locate_store
from farm.store.reader import read_rows
from farm.store.selector import select

__all__ = ["write_dashboard"]


def write_dashboard(
    out: str | Path, selector: str = "latest", *, store: str | Path | None = None
) -> Path:
    """The page's path. It shows the selected runs whole, so that no filter sways its verdict."""
    target = locate_store(store)
    selection = select(target, selector)
    rows = read_rows(target, selection.run_ids, list({*PAGE_COLUMNS, *ISSUE_COLUMNS}))
    missing = sum(run.planned_rows for run in selection.runs) - len(rows)
    summary = summarize(rows, missing, known_issues_of(selection.runs))
    page = Path(out) / "index.html"
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(render_page(selection.runs, rows, summary), encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {page}: {error.strerror}") from None
    return page
