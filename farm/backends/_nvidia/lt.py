"""Creates cuBLASLt's descriptors, and selects and describes its algorithms."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublasLt as api

from farm.backends import _gpu_calls as gpu_calls
from farm.backends import _nvidia as nvidia
from farm.model.case import ALGO_KEYS, Case
from farm.model.epilogues import EPILOGUES
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import Matrix, Operands, Role
from farm.model.number_formats import FORMATS, FP8, accumulator
from farm.model.run.result import Algorithm

__all__ = ["Descriptors", "Scale", "api", "c_input", "call", "describe"]

_ATTRIBUTES = (
    *("ID", "TILE_ID", "STAGES_ID", "SPLITK_NUM", "REDUCTION_SCHEME"),
    *("CTA_SWIZZLING", "CUSTOM_OPTION", "INNER_SHAPE_ID", "CLUSTER_SHAPE_ID"),
)
_CONFIG = {
    word: api.MatmulAlgoConfigAttribute[name]
    for word, name in zip(ALGO_KEYS, _ATTRIBUTES, strict=True)
}

_AVERAGE_SIZES = (
    *("GROUPED_DESC_D_AVERAGE_ROWS", "GROUPED_DESC_D_AVERAGE_COLS"),
    "GROUPED_AVERAGE_REDUCTION_DIM",
)

_TILES = {tile.value: tile.name.removeprefix("TILE_").lower() for tile in api.MatmulTile}


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a cuBLASLt function, and convert an error status to the exception for that status."""
    try:
        return function(*arguments)
    except api.cuBLASLtError as error:
        status = api.get_status_name(error.status)
        raise gpu_calls.error_for("cuBLASLt", status, function.__name__) from None


class Scale(NamedTuple):
    """The device address of a matrix's scales, and their mode unless there is only one scale."""

    address: int
    mode: str | None = None


