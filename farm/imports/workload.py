"""Calls, counted; and those as a job."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from farm.imports.logged_call import USUAL_BACKEND, LoggedCall
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.text import counted, listed, on_one_line, quoted
from farm.spec.writing.job_text import WrittenSuite, variant_table

__all__ = ["MOST_CASES", "Workload"]

# These bound the memory. So many cases would keep a GPU busy for hours.
MOST_CASES = 100_000
_MOST_REASONS = 50
_OTHER_REASONS = "for other reasons"


@dataclass
class Workload:
    cases: dict[Case, float] = field(default_factory=dict)
    """Each with its number of calls."""
    records: Counter[str] = field(default_factory=Counter)
    """By kind of log, with those that are left out."""
    left_out: Counter[str] = field(default_factory=Counter)
    """By reason."""
    first_places: dict[str, str] = field(default_factory=dict)
    assumed: Counter[str] = field(default_factory=Counter)
    unread_columns: dict[str, None] = field(default_factory=dict)
    idle_files: list[str] = field(default_factory=list)

    def add(self, call: LoggedCall, file: str, line: int) -> None:
        self.records[call.source] += 1
        if call.case is None:
            has_room = call.flaw in self.left_out or len(self.left_out) < _MOST_REASONS
            reason = call.flaw if has_room else _OTHER_REASONS
            self.left_out[reason] += ceil(call.times)
            self.first_places.setdefault(reason, f"{file}, line {line:,}")
            return
        self.cases[call.case] = self.cases.get(call.case, 0) + call.times
        for assumption in call.assumed:
            self.assumed[assumption] += 1
        if len(self.cases) > MOST_CASES:
            raise UserError(
                f"{file}, line {line:,}: there are over {MOST_CASES:,} different GEMMs; "
                "import a part"
            )

    @property
    def remarks(self) -> list[str]:
        """All in which the job may differ from what ran."""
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
        """One for the shapes of each variant, those with the most arithmetic first."""
        variants: defaultdict[Any, dict[str, float]] = defaultdict(dict)
        for case in sorted(self.cases, key=lambda each: -each.flops * self.cases[each]):
            table = variant_table(case._replace(backend=backend or case.backend))
            # Unnamed, it is the usual one on a CPU too.
            if not backend and case.backend == USUAL_BACKEND:
                del table["backend"]
            shapes = variants[tuple(table.items())]
            shapes[case.shape] = shapes.get(case.shape, 0) + self.cases[case]
        taken: Counter[str] = Counter()
        for variant, shapes in variants.items():
            table = dict(variant)
            taken[name := f"{table['dtype']}-{table.get('transpose', 'NN')}"] += 1
            table = {"name": name if taken[name] == 1 else f"{name}-{taken[name]}", **table}
            weights = [int(each) if each == int(each) else each for each in shapes.values()]
            table["shape"] = list(shapes) if len(shapes) > 1 else next(iter(shapes))
            table["weight"] = weights if len(set(weights)) > 1 else weights[0]
            yield WrittenSuite(table)
