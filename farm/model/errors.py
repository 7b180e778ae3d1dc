"""The exceptions that pass between layers, and the exit codes."""

from enum import IntEnum

__all__ = [
    "DeviceFault",
    "ExitCode",
    "Incomplete",
    "LibraryError",
    "NoMatch",
    "Unfit",
    "Unsupported",
    "UserError",
]


class ExitCode(IntEnum):
    """The exit codes of the `farm` command."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class UserError(Exception):
    """A mistake that the user can fix. It is printed without a traceback."""


class NoMatch(UserError):
    """A selector is valid, but matches nothing in the store."""


class Incomplete(Exception):
    """The run cannot continue, and neither the job nor the library under test is at fault."""


class Unfit(Incomplete):
    """One worker cannot continue. The other workers may be able to."""


class Unsupported(Exception):
    """The backend cannot run this case.

    Raise it only if the library itself declines the case, or if a documented rule excludes it.
    """


class LibraryError(Exception):
    """The library returned an error status. If the call was valid, the case fails."""

    def __init__(self, message: str, answer: str | None = None) -> None:
        super().__init__(message)
        self.answer = answer
        """The name of the status, such as `CUBLAS_STATUS_INVALID_VALUE`."""


class DeviceFault(Exception):
    """The device reported an error after which the process cannot use it again."""
