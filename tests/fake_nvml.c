/* A minimal fake NVML. It reports one GPU that has ECC errors, Xid errors and three processes.
 * If it is built with a nonzero INIT_STATUS, it acts as a broken driver instead.
 * Variables that start with FAKE_ choose the driver, the kind of GPU and its MIG slices. */

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif

enum { NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10 };
enum { PROCESSES = 3, MAX_SLICES = 7 };

struct event {
    void *device;
    unsigned long long type, data;
};

static int gpu, slices[MAX_SLICES];

static long setting(const char *name, long otherwise) {
    return getenv(name) ? strtol(getenv(name), NULL, 0) : otherwise;
}

/* Bit i is set if slice i exists. */
static long slice_mask(void) { return setting("FAKE_SLICES", 0); }

int nvmlInitWithFlags(unsigned flags) { return INIT_STATUS; }

int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }

const char *nvmlErrorString(int status) { return "made-up error"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    return snprintf(text, size, "%ld.65.06", setting("FAKE_DRIVER", 580)), 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    int index;
    return *device = sscanf(uuid, "MIG-%d", &index) == 1 ? &slices[index] : &gpu, 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = &gpu, 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) { return *device = &gpu, 0; }

int nvmlDeviceGetName(int *device, char *text, unsigned size) {
    return snprintf(text, size, "Made-up GPU%s", device == &gpu ? "" : " MIG 1g.5gb"), 0;
}

int nvmlDeviceGetUUID(int *device, char *text, unsigned size) {
    if (device == &gpu) return snprintf(text, size, "GPU-0"), 0;
    return snprintf(text, size, "MIG-%td", device - slices), 0;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    long capability = setting("FAKE_CAPABILITY", 90);
    return *major = capability / 10, *minor = capability % 10, 0;
}

int nvmlDeviceGetMigMode(void *device, unsigned *current, unsigned *pending) {
    return *current = *pending = 1, getenv("FAKE_SLICES") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(void *device, unsigned *count) { return *count = MAX_SLICES, 0; }

int nvmlDeviceGetMigDeviceHandleByIndex(void *device, unsigned index, void **slice) {
    return *slice = &slices[index], slice_mask() >> index & 1 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *slice, void **device) {
    return *device = &gpu, 0;
}

/* The whole GPU does not report its memory, as in a MIG container or on a GB10. */
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *total) {
    if (device == &gpu) return slice_mask() ? NO_PERMISSION : NOT_SUPPORTED;
    return *total = 5000, 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *device, unsigned long long *reasons) {
    return *reasons = setting("FAKE_THROTTLE", 1), 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes) {
    *count = setting("FAKE_PROCESSES", PROCESSES);
    return processes ? 0 : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetTotalEccErrors(void *device, int uncorrected, int aggregate, unsigned long long *n) {
    if (device != &gpu) return NOT_SUPPORTED;
    return *n = aggregate ? 999 : uncorrected ? 2 : 41, 0;
}

int nvmlEventSetCreate(void **set) { return *set = &gpu, 0; }

int nvmlDeviceRegisterEvents(void *device, unsigned long long types, void *set) { return 0; }

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned milliseconds) {
    static const int xids[] = {63, 48, 63};
    static size_t next;
    if (next == sizeof xids / sizeof *xids) return TIMEOUT;
    return event->data = xids[next++], 0;
}
