"""The actor that holds one device. Its methods are the remote calls that the submitter makes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from farm.model.case import Entry
from farm.model.platforms import DeviceKind, Platform, platform_of_sku
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import DeviceId, Health, allows_sku
from farm.model.run.host import cpu_device_id
from farm.model.run.result import Result
from farm.model.run.settings import Environment, Settings
from farm.worker.worker import Worker

__all__ = ["DeviceActor", "DeviceTask", "SpecSource", "WorkerSpec"]

_Report = TypeVar("_Report")

DeviceTask = Callable[[Worker], Iterator[_Report]]
"""A generator that runs inside the actor. It pauses at each report until that is collected."""


@dataclass(frozen=True)
class WorkerSpec:
    """What every worker of a run loads."""

    environments: Sequence[Environment]
    settings: Settings
    backends: tuple[str, ...]
    bundle: bytes | None = None
    """The files of the job's own kernels."""
    backend_skus: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By backend: patterns for the SKUs that need it. Without any, every SKU does."""

    def needed_on(self, sku: str) -> list[str]:
        """Return the backends that a SKU needs."""
        usable = (each for each in self.backends if not platform_of_sku(sku).excludes(each))
        return [each for each in usable if allows_sku(self.backend_skus.get(each, ()), sku)]

    def on(self, platform: Platform) -> "WorkerSpec":
        """Leave out the libraries of other vendors. If none is left, load the platform's own."""
        backends = tuple(each for each in self.backends if not platform.excludes(each))
        return replace(self, backends=backends or (platform.backend,))

    def for_skus(self, skus: Collection[str]) -> "WorkerSpec":
        """Leave out the backends that none of these SKUs needs, because they may not load there.

        A worker cannot identify its device without a backend, so if none is needed, all are kept.
        """
        needed = {backend for sku in skus for backend in self.needed_on(sku)}
        backends = tuple(each for each in self.backends if each in needed)
        return replace(self, backends=backends or self.backends)

    def make_worker(self, kind: DeviceKind, slot: int, sharers: int) -> Worker:
        return Worker(
            self.environments, self.settings, self.backends, slot, sharers, kind, self.bundle
        )


SpecSource = Callable[[Platform], WorkerSpec]
"""Returns what the workers of a platform load, for a command whose backends depend on that."""


class DeviceActor:
    """Holds a device from the moment when Ray places it. `load` then creates its worker."""

    _worker: Worker

    def load(
        self, spec: WorkerSpec, kind: DeviceKind, slot: int, sharers: int
    ) -> tuple[DeviceId, Sequence[Fingerprint]]:
        """Install and load the environments. Return the device and the fingerprints they found."""
        self._worker = spec.make_worker(kind, slot, sharers)
        self._worker.install()
        fingerprints = self._worker.start()
        if kind == "cpu":
            return cpu_device_id(slot), fingerprints
        gpu = next(each.device for each in fingerprints if each.device.device_kind == "gpu")
        return DeviceId(gpu.device_name, gpu.driver_version, gpu.device_uuid), fingerprints

    def start_chunk(
        self,
        entries: Sequence[Entry],
        confirmation: int,
        environment: str | None,
        restart: bool,
        baseline: Environment | None,
    ) -> list[Result]:
        """Run cases, as `Worker.run` describes. `continue_chunk` returns any that are missing."""
        return self._worker.run(entries, confirmation, environment, restart, baseline)

    def continue_chunk(self) -> list[Result]:
        return self._worker.run()

    def start_task(self, task: DeviceTask[object]) -> object:
        """Return the task's first report, or None if it has none."""
        self._reports = task(self._worker)
        return self.continue_task()

    def continue_task(self) -> object:
        """Return the task's next report, or None if it has ended."""
        return next(self._reports, None)

    def health(self) -> Health:
        return self._worker.health()

    def stop(self) -> None:
        """End the measuring processes. The actor keeps the device."""
        self._worker.stop()
