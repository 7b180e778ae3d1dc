"""Reads an AMD GPU's identity, telemetry and health through AMD SMI. It never changes a setting."""

import io
import platform
from contextlib import redirect_stdout
from functools import cache
from typing import Any

from farm.devices.health import HealthMonitor
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.fleet import DeviceId, Health
from farm.model.run.host import host_name
from farm.model.run.result import Telemetry
from farm.model.text import on_one_line

__all__ = ["SmiError", "SmiGpu", "SmiHealthMonitor", "list_gpus"]

# AMD SMI gives this in place of a value that the GPU does not report.
_ABSENT = "N/A"
_NO_SERIALS = (0, 2**32 - 1, 2**64 - 1)

# Each of these counters grows while its limit reduces the clock. The MI300 has them, and earlier
# GPUs have only one flag.
_THROTTLE_COUNTERS = {
    "ppt_residency_acc": "power_cap",
    "socket_thm_residency_acc": "thermal",
    "vr_thm_residency_acc": "regulator_thermal",
    "hbm_thm_residency_acc": "memory_thermal",
    "prochot_residency_acc": "hardware_thermal",
}


class SmiError(Exception):
    """AMD SMI cannot be loaded, or cannot list the GPUs."""


@cache
def _api() -> Any:
    """Import and start AMD SMI."""
    try:
        # If its library is missing, the package prints advice and then raises KeyError.
        with redirect_stdout(io.StringIO()):
            import amdsmi
    except ImportError:
        raise SmiError("the amdsmi package is not installed") from None
    except KeyError:
        raise SmiError("libamd_smi.so was not found; set ROCM_PATH to ROCm's folder") from None
    except AttributeError as error:
        raise SmiError(f"the amdsmi package is not of ROCm's version ({error})") from None
    try:
        amdsmi.amdsmi_init()
    except amdsmi.AmdSmiException as error:
        raise SmiError(on_one_line(str(error))) from None
    return amdsmi


def list_gpus() -> list["SmiGpu"]:
    """Return all GPUs. Each partition of a GPU counts as one. Raises SmiError."""
    api = _api()
    try:
        handles = {api.amdsmi_get_gpu_device_bdf(x): x for x in api.amdsmi_get_processor_handles()}
        # The partitions of a GPU are the functions of one PCI device.
        return [
            SmiGpu(handle, handles.get(f"{bus_id.rpartition('.')[0]}.0", handle))
            for bus_id, handle in handles.items()
        ]
    except api.AmdSmiException as error:
        raise SmiError(on_one_line(str(error))) from None


class SmiGpu:
    """One GPU. A reading is None if the GPU, the driver or the container does not provide it."""

    def __init__(self, handle: Any, first_partition: Any) -> None:
        """Only a GPU's first partition is sure to report the mode and the serial number."""
        api, self._handle = _api(), first_partition
        self._counters: dict[str, int] = {}
        self.bus_id: str = api.amdsmi_get_gpu_device_bdf(handle)
        asic = api.amdsmi_get_gpu_asic_info(first_partition)
        self.architecture: str = asic["target_graphics_version"]
        # A partition has a part of the GPU's compute units, so its mode is part of the SKU.
        mode = self._read("gpu_compute_partition")
        name = f"AMD {asic['market_name'].removeprefix('AMD ')}"
        self._is_partition = mode not in (None, "", "SPX")
        name += f" {mode}" if self._is_partition else ""
        # AMD SMI derives the UUID from the serial number, which many Radeon GPUs lack.
        serial = asic["asic_serial"]
        has_serial = serial != _ABSENT and int(serial, 16) not in _NO_SERIALS
        uuid = self._read("gpu_device_uuid") if has_serial else None
        if uuid and (partition := self.bus_id.rpartition(".")[2]) != "0":
            uuid += f"-{partition}"
        # The driver that comes with Linux has no version of its own.
        driver = self._read("gpu_driver_info", key="driver_version") or ""
        self.id = DeviceId(
            name,
            driver if driver[:1].isdigit() else f"linux-{platform.release()}",
            f"GPU-{uuid or f'{host_name()}-{self.bus_id}'}",
        )
        self._handle = handle

    def describe(self, memory: int, runtime_version: str, cupy_version: str) -> DeviceInfo:
        """Return the GPU's properties, together with the given facts from HIP and CuPy."""
        microwatts = self._read("power_cap_info", key="power_cap")
        blocks = self._read("gpu_ecc_enabled")
        return DeviceInfo(
            device_kind="gpu",
            device_name=self.id.sku,
            device_uuid=self.id.uuid,
            device_memory=memory,
            driver_version=self.id.driver,
            cuda_runtime_version=runtime_version,
            cupy_version=cupy_version,
            vbios_version=self._read("gpu_vbios_info", key="version") or None,
            power_limit_w=microwatts / 1e6 if microwatts else None,
            ecc_enabled=None if blocks is None else bool(blocks),
        )

    def largest_cache(self) -> int:
        """Return the bytes of the largest cache, or 0. HIP does not report the Infinity Cache."""
        caches = self._read("gpu_cache_info", key="cache") or ()
        return 1024 * max((int(each["cache_size"]) for each in caches), default=0)

    def telemetry(self) -> Telemetry:
        """Return the clock, the temperature, and what has throttled the GPU since the last call."""
        api, metrics = _api(), self._read("gpu_metrics_info") or {}
        counters = {x: metrics[x] for x in _THROTTLE_COUNTERS if type(metrics.get(x)) is int}
        reasons = [
            _THROTTLE_COUNTERS[x] for x, n in counters.items() if n > self._counters.get(x, n)
        ]
        self._counters = counters
        if not counters and metrics.get("throttle_status") is True:
            reasons.append("unspecified")
        sensor = api.AmdSmiTemperatureType.HOTSPOT, api.AmdSmiTemperatureMetric.CURRENT
        return Telemetry(
            self._read("clock_info", api.AmdSmiClkType.GFX, key="clk"),
            self._read("temp_metric", *sensor),
            tuple(reasons),
        )

    def energy_mj(self) -> float | None:
        """Return the energy counter. A partition has none of its own."""
        found = None if self._is_partition else self._read("energy_count")
        # The resolution is in microjoules.
        return found["energy_accumulator"] * found["counter_resolution"] / 1e3 if found else None

    def health(self) -> Health:
        """Return the ECC error counts. AMD's driver has no Xid errors."""
        counts = self._read("gpu_total_ecc_count") or {}
        return Health(counts.get("correctable_count"), counts.get("uncorrectable_count"))

    def count_processes(self) -> int | None:
        """Count the processes with memory on the GPU. One that uses another GPU is listed too."""
        found = self._read("gpu_process_list")
        return None if found is None else sum(x["memory_usage"]["vram_mem"] > 0 for x in found)

    def _read(self, name: str, *arguments: object, key: str | None = None) -> Any:
        """Return the result of `amdsmi_get_NAME`, or its entry `key`."""
        api = _api()
        try:
            found = getattr(api, f"amdsmi_get_{name}")(self._handle, *arguments)
        except api.AmdSmiException:
            return None
        value = found[key] if key else found
        return None if value == _ABSENT else value


class SmiHealthMonitor(HealthMonitor):
    def __init__(self, uuid: str) -> None:
        try:
            self._gpu = next((each for each in list_gpus() if each.id.uuid == uuid), None)
        except SmiError:
            self._gpu = None

    def health(self) -> Health:
        return self._gpu.health() if self._gpu else Health()

    def _count_processes(self) -> int | None:
        return self._gpu.count_processes() if self._gpu else None
