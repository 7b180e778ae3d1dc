"""Loads the earlier runs from which the spread between GPUs is learned."""

from collections.abc import Collection, Iterator, Sequence

import pandas as pd

from farm.analysis.compare.times.gpu_spread import HISTORY_COLUMNS
from farm.model.run.manifest import Manifest
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.reader import read_rows

__all__ = ["load_gpu_history"]

# More runs per SKU would add little, and each takes time to read.
_MAX_RUNS = 10
_MAX_ROWS = 500_000


def load_gpu_history(
    store: Store, candidate: Sequence[Manifest], baseline: Sequence[Manifest], skus: Collection[str]
) -> pd.DataFrame:
    """Return the timed rows of these SKUs from the runs that came before the candidate's last.

    The candidate's own runs are left out. A row is `trusted` unless it is newer than the baseline.
    """
    newest, own = candidate[-1], {run.run_id for run in candidate}
    earlier = [
        run
        for run in store.listed_runs or list_runs(store)
        if run.started_at < newest.started_at and run.run_id not in own and run.command == "submit"
    ]
    preferred = sorted(earlier, key=lambda run: (run.job == newest.job, run.started_at))[::-1]
    runs = {run.run_id: run for sku in skus for run in _informative_runs(preferred, sku)}
    rows = read_rows(store, sorted(runs), HISTORY_COLUMNS, {"timed": True})
    rows = rows[rows["device_name"].isin(list(skus)) & ~(rows["other_processes"].fillna(0) > 0)]
    trusted = [name for name, run in runs.items() if run.started_at <= baseline[-1].started_at]
    return rows.assign(trusted=rows["run_id"].isin(trusted))


def _informative_runs(runs: Sequence[Manifest], sku: str) -> Iterator[Manifest]:
    """Yield the first few runs on a SKU, without those that repeat another's GPU and software."""
    seen: set[object] = set()
    count = rows = 0
    for run in runs:
        on_sku = (each for each in run.fingerprints if each.device.device_name == sku)
        stacks = frozenset((each.device.device_uuid, each.software) for each in on_sku)
        # With several GPUs, each run can give a case to another one.
        is_repeat = (run.job, stacks) in seen and len({uuid for uuid, _ in stacks}) == 1
        if not stacks or is_repeat or not run.settings.time or rows + run.planned_rows > _MAX_ROWS:
            continue
        yield run
        seen |= {(run.job, stacks)} if run.whole else set()
        count, rows = count + 1, rows + run.planned_rows
        if count == _MAX_RUNS:
            return
