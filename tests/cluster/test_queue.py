from farm.cluster.queue import WorkQueue
from farm.model.case import Entry
from tests.support.benches import make_case


def queue_of(count, shape=(8, 8, 8)):
    queue = WorkQueue("gpu")
    queue.add(Entry(str(number), make_case(shape)) for number in range(count))
    return queue


def test_every_case_is_handed_out_once_and_in_order():
    queue, taken = queue_of(500), []
    while queue:
        taken += (chunk := queue.take(workers=3))
        queue.record(chunk, 0.01)
    assert [entry.suite for entry in taken] == [str(number) for number in range(500)]


def test_chunks_follow_the_measured_pace():
    for seconds_a_case, size in ((0.09, 11), (30, 1), (1e-6, 64)):
        queue = queue_of(500)
        for _ in range(8):
            chunk = queue.take(workers=1)
            queue.record(chunk, seconds_a_case * len(chunk))
        assert len(queue.take(workers=1)) == size


def test_the_last_cases_are_shared_among_the_workers():
    queue = queue_of(12)
    queue.record(queue.take(workers=1) * 64, 1e-6)
    assert len(queue.take(workers=4)) == 3


def test_a_case_that_waits_for_a_device_goes_to_no_other():
    queue, own = queue_of(1), Entry("own", make_case())
    queue.add([own], "GPU-1")
    assert [entry.suite for entry in queue.take(2, "GPU-0")] == ["0"]
    assert queue.take(2, "GPU-0") == [] and queue.take(2, "GPU-1") == [own]
