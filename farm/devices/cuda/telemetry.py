"""Reads a GPU's properties and telemetry through NVML. It never changes a setting."""

from collections.abc import Callable
from typing import Any

import pynvml

from farm.devices.cuda.mig import is_partitioned
from farm.model.run.fingerprint import DeviceInfo
from farm.model.run.result import Telemetry

__all__ = ["GpuMonitor", "optional_reading", "throttle_reasons"]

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
    # nvmlClocksEventReasonBoardLimit and nvmlClocksEventReasonReliability, which pynvml may lack.
    0x200: "board_limit",
    0x400: "reliability",
}


class GpuMonitor:
    """Reads one GPU's part of the fingerprint, and its telemetry."""

    def __init__(self, pci_bus_id: str, uuid: str = "", memory: int = 0) -> None:
        """Find the GPU by its PCI bus id, because CUDA and NVML number GPUs differently.

        `uuid` and `memory` are what CUDA reports for the device. The slices of a GPU in MIG mode
        share its bus id and its telemetry, and only the UUID tells them apart.
        """
        pynvml.nvmlInit()
        self._gpu = self._device = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        if uuid and is_partitioned(self._gpu):
            self._device = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        # NVML does not know the size of memory that the GPU shares with the host, as on a GB10.
        known = optional_reading(pynvml.nvmlDeviceGetMemoryInfo, self._device)
        self._memory = known.total if known else memory

    def describe(
        self, libcuda_path: str, cuda_runtime_version: str, cupy_version: str
    ) -> DeviceInfo:
        """Return the GPU's properties, together with the given facts about CUDA and CuPy."""
        milliwatts = self._optional(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        ecc = self._optional(pynvml.nvmlDeviceGetEccMode)
        mig = self._optional(pynvml.nvmlDeviceGetMigMode)
        return DeviceInfo(
            device_kind="gpu",
            device_name=pynvml.nvmlDeviceGetName(self._device),
            device_uuid=pynvml.nvmlDeviceGetUUID(self._device),
            device_memory=self._memory,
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
        return Telemetry(
            self._optional(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            self._optional(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            throttle_reasons(self._gpu),
        )

    def energy_mj(self) -> float | None:
        """Return the energy used since the driver was loaded. A MIG slice has no counter."""
        query = pynvml.nvmlDeviceGetTotalEnergyConsumption
        return self._optional(query) if self._device is self._gpu else None

    def _optional(self, query: Callable[..., Any], *arguments: int) -> Any:
        return optional_reading(query, self._gpu, *arguments)


def throttle_reasons(gpu: Any) -> tuple[str, ...]:
    """Return the reasons for which a GPU's clock is reduced now."""
    reasons = optional_reading(pynvml.nvmlDeviceGetCurrentClocksEventReasons, gpu)
    if reasons is None:
        # Before driver 535, the function had this name.
        reasons = optional_reading(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu) or 0
    return tuple(name for bit, name in _THROTTLE_REASONS.items() if reasons & bit)


def optional_reading(query: Callable[..., Any], *arguments: object) -> Any:
    """Return a reading, or None if the GPU, the driver or the container does not provide it."""
    try:
        return query(*arguments)
    except (
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_NoPermission,
        pynvml.NVMLError_FunctionNotFound,
    ):
        return None
