"""Helpers that build cases and measure them in the test's own process."""

from dataclasses import replace
from math import prod

from farm import backends
from farm.measure.arena import MemoryArena
from farm.measure.bench import Bench
from farm.measure.dispatch import serve
from farm.model.case import Case, tight_dimensions
from farm.model.number_formats import USUAL_COMPUTE, USUAL_OUTPUT
from farm.model.protocol.messages import TimeReplicate, Verify
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.settings import Settings


def make_case(shape=(16, 32, 64), dtype="f32", backend="blas", pad=0, **axes):
    """Return a case with default types, whose leading dimensions are `pad` above the minimum."""
    tight = tight_dimensions(*shape, axes.get("transpose", "NN"), axes.get("layout", "col"))
    case = Case(
        backend,
        dtype,
        USUAL_OUTPUT[dtype],
        USUAL_COMPUTE[dtype],
        *shape,
        *(ld + pad for ld in tight),
    )
    return case._replace(**axes)


def make_contraction(modes, dtype="f32", backend="blas", **axes):
    """Return a contraction case. `modes` gives the sizes of the groups, as in "batch;m;n;k"."""
    batch, *shape = (prod(map(int, group.split(","))) for group in modes.split(";"))
    fixed = {"kind": "contraction", "layout": "row", "transpose": "NT", "batch": batch}
    return make_case(shape, dtype, backend, modes=modes, **fixed, **{"d": "add"} | axes)


def make_bench(device, backend, libraries=(), **settings):
    """Return a bench for the named backend, which may use all of the device's usable memory."""
    return Bench(
        device,
        backends.load(backend, device.stream, libraries),
        MemoryArena(device, device.usable_memory),
        Settings(**settings),
        SharedProgress(),
    )


def with_settings(bench, **settings):
    return replace(bench, settings=replace(bench.settings, **settings))


def measure(bench, case):
    """Verify the case and then time one replicate, as a worker does."""
    verified = serve(bench, Verify(case))
    if verified.failure or case.kind == "contract":
        return verified
    timed = serve(bench, TimeReplicate(case, 1, verified.verification.digest))
    return replace(timed, verification=verified.verification)
