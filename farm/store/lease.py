"""One submitter a run. Object stores have no locks, so the holder shows that it is alive."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from farm.model.errors import Incomplete, UserError
from farm.model.run.host import host_name
from farm.model.run.manifest import Manifest
from farm.model.timeouts import TIMEOUTS
from farm.store.files import atomic, read_file, remove
from farm.store.location import Store

__all__ = ["Lease", "Superseded", "as_it_stands", "is_alive", "take_lease"]


class Superseded(Incomplete):
    """The run is another submitter's now."""


@dataclass(frozen=True)
class Lease:
    store: Store
    run_id: str
    token: bytes

    def check(self) -> None:
        """Before each write."""
        try:
            owner = read_file(self.store, self.store.run_file(self.run_id, "owner"))
        except OSError as error:
            raise Incomplete(f"cannot reach the store {self.store.root}: {error}") from None
        if owner != self.token:
            raise Superseded(f"run {self.run_id} was resumed by another submitter, or removed")


@contextmanager
def take_lease(store: Store, run_id: str) -> Iterator[Lease]:
    """Raises UserError if the run has a submitter that is alive."""
    _await_silence(store, run_id)
    lease = Lease(store, run_id, secrets.token_hex(16).encode())
    with atomic(store, store.run_file(run_id, "owner")) as file:
        file.write(lease.token)
    _beat(lease)
    ending = threading.Event()

    def keep_beating() -> None:
        while not ending.wait(TIMEOUTS.lease_renewal):
            # The writer meets the same trouble, and reports it.
            with suppress(Incomplete):
                _beat(lease)

    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        ending.set()
        thread.join()
        with suppress(Incomplete):
            lease.check()
            remove(store, store.run_file(run_id, "pulse"))


def is_alive(store: Store, run_id: str) -> bool:
    pulse = _pulse(store, run_id)
    return pulse is not None and time.time() - pulse[0] < TIMEOUTS.lease_expiry


def as_it_stands(store: Store, run: Manifest) -> Manifest:
    """A run whose submitter was killed is stored as `running`, and is `incomplete` here."""
    if run.state == "running" and not is_alive(store, run.run_id):
        return replace(run, state="incomplete", stopped_by="its submitter is gone", waiting_for=())
    return run


def _beat(lease: Lease) -> None:
    lease.check()
    with atomic(lease.store, lease.store.run_file(lease.run_id, "pulse")) as file:
        file.write(f"{time.time()} {host_name()}".encode())


def _await_silence(store: Store, run_id: str) -> None:
    if (pulse := _pulse(store, run_id)) is None:
        return
    deadline = time.monotonic() + TIMEOUTS.lease_takeover - max(0.0, time.time() - pulse[0])
    while time.monotonic() < deadline:
        time.sleep(TIMEOUTS.lease_renewal / 4)
        if _pulse(store, run_id) not in (pulse, None):
            raise UserError(f"run {run_id} is still going, from {pulse[1]}; stop it there first")


def _pulse(store: Store, run_id: str) -> tuple[float, str] | None:
    """When it was last given, and on which host."""
    try:
        text = (read_file(store, store.run_file(run_id, "pulse")) or b"").decode()
        seconds, _, host = text.partition(" ")
        return float(seconds), host
    except ValueError:
        return None
    except OSError as error:
        raise UserError(f"cannot read the store {store.root}: {error}") from None
