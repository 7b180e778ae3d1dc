"""Listing a cluster's devices."""

import logging
from contextlib import ExitStack

from farm.cluster.actor import WorkerSpec
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_scheduler
from farm.model.errors import Incomplete
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.settings import DEFAULT_BACKENDS, Environment, Settings
from farm.model.text import counted

__all__ = ["list_devices"]

_LOG = logging.getLogger("farm")


def list_devices(address: str | None = None, cpu_workers: int | None = None) -> list[Fingerprint]:
    """Each device as a run would find it, with its default library loaded.

    Those that are busy or that do not load are named in the log.
    """
    with ExitStack() as stack:
        capacity = stack.enter_context(session(address, cpu_workers))
        spec = WorkerSpec([Environment()], Settings(), (DEFAULT_BACKENDS[capacity.kind],))
        scheduler = stack.enter_context(start_scheduler(RayRuntime(capacity), spec))
        for incident in scheduler.incidents:
            _LOG.warning(incident.text)
        if not scheduler.fingerprints:
            raise Incomplete("the cluster has no device that is free")
        if scheduler.starting:
            _LOG.warning("%s busy, and not listed", counted(scheduler.starting, "device"))
        return scheduler.fingerprints
