"""The fingerprint: the hardware and software of a measurement, read by the measuring process."""

from dataclasses import dataclass
from typing import Any

from farm.model.platforms import DeviceKind
from farm.model.run.software import Software

__all__ = ["METHOD_VERSION", "DeviceInfo", "Fingerprint", "LibraryInfo"]

# Increase this with any change that can affect a measured time. Times from different versions of
# the method are not comparable.
METHOD_VERSION = 3

_NESTED = ("device", "library")


@dataclass(frozen=True)
class DeviceInfo:
    """A device and its driver. A field is None if it does not apply or cannot be read."""

    device_kind: DeviceKind
    device_name: str
    device_uuid: str
    device_memory: int
    driver_version: str
    libcuda_path: str | None = None
    cuda_runtime_version: str | None = None
    cupy_version: str | None = None
    vbios_version: str | None = None
    power_limit_w: float | None = None
    ecc_enabled: bool | None = None
    mig_enabled: bool | None = None


@dataclass(frozen=True)
class LibraryInfo:
    """The library under test, as it was loaded."""

    library_name: str
    library_version: str
    library_path: str
    library_build_id: str
    """Distinguishes two builds that report the same version."""
    library_package: str | None
    """The wheel that the library came from, such as `nvidia-cublas==13.1.0.3`."""
    core_type: str | None = None
    """The family of kernels that OpenBLAS chose for the CPU, such as `SkylakeX`."""

    @property
    def title(self) -> str:
        """The library's name, followed by its version if that is known."""
        known = self.library_version != "unknown"
        return f"{self.library_name} {self.library_version}" if known else self.library_name


@dataclass(frozen=True)
class Fingerprint:
    """Everything that identifies one backend in one environment on one device."""

    environment: str
    backend: str
    host: str
    device: DeviceInfo
    library: LibraryInfo
    farm_version: str
    method_version: int
    python_version: str | None = None
    packages: str | None = None
    """The packages that the environment loaded in preference to the installed ones."""
    variables: str | None = None
    """The names of the variables that the environment set, and a hash of their values."""
    distributions: str | None = None
    """The Python distributions that were loaded or requested, in the form of `packages`."""
    commit: str | None = None
    """The commit that the environment was built from."""
    image: str | None = None
    """The digest of the container image."""
    public_variables: str | None = None
    """The values of the variables that are not secret. They do not identify the software."""

    @property
    def software(self) -> Software:
        """The part of the fingerprint that decides whether two results used the same software."""
        return Software.of(self.columns())

    def columns(self) -> dict[str, Any]:
        """Return the fingerprint as a flat dictionary, keyed by column name."""
        own = {name: value for name, value in vars(self).items() if name not in _NESTED}
        return own | vars(self.device) | vars(self.library)
