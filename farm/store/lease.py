"""Ensures that only one submitter at a time writes a run.

Object stores have no locks, so a submitter takes a lease. It writes a random token to the run's
`owner` file, and a periodic heartbeat to the run's `pulse` file.
"""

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

__all__ = ["Lease", "Superseded", "is_alive", "take_lease", "with_current_state"]


class Superseded(Incomplete):
    """Another submitter has taken over the run, or the run was removed."""


@dataclass(frozen=True)
class Lease:
    """The right to write one run."""

    store: Store
    run_id: str
    token: bytes

    def check(self) -> None:
        """Raise Superseded if this submitter no longer owns the run. Call it before each write."""
        try:
            owner = read_file(self.store, self.store.run_file(self.run_id, "owner"))
        except OSError as error:
            raise Incomplete(f"cannot reach the store {self.store.root}: {error}") from None
        if owner != self.token:
            raise Superseded(f"run {self.run_id} was resumed by another submitter, or removed")


@contextmanager
def take_lease(store: Store, run_id: str) -> Iterator[Lease]:
    """Take a run's lease, and renew it in a thread until the block ends.

    Raises UserError if another submitter is still writing the run.
    """
    _wait_for_takeover(store, run_id)
    lease = Lease(store, run_id, secrets.token_hex(16).encode())
    with atomic(store, store.run_file(run_id, "owner")) as file:
        file.write(lease.token)
    _write_heartbeat(lease)
    stop = threading.Event()

    def renew() -> None:
        while not stop.wait(TIMEOUTS.lease_renewal):
            # The run's writer gets the same error, and reports it.
            with suppress(Incomplete):
                _write_heartbeat(lease)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        stop.set()
        thread.join()
        with suppress(Incomplete):
            lease.check()
            remove(store, store.run_file(run_id, "pulse"))


def is_alive(store: Store, run_id: str) -> bool:
    """Return whether the run's submitter has written a heartbeat recently."""
    heartbeat = _read_heartbeat(store, run_id)
    return heartbeat is not None and time.time() - heartbeat[0] < TIMEOUTS.lease_expiry


def with_current_state(store: Store, run: Manifest) -> Manifest:
    """Return the manifest, with the state `incomplete` if its submitter is gone.

    If a submitter is killed, its stored manifest keeps the state `running`.
    """
    if run.state == "running" and not is_alive(store, run.run_id):
        return replace(run, state="incomplete", stopped_by="its submitter is gone", waiting_for=())
    return run


def _write_heartbeat(lease: Lease) -> None:
    lease.check()
    with atomic(lease.store, lease.store.run_file(lease.run_id, "pulse")) as file:
        file.write(f"{time.time()} {host_name()}".encode())


def _wait_for_takeover(store: Store, run_id: str) -> None:
    """Wait until the last heartbeat is old enough for a takeover.

    Raises UserError if a new heartbeat arrives in the meantime.
    """
    if (heartbeat := _read_heartbeat(store, run_id)) is None:
        return
    deadline = time.monotonic() + TIMEOUTS.lease_takeover - max(0.0, time.time() - heartbeat[0])
    while time.monotonic() < deadline:
        time.sleep(TIMEOUTS.lease_renewal / 4)
        if _read_heartbeat(store, run_id) not in (heartbeat, None):
            raise UserError(
                f"run {run_id} is still going, from host {heartbeat[1]}; stop its submitter first"
            )


def _read_heartbeat(store: Store, run_id: str) -> tuple[float, str] | None:
    """Return the Unix time and the host of the last heartbeat, or None if there is none."""
    try:
        text = (read_file(store, store.run_file(run_id, "pulse")) or b"").decode()
        seconds, _, host = text.partition(" ")
        return float(seconds), host
    except ValueError:
        return None
    except OSError as error:
        raise UserError(f"cannot read the store {store.root}: {error}") from None
