"""Runs work on several measuring processes per environment, which share one device.

A hunt's process spends most of its time in Python and in loading kernels, so a GPU can serve many.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from farm.devices.discovery import cores_per_gpu
from farm.model.errors import Incomplete
from farm.worker.process import MeasuringProcess
from farm.worker.worker import Worker

__all__ = ["Lanes", "default_lane_count", "open_lanes"]

_Result = TypeVar("_Result")
_Work = Callable[[Sequence[MeasuringProcess]], _Result]

# With more processes than this, an H100 spends its time switching between them.
_MAX_PROCESSES = 10
# Each process gets at least this much memory, for its context, its kernels and its operands.
_BYTES_PER_PROCESS = 6 << 30


def default_lane_count(worker: Worker) -> int:
    """Return as many lanes as the GPU's memory and its share of the cores allow, or 1 for a CPU."""
    devices = [each.device for each in worker.processes[0].fingerprints.values()]
    if not (gpu := next((each for each in devices if each.device_kind == "gpu"), None)):
        return 1
    # One core is for the actor, which draws the cases.
    cores = cores_per_gpu() - 1
    processes = min(_MAX_PROCESSES, gpu.device_memory // _BYTES_PER_PROCESS)
    return max(1, min(cores, processes // len(worker.processes)))


class Lanes:
    """A lane has a thread, and one measuring process per environment. Any idle lane takes work."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[_Work[Any], Future[Any]] | None] = SimpleQueue()

    def submit(self, work: _Work[_Result]) -> Future[_Result]:
        """Queue a function, which gets the processes of the lane that takes it."""
        future: Future[_Result] = Future()
        self._queue.put((work, future))
        return future

    def close(self, count: int) -> None:
        """Drop the work that has not started, and tell `count` lanes to end."""
        with suppress(Empty):
            while True:
                self._queue.get_nowait()
        for _ in range(count):
            self._queue.put(None)

    def serve(self, processes: Sequence[MeasuringProcess], is_optional: bool) -> None:
        """Do work until `close`. An optional lane ends at once if its processes cannot start."""
        try:
            if not is_optional or _start(processes):
                for work, future in iter(self._queue.get, None):
                    try:
                        future.set_result(work(processes))
                    except Exception as error:  # noqa: BLE001 (the caller of `result` gets it)
                        future.set_exception(error)
        finally:
            # Linux kills a process when the thread that started it ends, so none can be kept.
            for process in processes:
                process.close()


def _start(processes: Sequence[MeasuringProcess]) -> bool:
    """Start the processes, and return whether all loaded. A GPU may allow only one, for example."""
    try:
        for process in processes:
            process.spawn()
        for process in processes:
            process.await_ready()
    except Incomplete:
        return False
    return True


@contextmanager
def open_lanes(worker: Worker, count: int) -> Iterator[Lanes]:
    """Start `count` lanes, which share the worker's memory. Its own processes end."""
    lanes, groups = Lanes(), [worker.processes]
    if count > 1:
        worker.stop()
        groups = [[each.twin(1 / count) for each in worker.processes] for _ in range(count)]
    threads = [
        Thread(target=lanes.serve, args=(processes, number > 0), daemon=True)
        for number, processes in enumerate(groups)
    ]
    for thread in threads:
        thread.start()
    try:
        yield lanes
    finally:
        lanes.close(count)
        for thread in threads:
            thread.join()
