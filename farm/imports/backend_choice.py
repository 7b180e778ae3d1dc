"""Chooses the backend of an imported case whose source names none."""

from farm.model.case import Case
from farm.model.kinds import kind_of
from farm.model.number_formats import FP8
from farm.model.platforms import CUDA, HIP

__all__ = ["DEFAULT_BACKEND", "needs_own_kernel", "usual_backend", "written_backend"]

DEFAULT_BACKEND = "cublas"

# cuBLASLt and PyTorch need a multiple of this many rows in an operand with 1x128 scales.
_SCALED_ROWS = 4


def usual_backend(case: Case) -> str:
    """Return the built-in GPU backend that runs such a case, or the default if none does."""
    if kind_of(case).has_groups:
        return "torch" if case.dtype in FP8 and case.scaling == "row" else DEFAULT_BACKEND
    is_plain = case.epilogue == "none" and case.c_input == "in_place" and case.out_dtype != "i8"
    if case.weight_only or (is_plain and case.dtype not in (*FP8, "e2m1")):
        return DEFAULT_BACKEND
    return "cublaslt"


def written_backend(case: Case) -> str | tuple[str, str] | None:
    """Return the `backend` to write for a case, or None if each platform's default will do.

    A call of AMD's gets NVIDIA's equivalent too, so that the job runs on the GPUs of both.
    """
    if case.backend not in HIP.backends:
        return None if case.backend == DEFAULT_BACKEND else case.backend
    if case.backend == HIP.backend and usual_backend(case) == DEFAULT_BACKEND:
        return None
    return case.backend, CUDA.lt_backend


def needs_own_kernel(case: Case) -> bool:
    """Return whether the case is quantized in a way that no built-in backend runs on an H100."""
    if case.weight_only or case.scaling in ("mx", "nv"):
        return True
    if kind_of(case).has_groups:
        return case.dtype in FP8 and case.scaling != "row"
    rows = {"block": [case.m], "block_swapped": [case.n], "block_1d": [case.m, case.n]}
    return any(count % _SCALED_ROWS for count in rows.get(case.scaling, ()))
