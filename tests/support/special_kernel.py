"""An own kernel for CPUs and GPUs, with a choice of faults that only special values can show."""

import sys

FAULT = None


def gemm(a, b, c, *, batch):
    xp = sys.modules[type(c).__module__.partition(".")[0]]
    x, y = a.astype("f8"), b.astype("f8")
    if FAULT == "checks its operands":
        assert xp.isfinite(x).all() and a.__array_interface__["data"][0] % 1024 == 0
    if FAULT == "drops NaN in B":
        y = xp.where(xp.isnan(y), 0, y)
    if FAULT == "flushes subnormals":
        x = xp.where(abs(x) < xp.finfo(a.dtype).tiny, 0, x)
    terms = x[:, :, :, None] * y[:, None]
    if FAULT == "has the range of f16":
        terms = xp.where(abs(terms) > 65504, terms * xp.inf, terms)
    result = terms.sum(axis=2)
    if FAULT == "multiplies the next row by 0":
        result[:, :-1] += 0 * x[:, 1:, :1]
    if FAULT == "reads the last member in the first":
        result[0] += 0 * x[-1, :, :1]
    if FAULT == "saturates in one column":
        middle = result.shape[2] // 2
        result[:, :, middle] = xp.where(xp.isinf(result[:, :, middle]), 1e4, result[:, :, middle])
    if FAULT == "turns infinity into NaN":
        result = result + 0 * result
    c[...] = result
