"""The calls in one file, which may hold several kinds of log among other lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from typing import TextIO

from farm.imports.amd_bench import HIPBLASLT_BENCH, read_bench_line
from farm.imports.csv_table import CsvTable
from farm.imports.cublas_log import CUBLAS_LOGGER, CublasLog
from farm.imports.cublaslt_log import CUBLAS_WITHIN, HIPBLASLT, LtLog
from farm.imports.logged_call import LoggedCall
from farm.imports.tunableop import read_tunableop
from farm.imports.workload import MOST_CASES
from farm.model.errors import UserError

__all__ = ["Scan"]

# No record comes near it. Of a longer line, only the end is read.
_LONGEST_LINE = 1 << 15

_OF_LOGGER = re.compile(r"i!(?: +\w+: type=| Time: |Process=| COMPILED )|I! cuBLAS ")

# With both logs on, a call is in each. The second says more of it.
_ECHOES = {CUBLAS_LOGGER: CUBLAS_WITHIN, HIPBLASLT: HIPBLASLT_BENCH}


class Scan:
    """Iterating gives each call once. For one with a flaw, `line` is where its record ends."""

    def __init__(self, name: str, file: TextIO, dtype: str | None) -> None:
        self.name, self.line, self.table = name, 0, CsvTable(dtype)
        self._lines = self._whole_lines(file)

    def __iter__(self) -> Iterator[LoggedCall]:
        held: Counter[LoggedCall] = Counter()
        echoes: Counter[object] = Counter()
        for call in self._calls():
            if call.case and call.source in _ECHOES and len(held) <= MOST_CASES:
                held[call] += 1
                continue
            if call.case and call.source in _ECHOES.values():
                echoes[call.source, _gist(call)] += 1
            yield call
        for call, count in held.items():
            echoed = min(count, echoes[key := (_ECHOES[call.source], _gist(call))])
            echoes[key] -= echoed
            yield from repeat(call, count - echoed)

    def _calls(self) -> Iterator[LoggedCall]:
        lt, logger = LtLog(), CublasLog()
        try:
            for line in self._lines:
                if "][cublasLt" in line or "][rocblaslt_" in line:
                    yield from lt.read(line)
                elif _OF_LOGGER.search(line):
                    yield from logger.read(line)
                elif calls := read_bench_line(line):
                    yield from calls
                elif call := read_tunableop(line) or self.table.read(line, self._lines):
                    yield call
        except csv.Error as error:
            raise UserError(f"{self.name}, line {self.line:,}: {error}") from None
        yield from logger.end()

    def _whole_lines(self, file: TextIO) -> Iterator[str]:
        """A command that a script continues with a backslash is one line."""
        begun = ""
        while piece := file.readline(_LONGEST_LINE):
            line, begun = begun[-_LONGEST_LINE:] + piece, ""
            self.line += piece.endswith("\n")
            if line.endswith("\\\n") and "-bench" in line:
                begun = f"{line[:-2]} "
            elif line.endswith("\n"):
                yield line
            else:
                begun = line
        if begun:
            self.line += 1
            yield begun


def _gist(call: LoggedCall) -> object:
    case = call.case
    return case and (case.dtype, case.transpose, case.m, case.n, case.k, case.batch)
