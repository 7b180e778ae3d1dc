"""Reads the reports that compute-sanitizer writes to the output of a measuring process."""

import os
import re

from farm.model.errors import UserError
from farm.model.run.result import Check, Failure, Status

__all__ = ["reported_failure"]

# The first line of a report has one space after this prefix, and its other lines have more.
_REPORT = re.compile(r"^={9} (\S.*(?:\n={9}  .*)*)", re.MULTILINE)
# Any other report says that the sanitizer itself has a problem, so it may not be checking.
_FAULT = re.compile(r"Invalid |Misaligned |Out-of-range |Illegal |Stack overflow|Hardware exc")
_HARMLESS = re.compile(r"COMPUTE-SANITIZER|Warning")
# Addresses differ between processes, which would keep equal failures from being grouped.
_ADDRESS = re.compile(r"(?: at| to|\+) ?0x[0-9a-f]+")


def reported_failure(output_fd: int) -> Failure | None:
    """Return the first fault that the sanitizer has written to the process's output, or None.

    Raises UserError if the sanitizer reports that it cannot do its work.
    """
    output = os.pread(output_fd, os.fstat(output_fd).st_size, 0).decode(errors="replace")
    for report in (each for each in _REPORT.findall(output) if not _HARMLESS.match(each)):
        text = _ADDRESS.sub("", re.sub(r"\n={9} +", ", ", report))
        if not _FAULT.match(text):
            raise UserError(f"compute-sanitizer says: {text}")
        return Failure(Status.FAIL, f"compute-sanitizer reported: {text}", Check.MEMCHECK)
    return None
