"""Writes the dashboard, or serves it and rebuilds it when the store changes."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

from dashboards.folder import write_folder
from dashboards.server import serving
from dashboards.site import FRONT_PAGE, site_files
from farm.analysis.search.coverage import coverage_over_time
from farm.model.errors import UserError
from farm.store.hunts import list_hunts, read_kernels
from farm.store.lease import with_current_state
from farm.store.location import locate_store
from farm.store.manifests import list_runs
from farm.workflows._load.review import review_store

__all__ = ["EXAMPLE_STORE", "serve_dashboard", "write_dashboard"]

_LOG = logging.getLogger("farm")

_EXAMPLE = Path(str(files("dashboards")), "example")
# The store of `farm dashboard --example`, with runs that were recorded on an H100 and an H200.
EXAMPLE_STORE = _EXAMPLE / "store"

_MOST_RUNS = 100

_MIN_POLL_SECONDS = 1.0
# Polling a bucket is slow and costs money. After each poll, the server sleeps this many times as
# long as the poll took, so that it spends at most a tenth of its time polling.
_SLEEP_FACTOR = 9


def write_dashboard(
    out: str | Path,
    selector: str | None = None,
    *,
    store: str | Path | None = None,
    compare: Sequence[tuple[str, str]] = (),
    most_runs: int = _MOST_RUNS,
) -> Path:
    """Write the dashboard to the directory `out`, and return the path of its index.html.

    The dashboard is a static site. It replaces an earlier one in `out`, and other files are kept.

    - `selector`: the runs to report on. By default, these are the runs within 24 hours of the
      newest. Earlier runs of their jobs provide the history.
    - `compare`: additional comparisons, each a pair of selectors with the baseline first.
    - `most_runs`: the number of newest runs that the history covers.

    Raises UserError if a selector is invalid or matches nothing, or if `out` cannot be written.
    """
    write_folder(Path(out), _build(selector, store, compare, most_runs))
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
    """Write the dashboard to `out`, and serve it on 127.0.0.1 until the process is interrupted.

    The dashboard is rebuilt whenever a run starts, ends or is labeled, and when a hunt ends. If a
    rebuild fails, the logger `farm` and open pages get a warning, and the server keeps running.
    Pages are served from memory, so a change to `out` does not affect them.

    - `ready`: called with the URL once the dashboard can be opened.
    - `port`: the port to listen on, or 0 for any free port.
    - The other arguments are those of `write_dashboard`.

    Raises UserError if the port cannot be used, or if the first build fails.
    """

    def poll() -> list[object]:
        target = locate_store(store)
        runs = (with_current_state(target, run) for run in list_runs(target))
        states = [(run.run_id, run.state, run.finished_at, run.labels) for run in runs]
        return [*states, *sorted(target.listing(target.hunt_file("")))]

    with serving(port) as site:
        shown, contents = poll(), list(_build(selector, store, **options))
        write_folder(Path(out), contents)
        site.publish(contents)
        ready(site.url)
        while True:
            polled_at = time.monotonic()
            try:
                current = poll()
                pause = _SLEEP_FACTOR * (time.monotonic() - polled_at)
                if current != shown:
                    contents = list(_build(selector, store, **options))
                    _write_or_warn(Path(out), contents)
                    site.publish(contents)
                shown, site.problem = current, None
            except UserError as error:
                pause = _SLEEP_FACTOR * (time.monotonic() - polled_at)
                if str(error) != site.problem:
                    _LOG.warning("the dashboard is out of date: %s", error)
                site.problem = str(error)
            time.sleep(max(_MIN_POLL_SECONDS, pause))


def _build(
    selector: str | None,
    store: str | Path | None,
    compare: Sequence[tuple[str, str]] = (),
    most_runs: int = _MOST_RUNS,
) -> Iterator[tuple[str, str]]:
    """Review the store, and return the name and the text of each file of its site."""
    target = locate_store(store)
    review = review_store(target, selector, compare, most_runs)
    note = (_EXAMPLE / "note.txt").read_text("utf-8") if target.root == EXAMPLE_STORE else None
    hunts = coverage_over_time(read_kernels(target, list_hunts(target), ["device_name", "kernel"]))
    return site_files(review, target.public_location, note, hunts)


def _write_or_warn(folder: Path, contents: Sequence[tuple[str, str]]) -> None:
    try:
        write_folder(folder, contents)
    except UserError as error:
        _LOG.warning("the dashboard is served, but its directory is out of date: %s", error)
