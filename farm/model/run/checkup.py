"""The result of one of the checks that `farm doctor` makes on a node."""

from dataclasses import dataclass
from typing import Literal

__all__ = ["NodeCheck"]


@dataclass(frozen=True)
class NodeCheck:
    subject: str
    found: str
    state: Literal["ok", "warning", "problem"] = "ok"
    """A problem stops runs, or makes them fail. A warning affects times or an optional feature."""
    fix: str | None = None
