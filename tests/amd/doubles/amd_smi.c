/* A test double of libamd_smi, for AMD's real Python package. The build passes the offsets of the
 * structs' fields as macros, which it reads from that package.
 * Variables that start with FAKE_ choose the GPUs and their state. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { NOT_SUPPORTED = 2 };

#define FIELD(type, offset) (*(type *)(out + (offset)))

static long number(const char *name, long otherwise) {
    return getenv(name) ? strtol(getenv(name), NULL, 0) : otherwise;
}

static const char *text(const char *name, const char *otherwise) { return getenv(name) ?: otherwise; }

int amdsmi_init(uint64_t flags) { return number("FAKE_SMI_STATUS", 0); }

int amdsmi_shut_down(void) { return 0; }

/* Each socket has one GPU. The handles of both count from 1. */
int amdsmi_get_socket_handles(uint32_t *count, intptr_t *sockets) {
    *count = number("FAKE_GPUS", 1);
    for (uint32_t i = 0; sockets && i < *count; i++) sockets[i] = i + 1;
    return 0;
}

int amdsmi_get_processor_handles(intptr_t socket, uint32_t *count, intptr_t *gpus) {
    if (gpus) *gpus = socket;
    return *count = 1, 0;
}

int amdsmi_get_gpu_id(intptr_t gpu, uint16_t *id) { return *id = 0x74a1, 0; }

/* With FAKE_PARTITION, the GPUs are partitions of one. Only the first reports the mode, and all share a UUID. */
static intptr_t card_of(intptr_t gpu) { return getenv("FAKE_PARTITION") ? 1 : gpu; }

int amdsmi_get_gpu_device_bdf(intptr_t gpu, uint64_t *bdf) {
    return *bdf = (0xc0 + card_of(gpu)) << 8 | (gpu - card_of(gpu)), 0;
}

int amdsmi_get_gpu_device_uuid(intptr_t gpu, unsigned *size, char *out) {
    if (getenv("FAKE_SERIAL")) return snprintf(out, *size, "%s", getenv("FAKE_SERIAL")), 0;
    return snprintf(out, *size, "%s-%td", text("FARM_HOST", "amd"), card_of(gpu)), 0;
}

int amdsmi_get_gpu_asic_info(intptr_t gpu, char *out) {
    strcpy(out + ASIC_INFO_market_name, text("FAKE_NAME", "AMD Instinct MI300X"));
    strcpy(out + ASIC_INFO_asic_serial, text("FAKE_SERIAL", "A1"));
    FIELD(uint64_t, ASIC_INFO_target_graphics_version) = strtol(text("FAKE_ARCH", "gfx942") + 3, NULL, 16);
    return 0;
}

int amdsmi_get_gpu_compute_partition(intptr_t gpu, char *out, uint32_t size) {
    if (gpu != card_of(gpu)) return 2; /* AMDSMI_STATUS_NOT_SUPPORTED */
    return snprintf(out, size, "%s", text("FAKE_PARTITION", "SPX")), 0;
}

int amdsmi_get_gpu_driver_info(intptr_t gpu, char *out) {
    return strcpy(out + DRIVER_INFO_driver_version, text("FAKE_AMDGPU", "6.14.14")), 0;
}

/* The GPU uses 500 W. Its counter has a resolution of 2 uJ, and advances every 10 ms. */
int amdsmi_get_energy_count(intptr_t gpu, uint64_t *count, float *resolution, uint64_t *stamp) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *count = (now.tv_sec * 100 + now.tv_nsec / 10000000) * 2500000, *resolution = 2, 0;
}

int amdsmi_get_power_cap_info(intptr_t gpu, uint32_t sensor, char *out) {
    return FIELD(uint64_t, POWER_CAP_INFO_power_cap) = 750000000, 0;
}

int amdsmi_get_gpu_ecc_enabled(intptr_t gpu, uint64_t *blocks) { return *blocks = 1, 0; }

int amdsmi_get_gpu_total_ecc_count(intptr_t gpu, char *out) {
    FIELD(uint64_t, ERROR_COUNT_correctable_count) = 7;
    return FIELD(uint64_t, ERROR_COUNT_uncorrectable_count) = number("FAKE_UNCORRECTED", 0), 0;
}

/* There is one cache, of 64 KiB. Its size follows its properties. */
int amdsmi_get_gpu_cache_info(intptr_t gpu, char *out) {
    FIELD(uint32_t, GPU_CACHE_INFO_num_cache_types) = 1;
    return FIELD(uint32_t, GPU_CACHE_INFO_cache + 4) = 64, 0;
}

int amdsmi_get_clock_info(intptr_t gpu, int type, char *out) {
    return FIELD(uint32_t, CLK_INFO_clk) = 2100, type ? NOT_SUPPORTED : 0;
}

/* Like the MI300, it has a sensor at its hot spot, and none at its edge. */
int amdsmi_get_temp_metric(intptr_t gpu, int sensor, int metric, int64_t *degrees) {
    return *degrees = 45, sensor == 1 ? 0 : NOT_SUPPORTED;
}

/* A field with all its bits set is one that the GPU does not have. */
int amdsmi_get_gpu_metrics_info(intptr_t gpu, char *out) {
    static uint64_t power_limited = 1000;
    memset(out, 0xff, GPU_METRICS_size);
    FIELD(uint64_t, GPU_METRICS_socket_thm_residency_acc) = 5;
    return FIELD(uint64_t, GPU_METRICS_ppt_residency_acc) = power_limited += number("FAKE_THROTTLE", 0), 0;
}

/* The first process has no memory on this GPU. That memory is the third number of its usage. */
int amdsmi_get_gpu_process_list(intptr_t gpu, uint32_t *count, char *out) {
    *count = 1 + number("FAKE_PROCESSES", 0);
    for (uint32_t i = 1; i < *count; i++) FIELD(uint64_t, i * PROC_INFO_size + PROC_INFO_memory_usage + 16) = 4096;
    return 0;
}
