"""Reads a GPU's properties and telemetry through NVML. It never changes a setting."""

from collections.abc import Callable
from typing import Any

import pynvml

from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Telemetry

__all__ = ["GpuMonitor"]

# The idle reason is omitted, because NVML reports it between any two kernels.
_THROTTLE_REASONS = {
    pynvml.nvmlClocksEventReasonApplicationsClocksSetting: "application_clocks",
    pynvml.nvmlClocksEventReasonSwPowerCap: "power_cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware_slowdown",
    pynvml.nvmlClocksEventReasonSyncBoost: "sync_boost",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "thermal",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "hardware_thermal",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power_brake",
    pynvml.nvmlClocksEventReasonDisplayClockSetting: "display_clock",
}


class GpuMonitor:
    """Reads one GPU's part of the fingerprint, and its telemetry."""

    def __init__(self, pci_bus_id: str) -> None:
        """Find the GPU by its PCI bus id, because CUDA and NVML number GPUs differently."""
        pynvml.nvmlInit()
        self._gpu = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)

    def describe(
        self, libcuda_path: str, cuda_runtime_version: str, cupy_version: str
    ) -> DeviceInfo:
        """Return the GPU's properties, together with the given facts about CUDA and CuPy."""
        milliwatts = self._optional(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        ecc = self._optional(pynvml.nvmlDeviceGetEccMode)
        mig = self._optional(pynvml.nvmlDeviceGetMigMode)
        return DeviceInfo(
            device_kind="gpu",
            device_name=pynvml.nvmlDeviceGetName(self._gpu),
            device_uuid=pynvml.nvmlDeviceGetUUID(self._gpu),
            device_memory=pynvml.nvmlDeviceGetMemoryInfo(self._gpu).total,
            driver_version=pynvml.nvmlSystemGetDriverVersion(),
            libcuda_path=libcuda_path,
            cuda_runtime_version=cuda_runtime_version,
            cupy_version=cupy_version,
            vbios_version=self._optional(pynvml.nvmlDeviceGetVbiosVersion),
            power_limit_w=None if milliwatts is None else milliwatts / 1000,
            ecc_enabled=None if ecc is None else bool(ecc[0]),
            mig_enabled=None if mig is None else bool(mig[0]),
        )

    def telemetry(self) -> Telemetry:
        """Return the current SM clock, temperature and throttle reasons."""
        reasons = self._optional(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        return Telemetry(
            self._optional(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            self._optional(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            tuple(name for bit, name in _THROTTLE_REASONS.items() if reasons & bit),
        )

    def _optional(self, query: Callable[..., Any], *arguments: int) -> Any:
        """Return a reading, or None if the GPU, the driver or the container does not provide it."""
        try:
            return query(self._gpu, *arguments)
        except (
            pynvml.NVMLError_NotSupported,
            pynvml.NVMLError_NoPermission,
            pynvml.NVMLError_FunctionNotFound,
        ):
            return None
