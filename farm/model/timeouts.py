"""How long the submitter waits for a cluster, or for another submitter, in seconds.

Code reads `TIMEOUTS` when it needs a value, so that a test or a benchmark can change one.
The limits that a job sets are `Settings.timeout_s` and `FleetRules.wait_s`.
"""

from dataclasses import dataclass

__all__ = ["TIMEOUTS", "Timeouts"]


@dataclass(slots=True)
class Timeouts:
    connect: float = 5.0
    """For a TCP connection to the cluster's address."""
    head: float = 30.0
    """For an answer from the head. After 60 s, Ray itself would end the submitter with exit code 1,
    which means a regression."""
    busy_devices: float = 10.0
    """A run starts without devices that are still busy this long after the last one was ready."""
    slow_nodes: float = 60.0
    """The same for nodes that are slow to answer or to load. Both can join later."""
    actor_start: float = 20.0
    """The least that a requested actor is waited for, because Ray does not say whether it is
    starting or its device is busy. Retries and confirmations wait no longer than this."""
    quiet_wait: float = 5.0
    """A wait for a requested actor is reported only after this long."""
    stale_request: float = 10.0
    """A request for an actor is made again after this long, if the nodes have changed."""
    capped_request: float = 20.0
    """Under `max_gpus`, a request is withdrawn after this long, so that another SKU gets a turn."""
    idle_devices: float = 60.0
    """An idle run releases its devices after this long, because two runs can each hold a SKU that
    the other is waiting for."""
    ping_interval: float = 5.0
    """A busy actor is pinged when it has been silent for this long."""
    frozen_actor: float = 45.0
    """An actor that answers no ping is killed when it has been silent for this long."""
    loss_window: float = 2.0
    """The idle actors of a dead node fail one by one as they are given its cases. All that fail
    within this time count as one loss of a case."""
    lease_renewal: float = 2.0
    """The interval at which a submitter records in the store that it is alive."""
    lease_takeover: float = 10.0
    """A run can be resumed when its lease has not been renewed for this long. This is safe even if
    the first submitter was only slow, because it then stops writing."""
    lease_expiry: float = 60.0
    """A run is listed as incomplete when its lease is this old. It allows for clock skew."""


TIMEOUTS = Timeouts()
