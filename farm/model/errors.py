"""The errors that cross layers, and the exit codes."""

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
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class UserError(Exception):
    """A mistake that the user can mend. It is printed without a traceback."""


class NoMatch(UserError):
    """A well-formed selector for which the store has nothing."""


class Incomplete(Exception):
    """The run cannot go on, through no fault of the job or of the library under test."""


class Unfit(Incomplete):
    """One worker cannot go on. Others may."""


class Unsupported(Exception):
    """The backend cannot run this case: the library's own answer, or a documented rule."""


class LibraryError(Exception):
    """The library returned an error status, which for a valid call is its failure."""

    def __init__(self, message: str, answer: str | None = None) -> None:
        super().__init__(message)
        self.answer = answer
        """The status, by name."""


class DeviceFault(Exception):
    """The device reported an error after which the process cannot use it again."""
