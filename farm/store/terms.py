"""Parses the terms of a selector, and checks that labels can be written as terms.

A selector is a comma-separated list of terms. A term is a run id, `latest`, `latest~N`, key=value,
or a comparison such as `m>=4096`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.rules.patterns import version_clauses
from farm.model.run.packages import normalized_name
from farm.model.run.result import Check, Status
from farm.model.scaling import SCALED_TYPES
from farm.model.text import is_one_line, quoted, unknown
from farm.store.conditions import SIGNS, Condition
from farm.store.schema import RESULT_SCHEMA

__all__ = ["CHOICES", "Spellings", "check_labels", "parse_selector"]

# Parsers for the columns whose values can be spelled in several ways.
Spellings = Mapping[str, Callable[[str], object]]

CHOICES = {"status": list(map(str, Status)), "failed_check": list(map(str, Check))}

_COLUMN_OF_KEY = {
    "driver": "driver_version",
    "library": "library_version",
    "device": "device_name",
    "sku": "device_name",
    "package": "package",
    **{each.name: each.name for each in RESULT_SCHEMA if not pa.types.is_nested(each.type)},
}

# These keys can be labels too, because stores have them as labels. A label takes precedence.
_SHARED_WITH_LABELS = {
    *("package", "commit", "distributions", "core_type", "baseline_software", "compile_s"),
    *("api", "compile", "out", "view_a", "view_b", "view_c", "deterministic", "image"),
    *(*Case._fields[Case._fields.index("scaling") :], "public_variables", "sku"),
    *("k_phase", "special_values", "earlier_calls"),
}

_VERSION_COLUMNS = ("driver_version", "library_version")
# A term on one of these columns gives only a part of the stored value.
_ONLY_EQUAL = ("package", "commit", "image")

_KEY_PATTERN = r"[\w.-]+"
_COMPARISON = re.compile(rf"\s*({_KEY_PATTERN})\s*({'|'.join(SIGNS)})(.*)", re.DOTALL)
# A comma separates terms only if a new term follows it, so that a value may contain commas.
_TERM_SEPARATOR = re.compile(rf",(?=\s*(?:{_KEY_PATTERN}\s*(?:!?=|[<>])|latest\b|\d{{8}}-))")


def parse_selector(
    selector: str, label_keys: Collection[str], spellings: Spellings
) -> tuple[list[str], dict[str, str], dict[str, Any]]:
    """Split a selector into the terms that name a run, the labels, and the terms on columns.

    A column has either its value, or a `Condition` with all of its comparisons.
    """
    run_terms = []
    labels: dict[str, str] = {}
    equal: dict[str, Any] = {}
    for term in _split(selector, label_keys):
        found = _COMPARISON.fullmatch(term)
        key, sign, value = map(str.strip, found.groups() if found else term.partition("="))
        column = _COLUMN_OF_KEY.get(key, "")
        is_range = found and isinstance(equal.get(column), Condition)
        if not sign:
            run_terms.append(key)
        elif key in labels or (key not in label_keys and column in equal and not is_range):
            raise UserError(f"the selector gives {key} twice")
        elif key in label_keys and found:
            raise UserError(f"{quoted(term.strip())}: {key} is a label, so write {key}=VALUE")
        elif key in label_keys:
            labels[key] = value
        elif not column:
            raise UserError(unknown("selector key", key, [*sorted(label_keys), *_COLUMN_OF_KEY]))
        elif found:
            earlier = equal.get(column, Condition(""))
            comparisons = *earlier.comparisons, (sign, _parse_bound(key, sign, value, spellings))
            equal[column] = Condition(f"{earlier.text},{term.strip()}".lstrip(","), comparisons)
        else:
            equal[column] = _parse_value(column, value, spellings)
    for column in ("dtype", "b_dtype"):
        if (name := equal.get(column)) in SCALED_TYPES:
            equal[column], scaling = SCALED_TYPES[name]
            if equal.setdefault("scaling", scaling) != scaling:
                given = getattr(equal["scaling"], "text", equal["scaling"])
                raise UserError(f"{name} has the scaling {scaling}, not {given}")
    return run_terms, labels, equal


def check_labels(labels: Mapping[str, str]) -> None:
    """Check that a selector could find each of these labels. Raises UserError if not."""
    for key, value in labels.items():
        if key in _COLUMN_OF_KEY and key not in _SHARED_WITH_LABELS:
            raise UserError(f"a label cannot be called {quoted(key)}: selectors use that key")
        if not re.fullmatch(_KEY_PATTERN, key):
            raise UserError(
                f"the label {quoted(key)} may contain only letters, digits, '.', '_' and '-'"
            )
        if (
            not value
            or value != value.strip()
            or not is_one_line(value)
            or len(_split(f"{key}={value}", {key})) > 1
        ):
            raise UserError(
                f"the label {key} has a value that a selector cannot express: {quoted(value)}"
            )


def _split(selector: str, label_keys: Collection[str]) -> list[str]:
    """Split a selector into terms. A label's value may contain text such as `, a<b`."""
    terms: list[str] = []
    for part in _TERM_SEPARATOR.split(selector):
        found = _COMPARISON.fullmatch(part)
        follows_label = terms and terms[-1].partition("=")[0].strip() in label_keys
        if found and follows_label and found[1] not in _COLUMN_OF_KEY:
            terms[-1] += f",{part}"
        else:
            terms.append(part)
    return terms


def _parse_value(column: str, text: str, spellings: Spellings) -> Any:
    # A misspelled status would match no row, which would look like "no failures".
    if column in CHOICES and text not in CHOICES[column]:
        raise UserError(unknown(column, text, CHOICES[column]))
    if column == "package":
        name, _, version = (part.strip() for part in text.partition("=="))
        if not version:
            raise UserError(f"{quoted(text)} names no version; write package=NAME==VERSION")
        return f"{normalized_name(name)}=={version}"
    try:
        if column in spellings:
            return spellings[column](text)
        return pa.scalar(text).cast(RESULT_SCHEMA.field(column).type).as_py()
    except ValueError:
        raise UserError(f"{quoted(text)} is not a valid value of {column}") from None


def _parse_bound(key: str, sign: str, text: str, spellings: Spellings) -> Any:
    """Return the value that a term compares with. Raises UserError if it makes no sense."""
    column, term = _COLUMN_OF_KEY[key], quoted(f"{key}{sign}{text}")
    if not text:
        raise UserError(f"{term} has no value to compare with")
    if column in _ONLY_EQUAL:
        raise UserError(f"{term}: {key} cannot be compared, so write {key}=VALUE")
    kind = RESULT_SCHEMA.field(column).type
    try:
        if column in _VERSION_COLUMNS:
            version_clauses(sign + text)
            return text
        if pa.types.is_timestamp(kind):
            time = datetime.fromisoformat(text)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        example = "version, such as 13.1" if column in _VERSION_COLUMNS else "date, as 2026-01-31"
        raise UserError(f"{term}: {quoted(text)} is not a {example}") from None
    if sign != "!=" and not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise UserError(f"{term}: {key} is not a number, so it takes only = and !=")
    value = _parse_value(column, text, spellings)
    if value != value:
        raise UserError(f"{quoted(text)} is not a valid value of {column}")
    if column in ("dtype", "b_dtype") and value in SCALED_TYPES:
        raise UserError(f"{term}: {text} is a type with a scaling; compare {key} or scaling alone")
    return value
