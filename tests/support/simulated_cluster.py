"""A cluster with its own clock and simulated actors, for tests of the scheduling policy.

Everything above `Runtime` is real: `submit`, the scheduler, the actor pool and the store.
"""

import heapq
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count
from unittest.mock import patch

from farm.cli.progress import progress
from farm.cluster.runtime import Capacity, ListedNode, ProcessLost
from farm.cluster.source_version import source_version
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.fleet import DeviceId, Health
from farm.model.run.result import Failure, Replicate, Result, Status, Telemetry, Verification
from farm.workflows._run import steps
from farm.workflows.submit import submit

LIBRARY = LibraryInfo("madeBLAS", "1.0", "/lib.so", "ab12", None)
SECONDS_PER_CASE = 0.25
# Only a run that never ends gets this far.
END_OF_TIME = 5_000


@dataclass(eq=False)
class Actor:
    node_ids: frozenset
    device: DeviceId | None = None
    host: str | None = None
    alive: bool = True
    fingerprints: list = field(default_factory=list)


class Call:
    def __init__(self):
        self.on_result = self.on_error = lambda _: None

    def then(self, on_result, on_error):
        self.on_result, self.on_error = on_result, on_error


class SimulatedCluster:
    """Implements `Runtime`. Each keyword is a host with one device, and gives its SKU."""

    def __init__(self, **skus):
        self.capacity = Capacity("cpu")
        self.nodes, self.actors = {}, []
        self.occupied = set()
        """The hosts whose device another run holds."""
        self.outcome = lambda host, case: Status.PASS
        """Returns a status, or an exception for the actor to raise."""
        self.load_error = lambda host: None
        self.most_held = 0
        self._clock, self._events, self._order, self._requests = 1.0, [], count(), []
        for host, sku in skus.items():
            self.add(host, sku)

    def add(self, host, sku, driver="1.0"):
        self.nodes[host] = DeviceId(f"CPU {sku}", driver, f"CPU-{host}-0")

    def remove(self, host):
        del self.nodes[host]
        for actor in self.actors:
            actor.alive &= actor.host != host

    def after(self, seconds, action):
        heapq.heappush(self._events, (self._clock + seconds, next(self._order), action))

    def held(self):
        """The hosts on which the run holds a device."""
        return {actor.host for actor in self.actors if actor.alive and actor.host}

    def submit(self, job, **options):
        """Run the real `submit`, with the progress messages of the command."""
        with (
            patch("farm.cluster.ray.session.session", lambda *_: nullcontext(self.capacity)),
            patch.object(steps, "RayRuntime", lambda _: self),
            progress() as observer,
        ):
            return submit(job.path, store=job.store, address="sim", observer=observer, **options)

    def now(self):
        return self._clock

    def wait(self, seconds):
        assert self._clock < END_OF_TIME, "the run does not end"
        self._place_actors()
        self._clock = min(
            self._clock + seconds, self._events[0][0] if self._events else END_OF_TIME
        )
        while self._events and self._events[0][0] <= self._clock:
            heapq.heappop(self._events)[2]()

    def list_nodes(self):
        return [ListedNode(host, host, 1) for host in self.nodes]

    def describe_node(self, node):
        call, answer = Call(), (source_version(), node.host, [tuple(self.nodes[node.id])], 1)
        self.after(0.1, lambda: call.on_result(answer))
        return call

    def start_actor(self, node_ids):
        request = Actor(frozenset(node_ids)), Call()
        self.actors.append(request[0])
        self._requests.append(request)
        return request

    def kill(self, actor):
        actor.alive = False

    def call(self, actor, method, *arguments):
        call = Call()

        def finish():
            answer = (
                getattr(self, f"_{method.__name__}")(actor, *arguments) if actor.alive else None
            )
            actor.alive &= not isinstance(answer, ProcessLost)
            if not actor.alive:
                call.on_error(ProcessLost())
            else:
                (call.on_error if isinstance(answer, Exception) else call.on_result)(answer)

        is_chunk = method.__name__ == "start_chunk"
        self.after(SECONDS_PER_CASE * (len(arguments[0]) if is_chunk else 1), finish)
        return call

    def _place_actors(self):
        for actor, call in list(self._requests):
            free = (actor.node_ids & self.nodes.keys()) - self.occupied - self.held()
            if actor.alive and free:
                self._requests.remove((actor, call))
                actor.host = min(free)
                actor.device = self.nodes[actor.host]
                self.after(0.1, lambda call=call, host=actor.host: call.on_result(host))
        self.most_held = max(self.most_held, len(self.held()))

    def _load(self, actor, spec, kind, slot, sharers):
        sku, driver, uuid = actor.device
        device = DeviceInfo(kind, sku, uuid, 1 << 30, driver)
        actor.fingerprints = [
            Fingerprint(each.name, "blas", actor.host, device, LIBRARY, "0", 3)
            for each in spec.environments
        ]
        return self.load_error(actor.host) or (actor.device, actor.fingerprints)

    def _start_chunk(self, actor, entries, confirmation, environment, restart, baseline):
        results = []
        for entry in entries:
            if isinstance(outcome := self.outcome(actor.host, entry.case), Exception):
                return outcome
            failure = None if outcome == Status.PASS else Failure(outcome, "made up")
            times = (Replicate((10.0,), 1, 10.0, Telemetry(), self._clock),)
            results += [
                Result(entry, each.environment, each, failure, Verification(1.0, 1), (), times)
                for each in actor.fingerprints
                if environment in (None, each.environment)
            ]
        return results

    def _start_task(self, actor, task):
        actor.reports = task(actor.host)
        return self._continue_task(actor)

    def _continue_task(self, actor):
        return next(actor.reports, None)

    def _health(self, actor):
        return Health(0, 2, (79,))

    def _stop(self, actor):
        pass
