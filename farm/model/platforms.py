"""The platforms: CPUs, NVIDIA GPUs through CUDA, and AMD GPUs through HIP.

A `Platform` has what planning and the oracle must know about one. It needs no hardware, so a
submitter can plan for any of them. `farm.devices.drivers` leads from a platform to its devices.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

__all__ = [
    "CPU",
    "CUDA",
    "DEFAULT_BACKENDS",
    "GPU_PLATFORMS",
    "HIP",
    "PLATFORMS",
    "VISIBILITY_VARIABLES",
    "Arithmetic",
    "Costs",
    "DeviceKind",
    "Platform",
    "caveats",
    "platform_named",
    "platform_of_sku",
    "vendor_of",
]

DeviceKind = Literal["cpu", "gpu"]


@dataclass(frozen=True)
class Costs:
    """Nominal rates, from which `farm.model.time_estimates` estimates how long a case takes."""

    flops: float
    matrix_unit_flops: float
    """The FLOP/s for types of at most 16 bits."""
    tf32_flops: float
    bytes_per_second: float
    case: tuple[float, float, float]
    """The seconds needed to verify and time a case: fixed, per FLOP and per byte."""
    quick_check: tuple[float, float]
    """The seconds of a quick check: per element of the operands' buffers, and per FLOP."""
    reference_per_flop: float
    """The seconds per FLOP of a quick check that needs the full reference."""


@dataclass(frozen=True)
class Arithmetic:
    """How a platform's matrix units depart from IEEE arithmetic. docs/oracle.md has the sources."""

    fp8_sum_error: float
    """The relative error of a sum of 8-bit floats that is promoted to f32 from time to time."""
    fast_accum_step: float
    """The relative amount by which each step truncates such a sum if it is never promoted."""
    flushes_f16: bool = False
    """Whether subnormal f16 operands and results may be replaced by zero."""


@dataclass(frozen=True, eq=False)
class Platform:
    """One kind of device, with the software that it is reached through."""

    name: str
    """The value of `farm plan --device`. Manifests store it."""
    kind: DeviceKind
    title: str
    """One of its devices, with the article, as in `an AMD GPU`."""
    runtime: str
    """The name of its programming interface, such as CUDA."""
    backend: str
    """The backend of a suite that names none."""
    lt_backend: str
    """The backend for epilogues and 8-bit floats."""
    costs: Costs
    arithmetic: Arithmetic
    kind_backends: Mapping[str, str] = field(default_factory=dict)
    """The kinds of case that have a default backend of their own."""
    extra: str = ""
    """The command that installs its packages, for messages."""
    caveat: str | None = None
    """A warning that goes with all results from such a device."""

    @property
    def backends(self) -> tuple[str, ...]:
        """The vendor's libraries, which run on no other platform."""
        return tuple(dict.fromkeys((self.backend, self.lt_backend, *self.kind_backends.values())))

    def default_backend(self, kind: str) -> str:
        """Return the backend of a suite that has this kind of case, and names no backend."""
        return self.kind_backends.get(kind, self.backend)

    def excludes(self, backend: str) -> bool:
        """Return whether this is a GPU, and the backend is the library of another GPU vendor."""
        return self.kind == "gpu" and vendor_of(backend) not in (None, self)

    def __reduce__(self) -> tuple[object, ...]:
        return platform_named, (self.name,)


# All GPUs share the rates of a current data center GPU. The rates decide how many calls a timed
# graph has and which cases a hunt draws, and SKUs can be compared only if these are the same. The
# scheduler corrects its estimates with the times that it measures on each SKU.
_GPU_COSTS = Costs(5e13, 6e14, 3e14, 3e12, (0.025, 2e-13, 2e-10), (1e-11, 2e-14), 1e-13)

# With 8-bit operands, Hopper's matrix units keep 13 bits of a sum, and libraries periodically add
# that sum to an f32 accumulator. Without that, the sum is truncated to 14 significant bits.
_HOPPER = Arithmetic(fp8_sum_error=2.0**-12, fast_accum_step=2.0**-14)

CPU = Platform(
    *("cpu", "cpu", "a CPU", "", "blas", "blas"),
    # The rate for tf32 is the GPUs'. Another one would change the graphs of released runs.
    Costs(3e10, 3e10, 3e14, 1e10, (0.08, 8e-10, 5e-8), (1e-7, 3e-10), 1e-9),
    # A kernel that models a GPU's arithmetic must pass on a CPU too.
    _HOPPER,
)
CUDA = Platform(
    *("nvidia", "gpu", "an NVIDIA GPU", "CUDA", "cublas", "cublaslt", _GPU_COSTS, _HOPPER),
    kind_backends={"sparse": "cusparselt"},
    extra='pip install ".[cuda13]" (driver 580 or newer, and Turing or newer) or ".[cuda12]"',
)
HIP = Platform(
    *("amd", "gpu", "an AMD GPU", "HIP", "rocblas", "hipblaslt", _GPU_COSTS),
    # AMD's matrix cores add 8-bit floats in f32. Those of the MI200 flush subnormal numbers.
    Arithmetic(fp8_sum_error=0.0, fast_accum_step=0.0, flushes_f16=True),
    extra='ROCm 7 and pip install ".[rocm7]"',
    caveat=(
        "Support for AMD GPUs is experimental: it has run only against test doubles. Confirm a "
        "failure with `farm replay --repro` before you report it."
    ),
)

GPU_PLATFORMS = (CUDA, HIP)
PLATFORMS = (CPU, *GPU_PLATFORMS)
DEFAULT_BACKENDS = tuple(each.backend for each in PLATFORMS)

# Ray and Slurm give each worker its GPU through these.
VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")

_NAMED = {each.name: each for each in PLATFORMS} | {"gpu": CUDA}
_VENDORS = {backend: each for each in GPU_PLATFORMS for backend in each.backends}


def platform_named(name: str) -> Platform:
    """Return the platform with this name. "gpu" stands for an NVIDIA GPU."""
    return _NAMED[name]


def platform_of_sku(sku: str) -> Platform:
    """Return the platform of a device, given its name. The drivers ensure these prefixes."""
    return CPU if sku.startswith("CPU ") else HIP if sku.startswith("AMD ") else CUDA


def vendor_of(backend: str) -> Platform | None:
    """Return the only GPU platform that has this backend, or None if it is no vendor's library."""
    return _VENDORS.get(backend)


def caveats(skus: Iterable[str]) -> list[str]:
    """Return the warnings that go with results from these SKUs."""
    platforms = dict.fromkeys(map(platform_of_sku, skus))
    return [each.caveat for each in platforms if each.caveat]
