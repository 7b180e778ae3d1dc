"""Describes a case's operands as strided tensors, for backends that call an array library."""

from collections.abc import Sequence
from typing import NamedTuple

from farm.model.case import Case
from farm.model.contraction import contraction_of
from farm.model.matrix import Matrix

__all__ = ["GEMM_SUBSCRIPTS", "View", "contraction_views", "gemm_views"]

# The einsum of a GEMM, by the number of dimensions of its operands.
GEMM_SUBSCRIPTS = {2: "mk,kn->mn", 3: "gmk,gkn->gmn"}


class View(NamedTuple):
    """A tensor in the memory of one of the case's matrices. Strides are in elements."""

    matrix: Matrix
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def transposed(self) -> "View":
        """The view with its last two dimensions exchanged."""
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return View(self.matrix, shape, strides)


def gemm_views(case: Case, matrices: Sequence[Matrix], rank: int) -> list[View]:
    """Return op(A), op(B), C and any bias. With a `rank` of 3, the matrices have a batch."""
    views = [
        View(x, (case.batch, x.rows, x.cols)[-rank:], x.batch_strides(case.batch)[-rank:])
        for x in matrices[:3]
    ]
    return views + [View(bias, (bias.rows,), (1,)) for bias in matrices[3:]]


def contraction_views(case: Case, matrices: Sequence[Matrix]) -> tuple[str, list[View]]:
    """Return a contraction's einsum subscripts, and its tensors A, B, E and D."""
    problem = contraction_of(case.modes, case.einsum)
    # Each D tensor has the modes of E.
    all_modes = *problem.tensors, *problem.tensors[2:] * len(case.d_operations)
    views = [
        View(x, problem.shape(modes), tuple(problem.strides(modes).values()))
        for x, modes in zip(matrices, all_modes, strict=True)
    ]
    return "{},{}->{}".format(*problem.tensors), views
