"""The calls in one file, which may hold several kinds of log among other lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from farm.imports.bench_lines import HIPBLASLT_BENCH, read_bench_line
from farm.imports.call import Call
from farm.imports.cublas_log import CUBLAS_LOGGER, CublasLog
from farm.imports.lt_log import CUBLAS_WITHIN, HIPBLASLT, LtLog
from farm.imports.table import Table
from farm.imports.tunableop import read_tunableop
from farm.model.errors import UserError

__all__ = ["Scan"]

# No record comes near it. The rest of a longer line is read as further lines.
_LONGEST_LINE = 1 << 14

_OF_LOGGER = re.compile(r"i!(?: +\w+: type=| Time: |Process=| COMPILED )|I! cuBLAS ")

# With both logs on, a call that is in the second has been in the first.
_ECHOES = {CUBLAS_LOGGER: CUBLAS_WITHIN, HIPBLASLT: HIPBLASLT_BENCH}


class Scan:
    """Iterating gives each call once. `line` is then that at which its record ends."""

    def __init__(self, name: str, file: TextIO, dtype: str | None) -> None:
        self.name, self.line, self.table = name, 0, Table(dtype)
        self._lines = self._whole_lines(file)

    def __iter__(self) -> Iterator[Call]:
        awaited: Counter[object] = Counter()
        for call in self._calls():
            if case := call.case:
                gist = case.dtype, case.transpose, case.m, case.n, case.k, case.batch
                if awaited[call.source, gist]:
                    awaited[call.source, gist] -= 1
                    continue
                if call.source in _ECHOES:
                    awaited[_ECHOES[call.source], gist] += 1
            yield call

    def _calls(self) -> Iterator[Call]:
        lt, logger = LtLog(), CublasLog()
        try:
            for line in self._lines:
                if "][cublasLt" in line or "][rocblaslt_" in line:
                    yield from lt.read(line)
                elif _OF_LOGGER.search(line):
                    yield from logger.read(line)
                elif call := read_bench_line(line) or read_tunableop(line):
                    yield call
                else:
                    yield from self.table.read(line, self._lines)
        except csv.Error as error:
            raise UserError(f"{self.name}, line {self.line:,}: {error}") from None
        yield from logger.end()

    def _whole_lines(self, file: TextIO) -> Iterator[str]:
        """A command that a script continues with a backslash is one line."""
        begun = ""
        while piece := file.readline(_LONGEST_LINE):
            self.line += 1
            line, begun = begun + piece, ""
            if line.endswith("\\\n") and "-bench" in line and len(line) < _LONGEST_LINE:
                begun = f"{line[:-2]} "
            else:
                yield line
                self.line -= not line.endswith("\n")
        if begun:
            yield begun
