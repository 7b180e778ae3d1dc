from farm.cluster.pool.node_groups import NodeGroup, divide_limit
from farm.cluster.work.queue import WorkQueue, longest_first, running_order
from farm.model.case import Entry
from farm.model.run.fleet import DeviceId, Target
from tests.support.benches import make_case

DEVICE, PEER = DeviceId("H100", "580", "GPU-0"), DeviceId("H100", "580", "GPU-1")
SKU = DEVICE.target


def queue_of(count, shape=(8, 8, 8)):
    queue = WorkQueue("gpu")
    queue.add((Entry(str(number), make_case(shape)) for number in range(count)), SKU)
    return queue


def test_every_case_is_handed_out_once_and_in_order():
    queue, taken = queue_of(500), []
    while queue.keys:
        taken += (chunk := queue.take(DEVICE, peers=3))
        queue.record_time(SKU, chunk, 0.01)
    assert [entry.suite for entry in taken] == [str(number) for number in range(500)]


def test_chunks_follow_the_measured_pace():
    for seconds_per_case, size in ((0.09, 11), (30, 1), (1e-6, 256)):
        queue = queue_of(600)
        for _ in range(8):
            chunk = queue.take(DEVICE, peers=1)
            queue.record_time(SKU, chunk, seconds_per_case * len(chunk))
        assert len(queue.take(DEVICE, peers=1)) == size


def test_the_last_cases_are_shared_among_the_workers():
    queue = queue_of(12)
    queue.record_time(SKU, queue.take(DEVICE, peers=1) * 64, 1e-6)
    assert len(queue.take(DEVICE, peers=4)) == 3


def test_a_case_goes_to_no_other_device_or_driver_than_it_waits_for():
    queue, own = queue_of(1), Entry("own", make_case())
    queue.add([own], PEER)
    assert queue.take(DeviceId("H100", "590", "GPU-2"), 1) == []
    assert [entry.suite for entry in queue.take(DEVICE, 2)] == ["0"]
    assert queue.take(DEVICE, 2) == [] and queue.take(PEER, 2) == [own]


def test_cases_that_come_back_keep_the_longest_first():
    entries = longest_first((Entry("s", make_case((m, 8, 8))) for m in range(1, 20)), "gpu")
    queue = WorkQueue("gpu")
    queue.add(entries[::2], SKU)
    queue.put_back(entries[1::2][::-1], SKU)
    assert [entry.case.m for entry in queue.remove_all(SKU)] == list(range(19, 0, -1))


def test_a_limit_is_shared_evenly_and_what_a_small_group_cannot_use_goes_to_the_others():
    slots = {NodeGroup(Target(sku, "580")): count for sku, count in (("A", 8), ("B", 1), ("C", 8))}
    shares = {limit: list(divide_limit(slots, limit).values()) for limit in (None, 2, 8, 99)}
    assert shares == {None: [8, 1, 8], 2: [1, 1, 0], 8: [4, 1, 3], 99: [8, 1, 8]}


def test_on_a_gpu_long_cases_run_first_and_short_ones_of_all_sizes_are_mixed():
    long = [Entry("s", make_case((m, 16384, 16384))) for m in (16384, 8192)]
    short = [Entry("s", make_case((m, 64, 64))) for m in range(320, 0, -1)]
    ordered = running_order(short[::-1] + long[::-1], "gpu")
    assert ordered[:2] == long and sorted(ordered[2:]) == sorted(short)
    assert [entry.case.m for entry in ordered[2:34]] == list(range(320, 0, -10))
    assert running_order(short[::-1], "cpu") == short
