"""The `[fleet]` table."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from farm.model.run.fleet import FleetRules
from farm.spec.tables.toml_file import Name, OneOrMore, TomlTable

__all__ = ["FleetTable"]

# A week: past any queue that a run should sit in.
_LONGEST_WAIT = 604_800


class FleetTable(TomlTable):
    skus: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    max_gpus: int | None = Field(default=None, ge=1)
    wait_s: float = Field(default=FleetRules.wait_s, ge=0, le=_LONGEST_WAIT)

    def rules(self, screened: Iterable[str]) -> FleetRules:
        skus = tuple(dict.fromkeys(self.skus))
        return FleetRules(skus, self.max_gpus, self.wait_s, frozenset(screened))
