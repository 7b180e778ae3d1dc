"""Passes an operand's scales to cuBLASLt, in the mode and the layout that its blocks need."""

from types import ModuleType
from typing import Any

from farm.backends._arrays import array_of
from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.matrix import Matrix, Role

__all__ = ["BlockScales", "check_scaling", "narrow_scales", "tiled"]

_ALIGNMENT = 16

# Blackwell's matrix units read the scales of 128 lines and 4 blocks together.
_TILE_LINES, _TILE_BLOCKS = 128, 4
_QUARTER = _TILE_LINES // 4

_TILED_MODES = {"mx": "VEC32_UE8M0", "nv": "VEC16_UE4M3"}


def check_scaling(case: Case, version: tuple[int, ...]) -> None:
    """Raise Unsupported unless the manual of this version lists the case's scaling."""
    types, since = (
        {case.dtype, case.type_of_b},
        (12, 8) if case.scaling in _TILED_MODES else (12, 9),
    )
    needs = {
        "has no weight-only products": not case.weight_only,
        f"has the scaling {case.scaling} only from version {since[0]}.{since[1]}": version >= since,
        "has the scaling nv for e2m1, and the others for 8-bit floats": (
            types == {"e2m1"} if case.scaling == "nv" else "e2m1" not in types
        ),
        "has no batch stride for scales": case.batch == 1,
    }
    if unmet := next((need for need, met in needs.items() if not met), None):
        raise Unsupported(f"cuBLASLt {unmet}")


class BlockScales:
    """The scales of one operand. Those of Hopper's modes are read in place."""

    def __init__(self, xp: ModuleType, case: Case, scales: Matrix) -> None:
        self._xp, self._scales, self._scaling = xp, scales, case.scaling
        self._tiles: Any = None
        if case.scaling in _TILED_MODES:
            self.mode = _TILED_MODES[case.scaling]
            self._tiles = self._converted()
            self.pointer = int(self._tiles.data.ptr)
            return
        is_vector = min(scales.block) == 1
        self.mode = (
            "OUTER_VEC_32F"
            if case.scaling == "row"
            else "VEC128_32F"
            if is_vector
            else "BLK128x128_32F"
        )
        self.pointer = scales.pointer
        if scales.alignment < _ALIGNMENT:
            raise Unsupported(f"cuBLASLt needs scales to be aligned to {_ALIGNMENT} bytes")
        if is_vector and scales.ld != scales.inner:
            raise Unsupported("for 1x128 blocks, cuBLASLt needs a multiple of 4 rows or columns")

    def update(self) -> None:
        """Convert the scales' current values, if the mode needs another type and layout."""
        if self._tiles is not None:
            self._tiles[...] = self._converted()

    def _converted(self) -> Any:
        (values,) = array_of(self._xp, self._scales, 1)
        by_line = values if self._scales.role is Role.SCALE_A else values.T
        return tiled(self._xp, narrow_scales(by_line.view("uint32"), self._scaling))


def narrow_scales(bits: Any, scaling: str) -> Any:
    """Convert the bits of f32 scales to e8m0 (mx) or e4m3 (nv), in which they must be exact."""
    exponent_shift, bias_difference = 23, 127 - 7
    codes = bits >> exponent_shift if scaling == "mx" else (bits >> 20) - (bias_difference << 3)
    return codes.astype("uint8")


def tiled(xp: ModuleType, codes: Any) -> Any:
    """Return the scales, which are indexed [line, block], in tiles of 128 lines by 4 blocks.

    The tiles follow one another along k. In a tile, line i shares 16 bytes with lines i + 32,
    i + 64 and i + 96. Partial tiles are filled with zeros.
    """
    lines, blocks = codes.shape
    padded = xp.pad(codes, ((0, -lines % _TILE_LINES), (0, -blocks % _TILE_BLOCKS)))
    split = padded.reshape(len(padded) // _TILE_LINES, 4, _QUARTER, -1, _TILE_BLOCKS)
    return split.transpose(0, 3, 2, 1, 4).flatten()
