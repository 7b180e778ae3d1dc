from concurrent.futures import Future

import pytest

from farm.cluster.watchdog import Watchdog


def ping(actor):
    answer = Future()
    if actor == "busy":
        answer.set_result(None)
    return answer


@pytest.mark.parametrize("suspended_s", [0, 600])
def test_only_an_actor_that_answers_no_ping_is_frozen(suspended_s):
    watchdog, found = Watchdog(ping), {}
    for second in range(1, 60):
        now = second + suspended_s * (second > 10)
        found |= dict.fromkeys(watchdog.find_frozen(now, ["busy", "stopped"]), second)
    assert list(found) == ["stopped"] and 40 <= found["stopped"] <= 50
