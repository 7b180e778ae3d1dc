"""Defines the `[compare]` and `[[known_issue]]` tables, which both jobs and policies have."""

from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from farm.model.rules.known_issue import WAIVABLE, KnownIssue, MatchedValues
from farm.model.rules.patterns import version_clauses
from farm.model.run.packages import normalized_name
from farm.spec import values
from farm.spec.axis_ranges import AxisValues
from farm.spec.tables.suite import AxesTable
from farm.spec.tables.toml_file import Line, Name, OneOrMore, TomlTable

__all__ = ["CompareTable", "KnownIssueTable"]

_Fraction = Annotated[float | None, PlainValidator(values.fraction)]
_Threshold = Annotated[float | None, PlainValidator(values.threshold)]


class CompareTable(TomlTable):
    """The `[compare]` table. Its keys are fields of `Criteria`."""

    threshold: _Threshold = None
    host_threshold: _Threshold = None
    card_offset: _Fraction = None
    gate_bits: bool | None = None
    max_inconclusive: _Fraction = None
    max_limit: _Threshold = None
    budget_s: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    def written(self) -> dict[str, Any]:
        """Return the keys that the file sets, with their values."""
        return {key: value for key, value in self if value is not None}


def _versions(text: object) -> str:
    """Check a range of versions, such as ">=13.1, <13.6"."""
    if not isinstance(text, str):
        raise ValueError("write a version in quotes: as a number, 13.10 would be 13.1")
    version_clauses(text)
    return text


_Versions = Annotated[str | None, PlainValidator(_versions)]
_Waived = Annotated[
    str, PlainValidator(values.choice("check or verdict", dict.fromkeys(WAIVABLE, ())))
]


class KnownIssueTable(AxesTable):
    """One `[[known_issue]]` table."""

    reason: Line
    waives: Annotated[OneOrMore[_Waived], Field(min_length=1)]
    suite: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    sku: Annotated[OneOrMore[Name], Field(min_length=1)] = []
    driver: _Versions = None
    library: _Versions = None
    kernel: Line | None = None
    distributions: dict[Name, Annotated[str, PlainValidator(_versions)]] = {}

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        if self.known_issue().matches_everything:
            raise ValueError("it would waive every case; name axes, a suite, a SKU or versions")
        return self

    def known_issue(self) -> KnownIssue:
        """Return the known issue in the form that a manifest stores."""
        return KnownIssue(
            self.reason,
            tuple(self.waives),
            axes={key: _matched_values(axis) for key, axis in self.written().items()},
            suites=tuple(self.suite),
            skus=tuple(self.sku),
            driver=self.driver,
            library=self.library,
            kernel=self.kernel,
            distributions={
                normalized_name(name): each for name, each in self.distributions.items()
            },
        )


def _matched_values(axis: AxisValues) -> MatchedValues:
    listed = (value for part in axis.parts if isinstance(part, tuple) for value in part)
    return MatchedValues(
        tuple(map(_storable, listed)),
        tuple((part.start, part.stop, part.step) for part in axis.parts if isinstance(part, range)),
    )


def _storable(value: Any) -> Any:
    """Convert a shape or a complex number to text, because JSON has no type for them."""
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(value) if isinstance(value, complex) else value
