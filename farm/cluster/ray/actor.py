"""The Ray actor. It holds a card from the moment it is placed, and gets its worker afterwards."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import Health, Target
from farm.model.run.host import cpu_card
from farm.model.run.result import Result
from farm.worker.worker import Worker

__all__ = ["DeviceActor"]


class DeviceActor:
    _worker: Worker

    def locate(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def load(
        self, make_worker: Any, slot: int, sharers: int, on_gpu: bool
    ) -> tuple[Target, Sequence[Fingerprint]]:
        """The card as the processes found it, and their fingerprints."""
        self._worker = make_worker(slot, sharers)
        self._worker.install()
        found = self._worker.start()
        if not on_gpu:
            return cpu_card(slot), found
        gpu = next(each.device for each in found if each.device.device_kind == "gpu")
        return Target(gpu.device_name, gpu.driver_version, gpu.device_uuid), found

    def run(self, *arguments: Any) -> list[Result]:
        return self._worker.run(*arguments)

    def begin(self, task: Callable[[Worker], Iterator[object]]) -> object:
        """The errand's first report, or None if it has none."""
        self._reports = task(self._worker)
        return self.resume()

    def resume(self) -> object:
        return next(self._reports, None)

    def health(self) -> Health:
        return self._worker.health()

    def stop(self) -> None:
        self._worker.stop()
