/* A minimal fake NVML. It reports one GPU that has ECC errors, Xid errors and three processes.
 * If it is built with a nonzero INIT_STATUS, it acts as a broken driver instead. */

#include <stddef.h>

#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif

enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10, PROCESSES = 3 };

struct event {
    void *device;
    unsigned long long type, data;
};

static int gpu;

int nvmlInitWithFlags(unsigned flags) { return INIT_STATUS; }

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }

const char *nvmlErrorString(int status) { return "made-up error"; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) { return *device = &gpu, 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes) {
    *count = PROCESSES;
    return processes ? 0 : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetTotalEccErrors(void *device, int uncorrected, int aggregate, unsigned long long *n) {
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
