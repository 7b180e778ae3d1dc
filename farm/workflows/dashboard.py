"""Writing the dashboard, and keeping it up with its store."""

import logging
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

from dashboards.folder import write_folder
from dashboards.server import serving
from dashboards.site import FRONT_PAGE, site_files
from farm.model.errors import UserError
from farm.store.lease import with_current_state
from farm.store.location import locate_store
from farm.store.manifests import list_runs
from farm.workflows._load.review import review_store

__all__ = ["EXAMPLE_STORE", "serve_dashboard", "write_dashboard"]

_LOG = logging.getLogger("farm")

_EXAMPLE = Path(str(files("dashboards")), "example")
EXAMPLE_STORE = _EXAMPLE / "store"

# Looking into a bucket is slow and costs money, so it gets no more than a tenth of the time.
_LOOK_SECONDS, _REST_PER_LOOK = 1.0, 9


def write_dashboard(
    out: str | Path,
    selector: str | None = None,
    *,
    store: str | Path | None = None,
    compare: Sequence[tuple[str, str]] = (),
    most_runs: int = 100,
) -> Path:
    """The front page's path. `compare` has further pairs of selectors, the baseline first."""
    target = locate_store(store)
    review = review_store(target, selector, compare, most_runs)
    note = (_EXAMPLE / "note.txt").read_text("utf-8") if target.root == EXAMPLE_STORE else None
    write_folder(Path(out), site_files(review, note))
    return Path(out) / FRONT_PAGE


def serve_dashboard(
    out: str | Path,
    selector: str | None,
    ready: Callable[[str], object],
    *,
    port: int,
    store: str | Path | None = None,
    **options: Any,
) -> NoReturn:
    """Tells `ready` the address, and builds again when a run begins, ends or is labelled."""

    def look() -> list[object]:
        target = locate_store(store)
        runs = (with_current_state(target, run) for run in list_runs(target))
        return [(run.run_id, run.state, run.finished_at, run.labels) for run in runs]

    seen, complaint = look(), None
    with serving(Path(out), port) as address:
        write_dashboard(out, selector, store=store, **options)
        ready(address)
        while True:
            began = time.monotonic()
            try:
                now = look()
                rest = _REST_PER_LOOK * (time.monotonic() - began)
                if now != seen:
                    write_dashboard(out, selector, store=store, **options)
                seen, complaint = now, None
            except UserError as error:
                rest = _REST_PER_LOOK * (time.monotonic() - began)
                if str(error) != complaint:
                    _LOG.warning("the dashboard is out of date: %s", complaint := str(error))
            time.sleep(max(_LOOK_SECONDS, rest))
