"""Detects an actor that is alive but frozen, which Ray itself notices only after six minutes."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from farm.model.timeouts import TIMEOUTS

__all__ = ["Watchdog"]

_CHECK_SECONDS = 0.5


class Watchdog:
    """Pings the busy actors that have been silent for a while."""

    def __init__(self, ping: Callable[[Any], Future[Any]]) -> None:
        self._ping, self._checked_at = ping, 0.0
        self._silent_s: dict[Any, float] = {}
        self._pings: dict[Any, Future[Any]] = {}

    def heard_from(self, actor: Any) -> None:
        self._silent_s.pop(actor, None)
        self._pings.pop(actor, None)

    def find_frozen(self, now: float, busy: Iterable[Any]) -> list[Any]:
        """Return those of the busy actors that have not even answered a ping. Call it often."""
        if now - self._checked_at < _CHECK_SECONDS:
            return []
        # A long gap means that the submitter itself was suspended, which is not the actors' fault.
        elapsed = min(now - self._checked_at, TIMEOUTS.ping_interval)
        self._checked_at, frozen = now, []
        for actor in set(busy):
            silent_s = self._silent_s[actor] = self._silent_s.get(actor, -elapsed) + elapsed
            ping = self._pings.get(actor)
            if ping is None:
                if silent_s >= TIMEOUTS.ping_interval:
                    self._pings[actor] = self._ping(actor)
            elif ping.done():
                self.heard_from(actor)
            elif silent_s >= TIMEOUTS.frozen_actor:
                self.heard_from(actor)
                frozen.append(actor)
        return frozen
