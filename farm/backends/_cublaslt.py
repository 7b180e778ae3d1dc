"""cuBLASLt's descriptors and algorithms."""

import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from nvmath.bindings import cublasLt as api

from farm.backends import _nvidia as nvidia
from farm.model.case import ALGO_WORDS, Case
from farm.model.errors import LibraryError, Unsupported
from farm.model.formats import FORMATS, FP8, accumulator
from farm.model.matrix import Operands
from farm.model.run.result import Algorithm

__all__ = ["Descriptors", "api", "call", "describe"]

_EPILOGUES = {
    **{"none": "DEFAULT", "bias": "BIAS", "relu": "RELU", "gelu": "GELU"},
    **{"bias_relu": "RELU_BIAS", "bias_gelu": "GELU_BIAS"},
}

_ATTRIBUTES = (
    *("ID", "TILE_ID", "STAGES_ID", "SPLITK_NUM", "REDUCTION_SCHEME"),
    *("CTA_SWIZZLING", "CUSTOM_OPTION", "INNER_SHAPE_ID", "CLUSTER_SHAPE_ID"),
)
_CONFIG = {
    word: api.MatmulAlgoConfigAttribute[name]
    for word, name in zip(ALGO_WORDS, _ATTRIBUTES, strict=True)
}

_TILES = {tile.value: tile.name.removeprefix("TILE_").lower() for tile in api.MatmulTile}


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except api.cuBLASLtError as error:
        status = api.get_status_name(error.status)
        raise nvidia.error_for("cuBLASLt", status, function.__name__) from None


class Descriptors:
    """The descriptors of one call. Two are equal if the same algorithms serve them."""

    def __init__(
        self, handle: int, case: Case, operands: Operands, scales: Mapping[str, int]
    ) -> None:
        """`scales` are the device addresses of those of a, b and d."""
        self._handle, self.case = handle, case
        _, _, left, right = nvidia.column_major(case, operands)
        matrices = left.matrix, right.matrix, operands.c, operands.c
        self._alignments = tuple(x.alignment for x in matrices)
        names = [x.format.name for x in matrices]
        # C, which is not read then, may not have 8 bits. Its type also decides that of the bias.
        names[2] = "bf16" if case.out_dtype in FP8 else case.out_dtype
        scalar = case.dtype if FORMATS[case.dtype].parts == 2 else accumulator(case.compute).name
        self._types = [nvidia.DATA_TYPES[name] for name in (scalar, *names)]
        self._layouts = [
            _layout(data_type, (x.inner, x.outer, x.ld), x.step, case.batch, case.batch_mode)
            for x, data_type in zip(matrices, self._types[1:], strict=True)
        ]
        self.layouts = [each.handle for each in self._layouts]

        compute = nvidia.COMPUTE_TYPES[case.compute]
        self.operation = call(api.matmul_desc_create, compute, self._types[0])
        weakref.finalize(self, api.matmul_desc_destroy, self.operation)
        roles = {left.name: "A", right.name: "B", "d": "D"}
        attributes = {
            **{"TRANSA": left.operation, "TRANSB": right.operation},
            "POINTER_MODE": api.PointerMode[case.pointer_mode.upper()],
            "EPILOGUE": api.Epilogue[_EPILOGUES[case.epilogue]],
            **({"BIAS_POINTER": operands.extras[0].pointer} if case.has_bias else {}),
            **{f"{roles[name]}_SCALE_POINTER": address for name, address in scales.items()},
        }
        _set("matmul_desc", api.MatmulDescAttribute, self.operation, attributes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptors) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> object:
        return self.case, self._alignments

    def candidates(self, most: int) -> list[bytes]:
        """The heuristic's, the best first. Raises Unsupported if it has none."""
        preference = call(api.matmul_preference_create)
        results, count = np.zeros(most, api.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
        try:
            limits = {
                f"MIN_ALIGNMENT_{name}_BYTES": alignment
                for name, alignment in zip("ABCD", self._alignments, strict=True)
            }
            limits["MAX_WORKSPACE_BYTES"] = self.case.workspace
            _set("matmul_preference", api.MatmulPreferenceAttribute, preference, limits)
            arguments = self._handle, self.operation, *self.layouts, preference, most
            call(api.matmul_algo_get_heuristic, *arguments, results.ctypes.data, count.ctypes.data)
        finally:
            call(api.matmul_preference_destroy, preference)
        found = [each["algo"].tobytes() for each in results[: count[0]] if not each["state"]]
        if not found:
            raise Unsupported("cuBLASLt's heuristic has no algorithm for this case")
        return found

    def configured(self, text: str) -> bytes:
        """From words such as `id=66 tile=23`, checked as the heuristic would have."""
        numbers = {word: int(value) for word, value in (pair.split("=") for pair in text.split())}
        algo, result = (
            np.zeros(1, api.matmul_algo_dtype),
            np.zeros(1, api.matmul_heuristic_result_dtype),
        )
        at, compute = algo.ctypes.data, nvidia.COMPUTE_TYPES[self.case.compute]
        try:
            call(api.matmul_algo_init, self._handle, compute, *self._types, numbers.pop("id"), at)
            config = {_CONFIG[word].name: number for word, number in numbers.items()}
            _set("matmul_algo_config", api.MatmulAlgoConfigAttribute, at, config)
            arguments = self._handle, self.operation, *self.layouts, at, result.ctypes.data
            call(api.matmul_algo_check, *arguments)
        except LibraryError as error:
            # Here the invalid value is the job's, and the manual gives it as the way to say so.
            if error.answer != "CUBLAS_STATUS_INVALID_VALUE":
                raise
            raise Unsupported(f"this algorithm does not serve the case: {error}") from None
        if (needed := int(result["workspace_size"][0])) > self.case.workspace:
            raise Unsupported(f"this algorithm needs a workspace of {needed:,} bytes")
        for name, alignment in zip("ABCD", self._alignments, strict=True):
            limit = api.MatmulAlgoCapAttribute[f"MIN_ALIGNMENT_{name}_BYTES"]
            if (needed := _get("matmul_algo_cap", at, limit)) > alignment:
                raise Unsupported(f"this algorithm needs its {name} aligned to {needed} bytes")
        return algo.tobytes()


class _Layout:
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


# A layout holds no address, so all calls of a case share theirs.
_layout = lru_cache(256)(_Layout)


def describe(algo: bytes) -> Algorithm:
    held = np.frombuffer(algo, np.uint8)
    config = {
        word: _get("matmul_algo_config", held.ctypes.data, attribute)
        for word, attribute in _CONFIG.items()
    }
    text = " ".join(f"{word}={number}" for word, number in config.items())
    # A newer library has tiles that the bindings cannot name.
    tile = _TILES.get(config["tile"], f"number {config['tile']}")
    return Algorithm(config["id"], tile, config["split_k"], text)


def _set(owner: str, names: Any, descriptor: int, values: Mapping[str, int]) -> None:
    for name, value in values.items():
        held = np.array(value).astype(getattr(api, f"get_{owner}_attribute_dtype")(names[name]))
        setter = getattr(api, f"{owner}_set_attribute")
        call(setter, descriptor, names[name], held.ctypes.data, held.nbytes)


def _get(owner: str, descriptor: int, attribute: int) -> int:
    held = np.zeros((), getattr(api, f"get_{owner}_attribute_dtype")(attribute))
    written = np.zeros((), np.uint64)
    getter = getattr(api, f"{owner}_get_attribute")
    call(getter, descriptor, attribute, held.ctypes.data, held.nbytes, written.ctypes.data)
    return int(held)
