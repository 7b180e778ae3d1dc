"""Remote calls that are under way, and what is to be done when each ends."""

import time
from collections.abc import Callable
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

__all__ = ["Calls"]


class Calls:
    def __init__(self) -> None:
        self._open: dict[Any, tuple[Callable[[Any], None], Callable[[Exception], None]]] = {}

    def expect(
        self, reference: Any, done: Callable[[Any], None], failed: Callable[[Exception], None]
    ) -> None:
        """`failed` gets what the remote code raised, or a RayError if its process was lost."""
        self._open[reference] = done, failed

    def attend(self, seconds: float) -> None:
        """Wait this long at most for one to end, and see to all that have."""
        if not self._open:
            time.sleep(seconds)
            return
        ended, rest = ray.wait(list(self._open), timeout=seconds)
        if ended and rest:
            ended += ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        for reference in ended:
            done, failed = self._open.pop(reference)
            try:
                value = ray.get(reference)
            except RayTaskError as error:
                # Ray's wrapping would put a traceback into the message.
                error.cause.__cause__ = RuntimeError(str(error))
                failed(cast(Exception, error.cause))
            except RayError as error:
                failed(error)
            else:
                done(value)
