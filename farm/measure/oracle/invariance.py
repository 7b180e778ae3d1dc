"""The invariance check: a token's output bits must not depend on the size of its batch.

A token is a row of C if `Case.invariant` is m, and a column if it is n.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from farm.measure.bench import Bench
from farm.measure.oracle.failures import CheckFailed
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import Contents
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.case import Case, tight_dimensions
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import Matrix
from farm.model.memory.matrices import matrices_of
from farm.model.run.result import Check

__all__ = ["invariance_pass"]


class _Batch(NamedTuple):
    """The outcome of one call on some of the case's tokens."""

    tokens: range
    digests: dict[range, int]
    """The digest of the output for each smaller batch that is a part of this one."""
    kernel: str


def invariance_pass(bench: Bench, case: Case) -> None:
    """Run smaller batches of the same tokens, and raise CheckFailed if their output bits differ.

    The batches are the first 1, 2, 4, ... tokens, each of which is compared with the next, and the
    last token alone. A size that the backend does not support is skipped.
    """
    total = getattr(case, case.invariant)
    if total == 1:
        return
    prefixes = [range(1 << power) for power in range((total - 1).bit_length())]
    wanted = [*prefixes, range(total), range(total - 1, total)]
    ran = {tokens: batch for tokens in wanted if (batch := _run(bench, case, tokens, wanted))}
    if len(ran) == 1:
        raise Unsupported(f"{case.backend} supports no smaller {case.invariant} to compare with")
    growing = pairwise(batch for tokens, batch in ran.items() if not tokens.start)
    changes = [
        f"from {case.invariant} = {len(old.tokens):,} to {len(new.tokens):,} ({_kernels(old, new)})"
        for old, new in growing
        if _differ(old, new)
    ]
    # A change between sizes already explains a difference in the last token.
    if not changes and (last := ran.get(wanted[-1])) and _differ(last, whole := ran[range(total)]):
        changes = [f"when the last token runs alone ({_kernels(whole, last)})"]
    if changes:
        raise CheckFailed(Check.INVARIANCE, f"a token's bits change {'; '.join(changes)}", None, [])


def _differ(small: _Batch, large: _Batch) -> bool:
    return small.digests[small.tokens] != large.digests[small.tokens]


def _kernels(old: _Batch, new: _Batch) -> str:
    return f"both {new.kernel}" if old.kernel == new.kernel else f"{old.kernel} to {new.kernel}"


def _run(bench: Bench, case: Case, tokens: range, compared: list[range]) -> _Batch | None:
    """Run the case on only these tokens. Returns None if the backend does not support that."""
    part = _with_size(case, len(tokens))
    contents, operands = _part_of_contents(bench, case, part, tokens.start), bench.place(part)
    contents.write(bench.device, operands)
    try:
        call = bench.bind(part, operands)
        guarded_run(bench, operands, contents, [call])
    except Unsupported:
        if part == case:
            raise
        return None
    except LibraryError as error:
        place = f"at {case.invariant} = {len(tokens):,} in the invariance check"
        raise LibraryError(f"{place}, {error}", error.answer) from None
    digests = {
        each: bench.device.digest(
            _lines(operands.c, case.invariant, each.start - tokens.start, len(each))
        ).inside
        for each in compared
        if each.start in tokens and each[-1] in tokens
    }
    return _Batch(tokens, digests, " + ".join(x.name for x in bench.capture([call]).kernels()))


def _with_size(case: Case, size: int) -> Case:
    """Return the case with this many tokens, and the same padding."""
    m, n = (size, case.n) if case.invariant == "m" else (case.m, size)
    old = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
    new = tight_dimensions(m, n, case.k, case.transpose, case.layout)
    leading = zip((case.lda, case.ldb, case.ldc), old, new, strict=True)
    # A 4-bit matrix needs an even leading dimension.
    packings = (x.format.packing for x in matrices_of(case))
    lda, ldb, ldc = (
        (ld := given - was + now) + ld % packing
        for (given, was, now), packing in zip(leading, packings, strict=False)
    )
    return case._replace(m=m, n=n, lda=lda, ldb=ldb, ldc=ldc)


def _part_of_contents(bench: Bench, case: Case, part: Case, first: int) -> Contents:
    """Return contents that give `part` the values of the case's tokens from `first` on."""
    contents = accuracy_contents(bench.settings.seed, case)
    patterns = contents.a, contents.b, contents.c, *contents.extras
    a, b, c, *extras = (
        replace(
            pattern,
            part_of=(
                first // whole.block[0] if x.rows < whole.rows else 0,
                first // whole.block[1] if x.cols < whole.cols else 0,
                whole.cols,
            ),
        )
        for pattern, whole, x in zip(patterns, matrices_of(case), matrices_of(part), strict=True)
    )
    return replace(contents, a=a, b=b, c=c, extras=tuple(extras))


def _lines(c: Matrix, axis: str, first: int, count: int) -> Matrix:
    """Return some rows (for m) or columns (for n) of C as a matrix of their own."""
    if axis == "m":
        return replace(c, rows=count, offset=c.offset + c.position_of(0, first, 0) - c.lead)
    return replace(c, cols=count, offset=c.offset + c.position_of(0, 0, first) - c.lead)
