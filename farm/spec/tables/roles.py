"""Defines the key `role`, and the `[backends.NAME]` tables that give a backend its role."""

from typing import Annotated

from pydantic import AfterValidator, PlainValidator, ValidationInfo

from farm.spec import values
from farm.spec.own_kernels import backend_name
from farm.spec.tables.toml_file import TomlTable

__all__ = ["BackendName", "BackendTable", "Role"]


def _backend(written: str, info: ValidationInfo) -> str:
    assert info.context is not None
    return backend_name(written, info.context)


BackendName = Annotated[str, AfterValidator(_backend)]
Role = Annotated[str | None, PlainValidator(values.choice("role", {"reference": ()}))]


class BackendTable(TomlTable):
    """One `[backends.NAME]` table."""

    role: Role = None
