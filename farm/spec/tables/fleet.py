"""Defines the `[fleet]` table."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from farm.model.run.fleet import FleetRules
from farm.spec.tables.toml_file import Name, OneOrMore, TomlTable

__all__ = ["FleetTable"]

# One week, in seconds. No run should wait longer in a queue.
_MAX_WAIT_S = 604_800


class FleetTable(TomlTable):
    """The `[fleet]` table, which says where cases run."""

    skus: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    max_gpus: int | None = Field(default=None, ge=1)
    wait_s: float = Field(default=FleetRules.wait_s, ge=0, le=_MAX_WAIT_S)

    def rules(self, screened: Iterable[str]) -> FleetRules:
        """Return the fleet rules. `screened` names the suites that have `every_gpu`."""
        skus = tuple(dict.fromkeys(self.skus))
        return FleetRules(skus, self.max_gpus, self.wait_s, frozenset(screened))
