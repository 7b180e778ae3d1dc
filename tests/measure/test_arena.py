"""Tests how the memory arena grows, and what happens when memory runs out."""

import weakref

import pytest

from farm.devices.base import Allocation
from farm.measure.arena import MemoryArena
from farm.model.run.result import Status
from tests.support.benches import make_case, measure

MIB = 1 << 20


class SmallDevice:
    """A fake device with a fixed capacity, which frees a block when it is no longer referenced."""

    class Block:
        def __init__(self, size):
            self.size = size

    def __init__(self, capacity):
        self.capacity, self.live, self.allocations = capacity, weakref.WeakSet(), 0

    def allocate(self, size):
        if size + sum(block.size for block in self.live) > self.capacity:
            raise MemoryError("full")
        self.live.add(block := self.Block(size))
        self.allocations += 1
        return Allocation(self.allocations << 40, size, block)


def test_the_arena_only_grows():
    device = SmallDevice(1000 * MIB)
    arena = MemoryArena(device, limit=1000 * MIB)
    assert len({arena.reserve(size * MIB) for size in (100, 1, 100, 101)}) == 1
    assert device.allocations == 1


def test_an_arena_that_cannot_grow_frees_its_block_and_tries_again():
    device = SmallDevice(1000 * MIB)
    arena = MemoryArena(device, limit=2000 * MIB)
    arena.reserve(600 * MIB)
    arena.reserve(990 * MIB)
    assert [block.size // MIB for block in device.live] == [990]
    with pytest.raises(MemoryError, match=r"needs 1\.46 GiB"):
        arena.reserve(1500 * MIB)
    assert arena.reserve(MIB)


def test_an_arena_stays_within_its_limit():
    device = SmallDevice(1000 * MIB)
    arena = MemoryArena(device, limit=70 * MIB)
    arena.reserve(69 * MIB)
    assert sum(block.size for block in device.live) <= 71 * MIB
    with pytest.raises(MemoryError, match="may use"):
        arena.reserve(71 * MIB)


def test_a_case_that_does_not_fit_is_no_memory_and_the_next_runs(openblas):
    assert measure(openblas, make_case((10**6, 10**6, 1))).failure.status == Status.NO_MEMORY
    assert measure(openblas, make_case()).failure is None
