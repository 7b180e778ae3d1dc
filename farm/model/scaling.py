"""The ways in which a low-precision operand is divided into blocks, each with its own scale."""

from typing import NamedTuple

from farm.model.number_formats import FNUZ_COMBINATIONS, TYPE_COMBINATIONS

__all__ = [
    "SCALED_TYPES",
    "SCALINGS",
    "WHOLE",
    "WRITTEN_TYPES",
    "Block",
    "Scaling",
    "blocks_of",
    "stored_type",
]

# A block with this side covers a whole dimension. Like every other side, it is a power of two.
WHOLE = 1 << 31


class Block(NamedTuple):
    """The size of the blocks of one operand."""

    lines: int
    """The number of rows of op(A), or of columns of op(B)."""
    depth: int
    """The number of elements along k."""


class Scaling(NamedTuple):
    """One value of the `scaling` axis, other than `tensor`."""

    a: Block
    b: Block
    fraction_bits: int = 23
    """The number of bits after the binary point in a scale's significand."""


SCALINGS = {
    "row": Scaling(Block(1, WHOLE), Block(1, WHOLE)),
    "block": Scaling(Block(1, 128), Block(128, 128)),
    "block_swapped": Scaling(Block(128, 128), Block(1, 128)),
    "block_1d": Scaling(Block(1, 128), Block(1, 128)),
    # The scales are e8m0.
    "mx": Scaling(Block(1, 32), Block(1, 32), fraction_bits=0),
    # The scales are e4m3.
    "nv": Scaling(Block(1, 16), Block(1, 16), fraction_bits=3),
    # The depth of B's blocks is `Case.scale_group`.
    "group": Scaling(Block(WHOLE, WHOLE), Block(1, 0)),
}

# Names for a type together with its scaling.
SCALED_TYPES = {"mxfp8": ("e4m3", "mx"), "mxfp4": ("e2m1", "mx"), "nvfp4": ("e2m1", "nv")}

# The combinations of types that a job may write, in which such a name can stand for the type.
WRITTEN_TYPES = (
    TYPE_COMBINATIONS
    | FNUZ_COMBINATIONS
    | {
        (name, *types[1:])
        for name, (dtype, _) in SCALED_TYPES.items()
        for types in TYPE_COMBINATIONS
        if types[0] == dtype
    }
)


def stored_type(written: str) -> str:
    """Return the format that a name such as nvfp4 or f16 stands for."""
    return SCALED_TYPES[written][0] if written in SCALED_TYPES else written


def blocks_of(scaling: str, scale_group: int, weight_only: bool) -> tuple[Block, Block]:
    """Return the blocks of op(A) and op(B). Unquantized activations are one block."""
    a, b, _ = SCALINGS[scaling]
    return Block(WHOLE, WHOLE) if weight_only else a, Block(b.lines, b.depth or scale_group)
