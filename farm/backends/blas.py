"""The `blas` backend: the GEMM of any BLAS library, on the CPU.

Features that BLAS lacks are built around that call. Batches and groups are loops, block scales
are applied to wide copies of the operands, and NumPy computes the epilogues.
"""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from ctypes import CDLL
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from farm.backends._blas_library import choose_library
from farm.backends._groups import GroupGemm, group_gemms
from farm.backends._instances import instance_index
from farm.model.axes import SCALES, AxisGroup, axes_in
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES, Backend, Call
from farm.model.blas_symbols import GEMM_LETTERS
from farm.model.case import Case
from farm.model.epilogues import TRAINING_EPILOGUES
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.invalid_calls import null_arguments
from farm.model.kinds import CONTRACT, CONTRACTION, GEMM, GROUPED, SPARSE, kind_names, kind_of
from farm.model.matrix import Operands
from farm.model.number_formats import FORMATS
from farm.model.platforms import DeviceKind

__all__ = ["DEVICE", "Blas", "load"]

DEVICE: DeviceKind = "cpu"

# The wide type that emulates each compute type. f64 represents every i32 sum exactly.
_WIDE = {"f32": "f32", "f64": "f64", "i32": "f64"}

# CBLAS returns no status. Instead, its error handler, xerbla, prints the number of the invalid
# parameter. Rows store this text in their `answer` column.
_XERBLA = "a message from xerbla"
# The probes for arguments that CBLAS does not have, or does not pass by address.
_NO_ARGUMENT = re.compile(r"batch|handle|null_alpha|null_beta")


def load(stream: int, libraries: Sequence[CDLL]) -> "Blas":
    """Load one of the environment's libraries or, if it has none, the installed OpenBLAS."""
    return Blas(*(libraries or [_installed_openblas()]))


def _installed_openblas() -> CDLL:
    try:
        folder = Path(str(distribution("scipy-openblas32").locate_file("scipy_openblas32/lib")))
    except PackageNotFoundError:
        raise UserError(
            "scipy-openblas32 is not installed for its Python; add it to `packages`"
        ) from None
    return CDLL(str(next(folder.glob("libscipy_openblas*.so"))))


class Blas(Backend):
    """A BLAS library, called through ctypes."""

    axes = (
        PLACEMENT_AXES
        | SCALAR_AXES
        | STRIDE_AXES
        | {"out_dtype", "b_dtype", "compute", *SCALES}
        | {"batch", "batch_mode", "epilogue", "algo", "c_input", "offset_bias", "concurrent"}
        | {*axes_in(AxisGroup.BLOCK_SCALES, AxisGroup.ACCUMULATION, AxisGroup.GROUP_STORAGE)}
    )
    kinds = kind_names(GEMM, GROUPED, CONTRACTION, SPARSE, CONTRACT)
    training_epilogues = TRAINING_EPILOGUES
    assumed_alignment = 1

    def __init__(self, library: CDLL, *others: CDLL) -> None:
        self._blas = choose_library([library, *others])
        self.library = self._blas.describe()

    def bind(self, case: Case, operands: Operands) -> Call:
        from farm.backends._widening import widened

        instance_index(case, 1)
        if case.compute not in _WIDE:
            raise Unsupported(f"CBLAS has no {case.compute} compute type")
        wide = FORMATS[case.dtype if case.dtype in GEMM_LETTERS else _WIDE[case.compute]]
        if wide.name not in self._blas.gemms:
            raise Unsupported(f"the library does not export {self._blas.symbol(wide.name)}")
        if kind_of(case) is CONTRACT and _NO_ARGUMENT.search(case.probe):
            raise Unsupported(f"CBLAS has no argument for {case.probe}")
        if kind_of(case) is SPARSE and case.k % 4:
            raise Unsupported("2:4 sparsity needs a k that is a multiple of 4")
        bind = partial(self._bind_wide, case)
        call = bind(operands) if case.dtype == wide.name else widened(operands, wide, bind)
        if kind_of(case) is CONTRACT:
            return replace(call, launch=partial(_launch_and_check_output, call.launch))
        # CBLAS has no compressed operands, so its sparse product is the same as the dense one.
        return replace(call, dense=call) if kind_of(case) is SPARSE else call

    def instances(self, case: Case, operands: Operands) -> int:
        return 1

    def prune(self, case: Case, operands: Operands) -> Call:
        import numpy as np

        from farm.backends._arrays import array_of

        b = array_of(np, operands.b, operands.b.batch)

        def launch() -> None:
            sizes = np.abs(b.astype(np.float64)).reshape(len(b), -1, 4, case.n)
            b[(sizes.argsort(axis=2).argsort(axis=2) < 2).reshape(b.shape)] = 0

        return Call(launch, "prune")

    def refusal(self, probe: str) -> str | None:
        return None if probe.startswith("null") else _XERBLA

    def _bind_wide(self, case: Case, operands: Operands) -> Call:
        """Bind a case whose operands already have a type that CBLAS supports."""
        import numpy as np

        from farm.backends._contraction import Lowering

        if kind_of(case) is CONTRACTION:
            return Lowering(np, case, operands).bind(self._bind_gemm)
        return self._bind_gemm(case, operands)

    def _bind_gemm(self, case: Case, operands: Operands) -> Call:
        """Bind a GEMM as a loop over its batch or its groups, followed by its epilogue."""
        from farm.backends._numpy_epilogue import with_epilogue

        wide = operands.c.format.name
        gemm = self._blas.gemms[wide]
        gemms = group_gemms(operands) or _batch_gemms(case, operands)
        calls = self._blas.arguments(case, wide, gemms)

        def loop() -> None:
            for arguments in calls:
                gemm(*arguments)

        launch = loop if len(calls) != 1 else partial(gemm, *calls[0])
        if (case.epilogue, case.scale_d, case.c_input) != (
            "none",
            1,
            "in_place",
        ) or case.out_dtype == "i8":
            launch = with_epilogue(case, operands, launch)
        return Call(launch, self._blas.symbol(wide))


def _batch_gemms(case: Case, operands: Operands) -> list[GroupGemm]:
    """Return the GEMM of each member of the batch."""
    from farm.backends._arrays import member_pointers

    nulls = null_arguments(case)
    pointers = (
        (member_pointers(x, case.batch) * (name not in nulls)).tolist()
        for name, x in zip("abc", operands[:3], strict=True)
    )
    return [GroupGemm(case.m, case.n, case.k, *each) for each in zip(*pointers, strict=True)]


def _launch_and_check_output(launch: Callable[[], None]) -> None:
    """Make the call, and raise LibraryError if the library's error handler prints a message."""
    with tempfile.TemporaryFile() as output:
        saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in saved:
            os.dup2(output.fileno(), descriptor)
        launch()
        CDLL(None).fflush(None)
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
        output.seek(0)
        printed = " ".join(output.read().decode(errors="replace").split())
    if "parameter" in printed.lower():
        raise LibraryError(f"the library printed: {printed}", _XERBLA)
