"""Parses the `after` key of a suite, which lists the calls that precede each of its cases."""

from collections import Counter
from typing import Any

from pydantic import ValidationError

from farm.model.case import EVERY_ALGO, MAX_EARLIER_CALLS, Case, sequence_text
from farm.model.text import quoted
from farm.spec.planning.cartesian_product import Product
from farm.spec.tables.suite import AxesTable, Suite

__all__ = ["earlier_calls"]

_KEYS = AxesTable.model_fields.keys() - {"backend", "after", "probe"}


def earlier_calls(written: object, context: Any) -> str:
    """Return the value of `Case.after`, or raise ValueError. `context` is that of the job."""
    tables: list[Any] = written if isinstance(written, list) else [written]
    if not tables or not all(isinstance(each, dict) for each in tables):
        raise ValueError('write a list of calls, such as [{ dtype = "f16", shape = "8x8x8" }]')
    if len(tables) > MAX_EARLIER_CALLS:
        raise ValueError(f"it can list at most {MAX_EARLIER_CALLS:,} calls")
    calls = []
    for number, table in enumerate(tables, 1):
        try:
            calls.append(_only_case(table, context))
        except ValueError as error:
            raise ValueError(f"call {number}: {error}") from None
    return sequence_text(calls)


def _only_case(table: dict[str, Any], context: Any) -> Case:
    if others := table.keys() - _KEYS:
        raise ValueError(f"an earlier call cannot have the key {quoted(min(others))}")
    try:
        suite = Suite.model_validate({"name": "call", **table}, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join([*map(str, first["loc"]), reason])) from None
    product, dropped = Product(suite, None, default_backend=""), Counter[str]()
    if product.written > 1 or suite.case_kind.is_probe or EVERY_ALGO in (suite.algo or ()):
        raise ValueError("it must be a single valid call, with one value for each key")
    for case, _ in product.cases(dropped):
        return case
    raise ValueError(next(iter(dropped)))
