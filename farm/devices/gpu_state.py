"""The checks of a GPU's state that `farm doctor` makes on every platform."""

from collections.abc import Iterator, Sequence

from farm.model.run.checkup import NodeCheck
from farm.model.text import counted

__all__ = ["check_state"]


def check_state(
    subject: str,
    others: int | None,
    throttle_reasons: Sequence[str],
    uncorrected: int | None,
    commands: tuple[str, str],
) -> Iterator[NodeCheck]:
    """Yield a check for other processes, for throttling and for ECC errors, if the GPU has them.

    `commands` are the vendor's commands that list the processes, and that explain throttling.
    """
    if others:
        fix = f"They disturb timing. Find them with `{commands[0]}`, and stop them before a run."
        yield NodeCheck(subject, f"processes that use it now: {others}", "warning", fix)
    if throttle_reasons:
        fix = f"Times may be too long. See `{commands[1]}`."
        yield NodeCheck(subject, f"throttled by {', '.join(throttle_reasons)}", "warning", fix)
    if uncorrected:
        fix = "Its memory may corrupt results. Have the GPU checked before you trust a failure."
        errors = counted(uncorrected, "uncorrected ECC error")
        yield NodeCheck(subject, f"{errors} since the driver was loaded", "problem", fix)
