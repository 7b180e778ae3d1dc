"""Plants faults around calls to the real cuBLAS."""

from dataclasses import replace
from functools import cache
from importlib.resources import files

from farm.model.backend import Backend, Call
from tests.support.benches import make_case

# This kernel sets one element to kept * element + added + factor * x * y + spread * n, where n
# cycles from 1 to 64 with the calls. In every `period`-th call, it then flips the element's last
# bit.
_TOUCH = """
__device__ u64 calls;

extern "C" __global__ void touch(u64 format, u64 size, char* element, const char* x, const char* y,
                                 u64 period, u64 fractions_only, double kept, double added,
                                 double factor, double spread) {
    auto at = [&](const char* address) { return decode(format, load_bits(address, format, 0)); };
    double value = at(element);
    calls++;
    if (fractions_only && value == rint(value)) return;
    value = (kept ? value : 0) + added + spread * (calls % 64 + 1);
    u64 bits = encode(format, x ? value + factor * at(x) * at(y) : value);
    if (period && calls % period == 0) bits ^= 1;
    memcpy(element, &bits, size);
}
"""


def gpu_case(shape=(255, 129, 300), dtype="f16", **axes):
    return make_case(shape, dtype, "cublas", **axes)


class Tampered(Backend):
    """Runs the case that `instead(case)` returns, if any, and then `after(case, operands)`."""

    def __init__(self, real, instead, after):
        self.real, self.axes, self.instead, self.after = real, real.axes, instead, after

    def bind(self, case, operands):
        other = self.instead(case)
        call = other and self.real.bind(other, operands)

        def launch():
            if call:
                call.launch()
            self.after(case, operands)

        return Call(launch, "tampered")


def tampered(bench, scribble=None, **change):
    """Return a bench that runs each case with the axes in `change` replaced.

    If `scribble` is given, one byte of the element at `scribble(operands)` is overwritten after the
    call.
    """
    import cupy

    def after(case, operands):
        if scribble:
            cupy.cuda.runtime.memsetAsync(scribble(operands) + 1, 0x5B, 1, bench.device.stream)

    return replace(bench, backend=Tampered(bench.backend, lambda c: c._replace(**change), after))


def faulty(bench, fault):
    """Return a bench with the GPU's equivalent of the fault with this name in faulty_cblas.c."""
    if fault in _OTHER_CALLS:
        backend = Tampered(bench.backend, _OTHER_CALLS[fault], lambda *_: None)
    else:
        backend = Tampered(bench.backend, lambda case: case, _TOUCHES[fault])
    return replace(bench, backend=backend)


@cache
def _kernel():
    import cupy

    paths = "cuda/prelude.cu", "gpu/kernels/elements.cu"
    shared = "".join(files("farm.devices").joinpath(each).read_text() for each in paths)
    return cupy.RawKernel(shared + _TOUCH, "touch", options=("-std=c++17",))


def _touch(matrix, address, x=0, y=0, period=0, fractions_only=0, **numbers):
    """Launch the kernel in `_TOUCH` on the element at `address`."""
    terms = {"kept": 1, "added": 0, "factor": 0, "spread": 0} | numbers
    kind = ("f64", "f32", "f16", "bf16").index(matrix.format.name), matrix.format.size
    arguments = *kind, address, x, y, period, fractions_only, *map(float, terms.values())
    _kernel()((1,), (1,), arguments)


def _last(x, further=0):
    """Return the address that is `further` elements past the matrix's last element."""
    return x.address_of(x.rows - 1, x.cols - 1) + further * x.format.size


def _from_first(x, further):
    """Return the address that is `further` elements past the matrix's first element."""
    return x.pointer + further * x.format.size


# Faults that run a different case instead.
_OTHER_CALLS = {
    "none": lambda case: case,
    "drops_last_term": lambda case: case._replace(k=case.k - 1),
    "ignores_alpha": lambda case: case._replace(alpha=1.0),
    # With alpha = 0, cuBLAS has a real fault: it reads A and B. Setting k = 0 avoids that fault.
    "reads_c": lambda case: case._replace(beta=case.beta or 0.5, k=case.k if case.alpha else 0),
    "reads_ab": lambda case: case._replace(alpha=case.alpha or 1e-20),
    "unwritten": lambda case: None,
    "last_column_unwritten": lambda case: case._replace(n=case.n - 1),
}

# Faults that change one element after the call.
_TOUCHES = {
    "one_wrong": lambda case, o: _touch(o.c, o.c.address_of(case.m // 2, case.n // 3), added=1),
    "one_inaccurate": lambda _, o: _touch(o.c, _last(o.c), fractions_only=1, added=0.01),
    "past_end": lambda _, o: _touch(o.c, _last(o.c, 1), kept=0, added=7),
    "one_line_too_far": lambda _, o: _touch(o.c, _last(o.c, o.c.ld), kept=0, added=7),
    "before_start": lambda _, o: _touch(o.c, _from_first(o.c, -1), kept=0, added=7),
    "padding": lambda _, o: _touch(o.c, _from_first(o.c, o.c.inner), added=1),
    "nudges_padding": lambda _, o: _touch(o.c, _from_first(o.c, o.c.inner), period=1),
    "changes_a": lambda _, o: _touch(o.a, o.a.pointer, kept=0, added=7),
    "changes_b": lambda _, o: _touch(o.b, o.b.pointer, kept=0, added=7),
    "nudges_a": lambda _, o: _touch(o.a, o.a.pointer, period=1),
    "overreads": lambda _, o: _touch(o.c, _last(o.c), _last(o.a, 1), _last(o.b)),
    "corner_drops_last_term": lambda case, o: _touch(
        o.c, _last(o.c), _last(o.a), _last(o.b), factor=-case.alpha
    ),
    "wavers": lambda _, o: _touch(o.c, _last(o.c), period=2, fractions_only=1),
    "wavers_seldom": lambda _, o: _touch(o.c, _last(o.c), period=17, fractions_only=1),
    "flips_rarely": lambda _, o: _touch(o.c, _last(o.c), period=10_007),
    "races": lambda _, o: _touch(o.c, _last(o.c), spread=1),
}
