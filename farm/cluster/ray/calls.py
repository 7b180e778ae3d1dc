"""Remote calls that are under way, and what is to be done when each ends."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, cast

from ray.exceptions import RayError, RayTaskError

__all__ = ["Calls"]

# Once a call has ended, others are seen to for this long. The caller's own round costs time for
# every worker, and is not worth making for each answer.
_LINGER_SECONDS = 0.05


class Calls:
    """Ray tells of each call as it ends: `ray.wait` would go through all the open ones for each."""

    def __init__(self) -> None:
        self._open: dict[Future[Any], tuple[Any, Callable[..., None], Callable[..., None]]] = {}
        self._ended: SimpleQueue[Future[Any]] = SimpleQueue()

    def expect(
        self, reference: Any, done: Callable[[Any], None], failed: Callable[[Exception], None]
    ) -> None:
        """`failed` gets what the remote code raised, or a RayError if its process was lost."""
        future = reference.future()
        self._open[future] = reference, done, failed
        future.add_done_callback(self._ended.put)

    def attend(self, seconds: float) -> None:
        """Wait this long at most for one to end, and see to all that do."""
        with suppress(Empty):
            future = self._ended.get(timeout=seconds)
            deadline = time.monotonic() + _LINGER_SECONDS
            self._see_to(future)
            while self._open and (left := deadline - time.monotonic()) > 0:
                self._see_to(self._ended.get(timeout=left))

    def _see_to(self, future: Future[Any]) -> None:
        _, done, failed = self._open.pop(future)
        try:
            value = future.result()
        except RayTaskError as error:
            # Ray's wrapping would put a traceback into the message.
            error.cause.__cause__ = RuntimeError(str(error))
            failed(cast(Exception, error.cause))
        except RayError as error:
            failed(error)
        else:
            done(value)
