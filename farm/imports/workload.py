"""Counts the imported calls, and groups them into the suites of a job."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from farm.imports.logged_call import DEFAULT_BACKEND, LoggedCall
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.text import counted, listed, on_one_line, quoted
from farm.spec.writing.job_text import WrittenSuite, variant_table

__all__ = ["MAX_CASES", "Workload"]

# These limits bound the memory use. This many cases would keep a GPU busy for hours.
MAX_CASES = 100_000
_MAX_REASONS = 50
_OTHER_REASONS = "for other reasons"


@dataclass
class Workload:
    """The calls that an import has read, and what it left out or assumed."""

    cases: dict[Case, float] = field(default_factory=dict)
    """The number of calls of each case."""
    records: Counter[str] = field(default_factory=Counter)
    """The number of records by kind of log, including the records that were left out."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of GEMM calls that could not be imported, by reason."""
    first_places: dict[str, str] = field(default_factory=dict)
    """The file and line where each reason first occurred."""
    assumed: Counter[str] = field(default_factory=Counter)
    """The number of records for which each assumption was made."""
    unread_columns: dict[str, None] = field(default_factory=dict)
    """The headings of the table columns that were not read, as an ordered set."""
    idle_files: list[str] = field(default_factory=list)
    """The files that contain no GEMM."""

    def add(self, call: LoggedCall, file: str, line: int) -> None:
        """Count a call that was read at this line of this file."""
        self.records[call.source] += 1
        if call.case is None:
            has_room = call.reason in self.left_out or len(self.left_out) < _MAX_REASONS
            reason = call.reason if has_room else _OTHER_REASONS
            self.left_out[reason] += ceil(call.times)
            self.first_places.setdefault(reason, f"{file}, line {line:,}")
            return
        self.cases[call.case] = self.cases.get(call.case, 0) + call.times
        for assumption in call.assumed:
            self.assumed[assumption] += 1
        if len(self.cases) > MAX_CASES:
            raise UserError(
                f"{file}, line {line:,}: there are over {MAX_CASES:,} different GEMMs; "
                "import a part of the log"
            )

    @property
    def remarks(self) -> list[str]:
        """One sentence for each way in which the job may differ from what the application ran."""
        lines = [
            f"Left out {counted(count, 'GEMM')}, first at {self.first_places[reason]}: {reason}."
            for reason, count in self.left_out.most_common()
        ]
        lines += (f"In {counted(n, 'record')}, {what}." for what, n in self.assumed.most_common())
        if self.unread_columns:
            lines.append(f"Columns that were not read: {listed(map(quoted, self.unread_columns))}.")
        if self.idle_files:
            lines.append(f"There is no GEMM in {listed(self.idle_files)}.")
        return list(map(on_one_line, lines))

    def suites(self, backend: str | None) -> Iterator[WrittenSuite]:
        """Yield one suite for each group of cases that differ only in shape.

        The cases with the most FLOPs in total come first. `backend`, if given, replaces the backend
        of every case.
        """
        variants: defaultdict[Any, dict[str, float]] = defaultdict(dict)
        for case in sorted(self.cases, key=lambda each: -each.flops * self.cases[each]):
            table = variant_table(case._replace(backend=backend or case.backend))
            # Omit the default backend, so that the job can also run on a CPU.
            if not backend and case.backend == DEFAULT_BACKEND:
                del table["backend"]
            shapes = variants[tuple(table.items())]
            shapes[case.shape] = shapes.get(case.shape, 0) + self.cases[case]
        name_counts: Counter[str] = Counter()
        for variant, shapes in variants.items():
            table = dict(variant)
            name_counts[name := f"{table['dtype']}-{table.get('transpose', 'NN')}"] += 1
            table = {
                "name": name if name_counts[name] == 1 else f"{name}-{name_counts[name]}",
                **table,
            }
            weights = [int(each) if each == int(each) else each for each in shapes.values()]
            table["shape"] = list(shapes) if len(shapes) > 1 else next(iter(shapes))
            table["weight"] = weights if len(set(weights)) > 1 else weights[0]
            yield WrittenSuite(table)
