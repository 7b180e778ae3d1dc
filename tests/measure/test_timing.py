"""Tests how a replicate is placed, sampled and calibrated."""

from dataclasses import replace

import pytest

from farm.measure.dispatch import serve
from farm.measure.timing.calibration import Calibrator
from farm.model.backend import Backend, Call
from farm.model.protocol.messages import TimeReplicate
from tests.support.benches import make_case, measure, with_settings


class Recorder(Backend):
    """Wraps a real backend, and records the operands' addresses at each launch."""

    def __init__(self, backend):
        self.backend, self.axes, self.launched = backend, backend.axes, []

    def bind(self, case, operands):
        call = self.backend.bind(case, operands)

        def launch():
            self.launched.append(tuple(matrix.pointer for matrix in operands[:3]))
            call.launch()

        return Call(launch, call.symbol)


def record(bench, case, number=0, **settings):
    """Time one replicate, and return its reply and the operands' addresses at each launch."""
    recorder = Recorder(bench.backend)
    bench = with_settings(replace(bench, backend=recorder), **settings)
    return serve(bench, TimeReplicate(case, number, None)), recorder.launched


@pytest.mark.parametrize("cache", ["cold", "hot"])
def test_only_a_cold_graph_flushes_and_gives_each_launch_its_own_operands(
    openblas, monkeypatch, cache
):
    flushes = []
    # Disable the calibration, which also flushes the cache after the samples.
    monkeypatch.setattr(Calibrator, "reading", lambda self: None)
    monkeypatch.setattr(openblas.device, "flush_cache", lambda: flushes.append(1))
    reply, launched = record(openblas, make_case(), cache=cache)
    assert reply.replicate.launches == 32
    for pointers in zip(*launched, strict=True):
        assert len(set(pointers)) == (32 if cache == "cold" else 1)
    assert len(flushes) >= len(reply.replicate.samples_us) if cache == "cold" else not flushes


def test_each_replicate_moves_the_operands_and_keeps_their_alignment(openblas):
    case = make_case(offset_b=1)
    firsts = [record(openblas, case, number)[1][0] for number in range(3)]
    assert len(set(firsts)) == 3
    assert {tuple(pointer % 256 for pointer in each) for each in firsts} == {(0, 4, 0)}


def test_a_sample_is_the_time_of_one_call(openblas, monkeypatch):
    recorder = Recorder(openblas.backend)
    # This clock advances by 7 microseconds per call.
    monkeypatch.setattr(openblas.device, "mark", lambda: 7000 * len(recorder.launched))
    replicate = measure(replace(openblas, backend=recorder), make_case()).replicate
    assert replicate.samples_us == (7.0,) * 7


def test_a_library_far_slower_than_expected_is_sampled_once(faulty):
    replicate = measure(faulty("slow"), make_case()).replicate
    assert len(replicate.samples_us) == 1


@pytest.mark.parametrize("last_us, samples", [(0, 3), (12.5, 3), (40, 1)])
def test_an_interrupted_replay_on_a_gpu_is_not_the_only_sample(
    openblas, monkeypatch, last_us, samples
):
    case, replays = make_case(), iter([1280, 400, 400])
    monkeypatch.setattr(openblas.device, "kind", "gpu")
    monkeypatch.setattr(openblas.device, "microseconds", lambda *_: next(replays))
    monkeypatch.setattr(Calibrator, "reading", lambda self: None)
    replicate = serve(openblas, TimeReplicate(case, 0, None, last_us)).replicate
    assert replicate.samples_us == (40, 12.5, 12.5)[:samples]


def test_without_timing_the_graph_is_still_checked_and_its_kernels_are_named(openblas):
    reply = measure(with_settings(openblas, time=False), make_case(dtype="bf16"))
    assert reply.replicate is None
    assert [kernel.name for kernel in reply.kernels] == ["cblas_sgemm (widened from bf16)"]


def test_the_calibration_is_repeated_only_when_it_is_stale(openblas, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("farm.measure.timing.calibration.time.monotonic", lambda: now[0])
    calibrator = Calibrator(openblas.device)
    first = calibrator.reading()
    assert first.arithmetic_us > 0 and first.memory_us > 0 and calibrator.reading() is first
    now[0] += 1
    assert calibrator.reading() is not first
