"""Runs a contraction as one strided-batched GEMM, and copies any tensor that does not fit it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from types import ModuleType
from typing import Any

from farm.backends._arrays import address_of, tensor_of
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.contraction import AS_MATRICES, Contraction, contraction_of
from farm.model.kinds import GEMM
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import numpy_type

__all__ = ["Lowering", "store_result"]

# Libraries take a leading dimension as a 32-bit integer.
_MAX_LD = 2**31 - 1


class Lowering:
    """A contraction, rewritten as a GEMM.

    `case` and `operands` describe the GEMM. If a tensor cannot be viewed as a strided batch of
    matrices, the GEMM uses a temporary copy with its modes in another order.
    """

    def __init__(self, xp: ModuleType, case: Case, operands: Operands) -> None:
        self._xp = xp
        problem = contraction_of(case.modes, case.einsum)
        # Within each group, keep the order that the inputs have, which avoids copying them if
        # possible.
        in_a, in_b, in_e = problem.tensors
        order = {
            group: "".join(mode for mode in (in_b if group == "n" else in_a) if mode in modes)
            for group, modes in problem.groups.items()
        }
        matrices, self._copies = [], []
        for x, stored, sides in zip(operands[:3], problem.tensors, AS_MATRICES, strict=True):
            groups = [order[group] for group in sides]
            tensor, copy = tensor_of(xp, x, problem.shape(stored)), None
            if (matrix := _as_matrix(problem, x, stored, groups)) is None:
                wanted = "".join(groups)
                memory = xp.empty(problem.shape(wanted), numpy_type(x.format))
                matrix = _as_matrix(problem, x.at(address_of(memory)), wanted, groups)
                copy = memory.transpose([wanted.index(mode) for mode in stored])
            assert matrix
            matrices.append(matrix)
            self._copies.append((tensor, copy))
        a, b, c = matrices
        self.operands = Operands(a, b, c, operands.workspace)
        self.case = case._replace(
            kind=GEMM.name,
            layout="row" if c.row_major else "col",
            transpose="".join("N" if x.row_major == c.row_major else "T" for x in (a, b)),
            lda=a.ld,
            ldb=b.ld,
            ldc=c.ld,
            stride_a=a.step,
            stride_b=b.step,
            stride_c=c.step,
        )
        self._operations = case.d_operations
        self._ds = [tensor_of(xp, d, problem.shape(in_e)) for d in operands.extras]

    def bind(self, bind_gemm: Callable[[Case, Operands], Call]) -> Call:
        """Return a call that runs the contraction, using `bind_gemm` for the GEMM.

        The copies and the D tensors are part of the launch, so they are included in its time.
        """
        gemm = bind_gemm(self.case, self.operands)
        *inputs, (e, product) = self._copies

        def launch() -> None:
            for tensor, copy in inputs:
                if copy is not None:
                    self._xp.copyto(copy, tensor)
            gemm.launch()
            store_result(self._xp, e if product is None else product, e, self._operations, self._ds)

        return replace(gemm, launch=launch)


def store_result(
    xp: ModuleType, product: Any, e: Any, operations: Sequence[str], ds: Sequence[Any]
) -> None:
    """Apply each D tensor to the product, and store the result in E."""
    for operation, d in zip(operations, ds, strict=True):
        product = getattr(xp, operation)(product, d, out=e)
    if not operations and product is not e:
        xp.copyto(e, product)


def _as_matrix(problem: Contraction, x: Matrix, stored: str, groups: list[str]) -> Matrix | None:
    """Return a tensor as a strided batch of matrices, or None if it would have to be copied.

    The modes of each group must be adjacent and in order, either the rows or the columns must vary
    fastest, and the leading dimension must fit a library's argument.
    """
    _, rows, cols = groups
    strides = problem.strides(stored)
    step, row_step, col_step = (strides[group[-1]] if group else None for group in groups)
    row_major = col_step in (1, None)
    if not all(group in stored for group in groups) or not (row_major or row_step in (1, None)):
        return None
    ld = (row_step if row_major else col_step) or prod(problem.shape(cols if row_major else rows))
    if ld > _MAX_LD:
        return None
    return replace(x, ld=ld, row_major=row_major, step=step or 0, modes=()).at(x.pointer)
