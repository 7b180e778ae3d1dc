"""Reads a TOML file into validated tables, and reports where the file is wrong."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    model_validator,
)

from farm.model.errors import UserError
from farm.model.text import is_one_line, quoted, unknown
from farm.spec import values

__all__ = ["LARGEST_FILE", "Line", "Name", "OneOrMore", "TomlTable", "read_tables"]

# This is enough for about half a million shapes. Parsing more would take many seconds.
LARGEST_FILE = 16 << 20

# Replacements for the pydantic messages that use Python's terms instead of TOML's.
_MESSAGES = {
    "missing": "this key is missing",
    "model_type": "this must be a table",
    "dict_type": "this must be a table",
    "bool_type": "this must be true or false",
    "string_type": "this must be text in quotes",
    "too_short": "the list is empty",
}

_T = TypeVar("_T")


def _line(text: str) -> str:
    """Join text into one printable line, so that a reason may be written on several lines."""
    line = " ".join(text.split())
    if not line or not is_one_line(line):
        raise ValueError(f"{quoted(text)} must be printable text")
    return line


Line = Annotated[str, AfterValidator(_line)]
Name = Annotated[str, PlainValidator(values.name)]
OneOrMore = Annotated[
    list[_T], BeforeValidator(lambda written: written if isinstance(written, list) else [written])
]


class _UnknownKey(ValueError):
    def __init__(self, key: str, known: Collection[str]) -> None:
        super().__init__(unknown("key", key, known))
        self.key = key


class TomlTable(BaseModel):
    """The base class of all tables. It rejects unknown keys, and does not convert types."""

    model_config = ConfigDict(frozen=True, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise _UnknownKey(key, cls.model_fields)
        return table


_File = TypeVar("_File", bound=TomlTable)


def read_tables(
    path: Path, schema: type[_File], backends: Collection[str], text: str | None = None
) -> tuple[_File, str]:
    """Validate a file against `schema`, and return its tables and its text.

    The file is read only if `text` is None. The key `name` defaults to the file's name without its
    extension. Raises UserError for the first problem in the file.
    """
    text = _read_text(path) if text is None else text
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}{_character_hint(text, error)}") from None
    try:
        return schema.model_validate({"name": path.stem, **tables}, context=backends), text
    except ValidationError as errors:
        first = errors.errors()[0]
        message = _MESSAGES.get(first["type"], first["msg"].removeprefix("Value error, "))
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, _UnknownKey) and (home := _home_of(cause.key, schema)):
            message = f"unknown key {quoted(cause.key)}; it belongs {home}"
        raise UserError(
            ": ".join([str(path), *_describe_location(first["loc"], tables), message])
        ) from None


def _home_of(key: str, schema: type[TomlTable]) -> str | None:
    """Return where the key belongs, if that is the top of the file or a single plain table."""
    tables = {name: field.default for name, field in schema.model_fields.items()}
    homes = [
        f"under [{name}]"
        for name, table in tables.items()
        if isinstance(table, TomlTable) and key in type(table).model_fields
    ]
    if key in tables:
        homes.append("at the top of the file, before any table")
    return homes[0] if len(homes) == 1 else None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path}: the file may be at most {LARGEST_FILE >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8, which TOML requires") from None


def _describe_location(location: Sequence[int | str], tables: dict[str, Any]) -> list[str]:
    """Translate the location of a pydantic error into parts such as `suite "dense"`."""
    match location:
        case ["suite", int(index), *rest]:
            written = tables["suite"]
            suite = written[index] if isinstance(written, list) else written
            name = suite.get("name") if isinstance(suite, dict) else None
            return [
                f"suite {quoted(name) if name else index + 1}",
                *_describe_location(rest, tables),
            ]
        case ["exclude", int(index), *rest]:
            return [f"exclude rule {index + 1}", *_describe_location(rest, tables)]
        case ["known_issue", int(index), *rest]:
            return [f"known issue {index + 1}", *(key for key in rest if isinstance(key, str))]
        case ["environments", name, *rest]:
            return [f"environment {quoted(name)}", *_describe_location(rest, tables)]
        case ["env", _, "[key]"]:
            # The key is not shown, because the user may have written NAME=secret as the key.
            return ["env"]
    return [part for part in location if isinstance(part, str) and part != "[key]"]


def _character_hint(text: str, error: Exception) -> str:
    """Name the character at a syntax error, if it is not ASCII.

    Pasted spaces and quotation marks look like plain ones. The line itself is not shown, because it
    may contain a secret.
    """
    if not (position := re.search(r"line (\d+), column (\d+)\)$", str(error))):
        return ""
    found = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :][:1]
    name = "" if found.isascii() else unicodedata.name(found, "")
    return f": there is a {name.lower()}" if name else ""
