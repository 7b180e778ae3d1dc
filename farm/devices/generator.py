"""The counter-based random number generator that fills every operand.

gpu/kernels/elements.cu implements the same generator for GPUs, with identical output bits.
"""

import hashlib
from math import sqrt

import numpy as np

from farm.model.case import Case
from farm.model.matrix import Fill, Pattern
from farm.model.memory.arrays import Array, numpy_type
from farm.model.number_formats import Format

__all__ = ["NORMAL_PEAK", "generate", "hashed", "stream_key"]

# SplitMix64 (Steele, Lea and Flood, 2014): the counter's increment and the two multipliers.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)

# A "normal" value is the sum of four uniform 16-bit fields, scaled to variance 1. It needs no
# logarithm, so every device rounds it identically. The irrational scale fills all bits of the
# significand.
_FIELD_MEAN = 2 * 65535
_FIELD_SCALE = sqrt(3) / 65536
NORMAL_PEAK = _FIELD_MEAN * _FIELD_SCALE

# Every format of 16 bits or more represents the integers up to this one exactly.
_SEQUENCE_PERIOD = 256

# The six ways to keep two of four elements, as one 4-bit mask per hexadecimal digit.
_TWO_OF_FOUR = np.uint64(0xCA9653)

# Integer formats have no NaN, so they use these bits instead, which are a large number at any
# width.
_INTEGER_POISON = 0x55555555


def stream_key(seed: int, case: Case, stream: str) -> int:
    """Return the generator's key for one named stream of a case, such as "A".

    The key depends only on the logical problem, so cases that differ in their transposes, layouts
    or padding get the same values.
    """
    text = f"{seed},{case.dtype},{case.out_dtype},{case.shape},{case.batch},{stream}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def hashed(key: int | Array, counters: Array) -> Array:
    """Return 64 random bits for each counter.

    The function is one-to-one in the key for a fixed counter, and in the counter for a fixed key.
    """
    bits: Array = counters * _INCREMENT + key
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        bits ^= bits >> shift
        bits *= multiplier
    bits ^= bits >> 31
    return bits


def generate(
    pattern: Pattern, stored: Format, rows: Array, cols: Array, width: int, first: Array | int = 0
) -> Array:
    """Return a pattern's values at these rows and columns, rounded to the format `stored`.

    `rows` and `cols` are uint64 arrays that broadcast together. The matrix has `width` columns. In
    a batch, `first` is the index of the first element of the member.
    """
    if any(pattern.part_of):
        first_row, first_col, width = pattern.part_of
        rows, cols = rows + np.uint64(first_row), cols + np.uint64(first_col)
    index = rows * np.uint64(width) + cols + first
    real, *imaginary = (
        _unit_values(pattern, rows, cols, index, (pattern.key + part) % 2**64) * pattern.scale
        for part in range(stored.parts)
    )
    values = real + 1j * imaginary[0] if imaginary else real
    if pattern.pruned and pattern.fill != Fill.NAN:
        choice = (hashed(pattern.key ^ 2**63, rows // 4 * np.uint64(width) + cols // 2) >> 32) % 6
        values = np.where((_TWO_OF_FOUR >> 4 * choice + rows % 4 ^ cols) & 1, values, 0.0)
    if stored.integer:
        poison = _INTEGER_POISON % 2 ** (8 * stored.size // stored.packing)
        limits = -stored.largest - 1, stored.largest
        values = np.nan_to_num(np.clip(np.rint(values), *limits), nan=poison)
    elif stored.packing > 1:
        # e2m1 has no NaN either, so it uses its largest number.
        limit = stored.largest
        values = np.nan_to_num(np.clip(values, -limit, limit), nan=limit).astype(np.float32)
    elif stored.size < 4:
        # Narrow formats are rounded to f32 first, as they are on the GPU.
        values = values.astype(np.float32)
    rounded: Array = values.astype(numpy_type(stored), copy=False)
    return rounded


def _unit_values(pattern: Pattern, rows: Array, cols: Array, index: Array, key: int) -> Array:
    """Return the pattern's values before they are scaled, pruned and rounded."""
    match pattern.fill:
        case Fill.NAN:
            return np.full(index.shape, np.nan)
        case Fill.CONSTANT:
            return np.ones(index.shape)
        case Fill.SEQUENTIAL:
            return (index % _SEQUENCE_PERIOD).astype(np.float64)
        case Fill.UNIFORM:
            return (hashed(key, index) >> 11).view(np.int64) * 2.0**-52 - 1.0
        case Fill.NORMAL:
            bits = hashed(key, index)
            pairs = (bits & 0x0000FFFF0000FFFF) + (bits >> 16 & 0x0000FFFF0000FFFF)
            total = ((pairs & 0xFFFFFFFF) + (pairs >> 32)).view(np.int64)
            return (total - _FIELD_MEAN) * _FIELD_SCALE
        case Fill.SCALES:
            # The powers form a checkerboard, in which 2 alternates with a random choice of 1 or 4.
            bits = hashed(key, index)
            power = np.where((rows + cols) & 1, 1.0 + 3.0 * (bits & 1), 2.0)
            if period := pattern.k_period:
                along_k, sign = (rows, -1) if pattern.k_is_row else (cols, 1)
                shift = sign * ((along_k % period).view(np.int64) - period // 2)
                power = (
                    np.where((rows + cols) & 1, 1.0, 2.0) * (1.0 + 3.0 * (bits & 1)) * 4.0**shift
                )
            fraction = (bits >> 32 >> 32 - pattern.fraction_bits) * 2.0**-pattern.fraction_bits
            scales: Array = power * (1.0 + fraction)
            return scales
        case Fill.SIGNS:
            signs = 1.0 - 2.0 * (hashed(key, index) >> 63).view(np.int64)
            along_k, line = (rows, cols) if pattern.k_is_row else (cols, rows)
            chosen = (along_k < pattern.gap[0]) | (along_k >= pattern.gap[1])
            if pattern.groups > 1:
                # Rotate each run by a random amount, so that no k always lands on the same
                # positions in a tile.
                rotation = hashed(pattern.key ^ (2**64 - 1), along_k // pattern.groups) >> 32
                group = (along_k + rotation) % pattern.groups
                chosen = chosen & (group == (line + pattern.phase) % pattern.groups)
            return np.where(chosen, signs, 0.0)
