"""What a measurement ran on, as read inside the process that made it."""

from dataclasses import dataclass
from typing import Any

from farm.model.run.settings import DeviceKind
from farm.model.run.software import Software

__all__ = ["METHOD_VERSION", "DeviceInfo", "Fingerprint", "LibraryInfo"]

# Raise it with any change that can move a measured time: times of two methods do not compare.
METHOD_VERSION = 3

_NESTED = ("device", "library")


@dataclass(frozen=True)
class DeviceInfo:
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
    library_name: str
    library_version: str
    library_path: str
    library_build_id: str
    """Tells apart two builds that report the same version."""
    library_package: str | None
    """The wheel that it came from, such as `nvidia-cublas==13.1.0.3`."""

    @property
    def title(self) -> str:
        known = self.library_version != "unknown"
        return f"{self.library_name} {self.library_version}" if known else self.library_name


@dataclass(frozen=True)
class Fingerprint:
    environment: str
    backend: str
    host: str
    device: DeviceInfo
    library: LibraryInfo
    farm_version: str
    method_version: int
    python_version: str | None = None
    packages: str | None = None
    """Those that the environment loaded ahead of the installed ones."""
    variables: str | None = None
    """The names of those that the environment set, and a hash of their values."""

    @property
    def software(self) -> Software:
        return Software.of(self.columns())

    def columns(self) -> dict[str, Any]:
        """Flat, under the names that rows use."""
        own = {name: value for name, value in vars(self).items() if name not in _NESTED}
        return own | vars(self.device) | vars(self.library)
