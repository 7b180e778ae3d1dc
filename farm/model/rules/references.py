"""The environments and backends that are measured and shown, but that never gate."""

from dataclasses import dataclass

__all__ = ["References"]


@dataclass(frozen=True)
class References:
    """The names of a job's environments and backends that have `role = "reference"`."""

    environments: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.environments or self.backends)