class Descriptors:
    """The descriptors of one call. Two instances are equal if the same algorithms apply to both."""

    def __init__(
        self, handle: int, case: Case, operands: Operands, scales: Mapping[str, Scale]
    ) -> None:
        """`scales` has the scale of each of "a", "b" and "d" that has one."""
        self._handle, self.case = handle, case
        _, _, left, right = gpu_calls.column_major(case, operands)
        matrices = left.matrix, right.matrix, c_input(case, operands), operands.c
        self._alignments = tuple(x.alignment for x in matrices)
        names = [x.format.name for x in matrices]
        # C cannot have an 8-bit type, so with an 8-bit output it is declared as bf16 and is not
        # read. The type of C also determines the type of the bias.
        names[2] = "bf16" if case.out_dtype in FP8 else case.out_dtype
        is_complex = FORMATS[case.dtype].parts == 2
        scalar = case.dtype if is_complex else accumulator(case.scalar_compute).name
        self._types = [nvidia.DATA_TYPES[name] for name in (scalar, *names)]
        self._averages: dict[str, int] = {}
        if operands.c.groups:
            self._layouts = self._grouped_layouts(operands, matrices)
        else:
            given = (getattr(case, f"stride_{name}") for name in (left.name, right.name, "c", "c"))
            self._layouts = [
                _layout(
                    *(data_type, (x.inner, x.outer, x.ld), gpu_calls.batch_stride(case, x, stride)),
                    *(case.batch, case.batch_mode),
                )
                for x, data_type, stride in zip(matrices, self._types[1:], given, strict=True)
            ]
        self.layouts = [each.handle for each in self._layouts]

        compute = nvidia.COMPUTE_TYPES[case.compute]
        self.operation = call(api.matmul_desc_create, compute, self._types[0])
        weakref.finalize(self, api.matmul_desc_destroy, self.operation)
        roles = {left.name: "A", right.name: "B", "d": "D"}
        attributes = {
            **{"TRANSA": left.operation, "TRANSB": right.operation},
            "POINTER_MODE": api.PointerMode[case.pointer_mode.upper()],
            **_epilogue_attributes(case, operands),
            **({"FAST_ACCUM": 1} if case.fast_accum else {}),
            **({"SM_COUNT_TARGET": nvidia.sm_count_target(case)} if case.sm_count else {}),
        }
        for name, (address, mode) in scales.items():
            attributes[f"{roles[name]}_SCALE_POINTER"] = address
            attributes |= {f"{roles[name]}_SCALE_MODE": api.MatmulMatrixScale[mode]} if mode else {}
        _set("matmul_desc", api.MatmulDescAttribute, self.operation, attributes)

    def _grouped_layouts(self, operands: Operands, matrices: Sequence[Matrix]) -> list["_Layout"]:
        """Return the layouts of A, B, C and D, each of which has the sizes of all groups."""
        m, n, k = list(zip(*gpu_calls.column_major_groups(self.case, operands), strict=True))[:3]
        _, _, left, right = gpu_calls.column_major(self.case, operands)
        shapes = (k, m) if left.operation else (m, k), (n, k) if right.operation else (k, n)
        self._averages = {
            name: max(1, sum(sizes) // len(sizes))
            for name, sizes in zip(_AVERAGE_SIZES, (m, n, k), strict=True)
        }
        return [
            _GroupedLayout(data_type, *shape, [x.ld] * len(m))
            for x, data_type, shape in zip(
                matrices, self._types[1:], (*shapes, (m, n), (m, n)), strict=True
            )
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptors) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> object:
        return self.case, self._alignments

    def candidates(self, limit: int) -> list[bytes]:
        """Return up to `limit` of the heuristic's algorithms, best first, or raise Unsupported."""
        preference = call(api.matmul_preference_create)
        results, count = np.zeros(limit, api.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
        try:
            limits = {
                f"MIN_ALIGNMENT_{name}_BYTES": alignment
                for name, alignment in zip("ABCD", self._alignments, strict=True)
            }
            limits["MAX_WORKSPACE_BYTES"] = self.case.workspace
            _set("matmul_preference", api.MatmulPreferenceAttribute, preference, limits)
            _set_averages(preference, self._averages)
            arguments = self._handle, self.operation, *self.layouts, preference, limit
            call(api.matmul_algo_get_heuristic, *arguments, results.ctypes.data, count.ctypes.data)
        finally:
            call(api.matmul_preference_destroy, preference)
        found = [each["algo"].tobytes() for each in results[: count[0]] if not each["state"]]
        if not found:
            raise Unsupported("cuBLASLt's heuristic has no algorithm for this case")
        return found

    def configured(self, text: str) -> bytes:
        """Return the algorithm for a configuration such as `id=66 tile=23`.

        Make the same checks as the heuristic, and raise Unsupported if the algorithm fails one.
        """
        numbers = {word: int(value) for word, value in (pair.split("=") for pair in text.split())}
        algo, result = (
            np.zeros(1, api.matmul_algo_dtype),
            np.zeros(1, api.matmul_heuristic_result_dtype),
        )
        address, compute = algo.ctypes.data, nvidia.COMPUTE_TYPES[self.case.compute]
        try:
            call(
                api.matmul_algo_init,
                self._handle,
                compute,
                *self._types,
                numbers.pop("id"),
                address,
            )
            config = {_CONFIG[word].name: number for word, number in numbers.items()}
            _set("matmul_algo_config", api.MatmulAlgoConfigAttribute, address, config)
            arguments = self._handle, self.operation, *self.layouts, address, result.ctypes.data
            call(api.matmul_algo_check, *arguments)
        except LibraryError as error:
            # The configuration comes from the job, and the manual documents INVALID_VALUE as the
            # status for a configuration that does not apply.
            if error.answer != "CUBLAS_STATUS_INVALID_VALUE":
                raise
            raise Unsupported(f"this algorithm does not support the case: {error}") from None
        if (needed := int(result["workspace_size"][0])) > self.case.workspace:
            raise Unsupported(f"this algorithm needs a workspace of {needed:,} bytes")
        for name, alignment in zip("ABCD", self._alignments, strict=True):
            attribute = api.MatmulAlgoCapAttribute[f"MIN_ALIGNMENT_{name}_BYTES"]
            if (needed := _get("matmul_algo_cap", address, attribute)) > alignment:
                raise Unsupported(f"this algorithm needs {name} to be aligned to {needed} bytes")
        return algo.tobytes()


class _Layout:
    """A matrix layout descriptor, which is destroyed with this object."""

    def __init__(
        self, data_type: int, shape: tuple[int, int, int], step: int, batch: int, batch_mode: str
    ) -> None:
        self.handle: int = call(api.matrix_layout_create, data_type, *shape)
        weakref.finalize(self, api.matrix_layout_destroy, self.handle)
        attributes = {"BATCH_COUNT": batch}
        if batch_mode == "pointers":
            attributes["BATCH_MODE"] = api.BatchMode.POINTER_ARRAY
        else:
            attributes["STRIDED_BATCH_OFFSET"] = step
        _set("matrix_layout", api.MatrixLayoutAttribute, self.handle, attributes)


class _GroupedLayout(_Layout):
    """The layout descriptor of all groups. It owns the device arrays of their sizes."""

    def __init__(self, data_type: int, *sizes: Sequence[int]) -> None:
        self._buffers = gpu_calls.ArgumentBuffers()
        arrays = (self._buffers.integers(each, on_device=True) for each in sizes)
        self.handle = call(api.grouped_matrix_layout_create, data_type, len(sizes[0]), *arrays)
        weakref.finalize(self, api.matrix_layout_destroy, self.handle)


# A layout contains no address, so all the calls of a case can share the same layouts.
_layout = lru_cache(256)(_Layout)


def c_input(case: Case, operands: Operands) -> Matrix:
    """Return the matrix that cuBLASLt calls C. A leading dimension of 0 broadcasts it."""
    given = operands.extra(Role.C_INPUT) or operands.c
    return replace(operands.c, ld=0).at(given.pointer) if case.c_input == "broadcast" else given


def _epilogue_attributes(case: Case, operands: Operands) -> dict[str, int]:
    """Return the epilogue and its pointers."""
    attributes = {"EPILOGUE": api.Epilogue[gpu_calls.epilogue_name(case, operands)]}
    if bias := operands.extra(Role.D) or operands.extra(Role.BIAS_GRAD):
        attributes["BIAS_POINTER"] = bias.pointer
    if aux := operands.extra(Role.AUX) or operands.extra(Role.AUX_INPUT):
        # The leading dimension of a mask is in bits.
        ld = aux.ld * (8 if EPILOGUES[case.epilogue].has_mask else 1)
        attributes |= {"EPILOGUE_AUX_POINTER": aux.pointer, "EPILOGUE_AUX_LD": ld}
    return attributes


def _set_averages(preference: int, averages: Mapping[str, int]) -> None:
    """Tell the heuristic the groups' average sizes. The library says how wide each attribute is."""
    for name, average in averages.items():
        attribute, width = api.MatmulPreferenceAttribute[name], np.zeros((), np.uint64)
        call(api.matmul_preference_get_attribute, preference, attribute, 0, 0, width.ctypes.data)
        value = np.array(average, f"u{width}")
        setter = api.matmul_preference_set_attribute
        call(setter, preference, attribute, value.ctypes.data, value.nbytes)


def describe(algo: bytes) -> Algorithm:
    """Return the id, tile, split-K count and full configuration of an algorithm."""
    buffer = np.frombuffer(algo, np.uint8)
    config = {
        word: _get("matmul_algo_config", buffer.ctypes.data, attribute)
        for word, attribute in _CONFIG.items()
    }
    text = " ".join(f"{word}={number}" for word, number in config.items())
    # A newer library can have tiles for which the bindings have no name.
    tile = _TILES.get(config["tile"], f"number {config['tile']}")
    return Algorithm(config["id"], tile, config["split_k"], text)


def _set(owner: str, names: Any, descriptor: int, values: Mapping[str, int]) -> None:
    """Set attributes by name. `owner` is the prefix of the API functions, such as `matmul_desc`."""
    for name, value in values.items():
        buffer = np.array(value).astype(getattr(api, f"get_{owner}_attribute_dtype")(names[name]))
        setter = getattr(api, f"{owner}_set_attribute")
        call(setter, descriptor, names[name], buffer.ctypes.data, buffer.nbytes)


def _get(owner: str, descriptor: int, attribute: int) -> int:
    """Read an integer attribute. `owner` is the prefix of the API functions, as for `_set`."""
    buffer = np.zeros((), getattr(api, f"get_{owner}_attribute_dtype")(attribute))
    written = np.zeros((), np.uint64)
    getter = getattr(api, f"{owner}_get_attribute")
    call(getter, descriptor, attribute, buffer.ctypes.data, buffer.nbytes, written.ctypes.data)
    return int(buffer)
