"""Where a store is, and where things lie in it."""

import os
from dataclasses import dataclass
from pathlib import Path

from farm.model.errors import UserError

__all__ = ["Store", "locate_store"]


@dataclass(frozen=True)
class Store:
    """`results` holds nothing but parts, so that pandas can read the folder as one table."""

    root: Path

    def part(self, run_id: str, number: int) -> Path:
        return self.root / "results" / run_id / f"part-{number:06d}.parquet"

    def parts(self, run_id: str) -> list[Path]:
        return sorted(self.part(run_id, 0).parent.glob("part-*.parquet"))

    def manifest(self, run_id: str) -> Path:
        return self.root / "runs" / run_id / "manifest.json"

    def plan(self, run_id: str) -> Path:
        return self.root / "runs" / run_id / "plan.parquet"

    def manifests(self) -> list[Path]:
        return list(self.root.glob("runs/*/manifest.json"))


def locate_store(location: str | Path | None = None) -> Store:
    """The given folder, else `$FARM_STORE`, else `./farm-results`."""
    text = str(location or os.environ.get("FARM_STORE") or "farm-results")
    if "://" in text:
        raise UserError(f"the store must be a folder, not a URL: {text}")
    return Store(Path(os.path.expanduser(text)))  # noqa: PTH111 (never raises)
