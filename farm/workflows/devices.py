"""Lists the devices of this machine or of a cluster."""

import logging
from contextlib import ExitStack

from farm.cluster.actor import WorkerSpec
from farm.cluster.ray.runtime import RayRuntime
from farm.cluster.ray.session import session
from farm.cluster.startup import start_scheduler
from farm.devices.discovery import platform_for
from farm.model.errors import Incomplete
from farm.model.platforms import Platform, caveats
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.settings import Environment, Settings
from farm.model.text import counted

__all__ = ["list_devices"]

_LOG = logging.getLogger("farm")


def list_devices(address: str | None = None, cpu_workers: int | None = None) -> list[Fingerprint]:
    """Return the fingerprint of each free device, with its default library loaded.

    Each device is reserved briefly, as for a run. `address` and `cpu_workers` are as for `submit`.
    The logger `farm` gets a warning for each device on which the library does not load, and one
    with the number of busy devices.

    Raises UserError if the cluster cannot be joined or the library loads on no device, and
    Incomplete if no device is free.
    """
    with ExitStack() as stack:
        capacity = stack.enter_context(session(address, cpu_workers))
        spec, runtime = _spec_for(platform_for(capacity.kind)), RayRuntime(capacity)
        scheduler = stack.enter_context(start_scheduler(runtime, spec, spec_for=_spec_for))
        for caveat in caveats(each.device.device_name for each in scheduler.fingerprints):
            _LOG.warning(caveat)
        for incident in scheduler.incidents:
            _LOG.warning(incident.text)
        if not scheduler.fingerprints:
            raise Incomplete("the cluster has no free device")
        if scheduler.starting:
            _LOG.warning("not listed: %s", counted(scheduler.starting, "busy device"))
        return scheduler.fingerprints


def _spec_for(platform: Platform) -> WorkerSpec:
    return WorkerSpec([Environment()], Settings(), (platform.backend,))
