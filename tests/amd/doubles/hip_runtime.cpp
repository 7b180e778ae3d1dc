// A test double of libamdhip64 and libhiprtc. Device memory is host memory, and kernels run on the
// CPU, with one fiber per thread. Events read a simulated clock, which each launch advances.
//
// FAKE_ARCH chooses the GPU (gfx942 by default), and with it the width of a wavefront.

#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <vector>

struct ihipModuleSymbol_t {
    std::string name;
    std::function<void()> (*bind)(void**);
};
struct hipGraphNode {
    hipGraphNodeType type;
    ihipModuleSymbol_t kernel;
    dim3 grid, block;
    double microseconds;
    std::function<void()> work;
};
struct ihipGraph : std::vector<hipGraphNode> {};
struct hipGraphExec : std::vector<hipGraphNode> {};
struct ihipEvent_t {
    double microseconds;
};

ThreadPosition position_in_grid;

const char* gpu_architecture() { return getenv("FAKE_ARCH") ?: "gfx942"; }

// ---- Threads ----

namespace {

constexpr int MOST_THREADS = 256, STACK_BYTES = 128 << 10;

struct Barrier {
    int arrived, members;
    unsigned round;
};
struct Fiber {
    void* state[5];
    bool is_done;
    const Barrier* waits_at;
    unsigned waits_for;
};

Fiber fibers[MOST_THREADS], scheduler;
Barrier block_barrier, wavefront_barriers[MOST_THREADS / 32];
const std::function<void()>* kernel_thread;

[[gnu::noinline]] void jump_to(Fiber& fiber) { __builtin_longjmp(fiber.state, 1); }

// This is a hundred times as fast as swapcontext, which makes system calls.
[[gnu::noinline]] void switch_to(Fiber& next, Fiber& current) {
    if (!__builtin_setjmp(current.state)) jump_to(next);
}

void open_if_full(Barrier& barrier) {
    if (barrier.arrived == barrier.members) barrier.arrived = 0, barrier.round++;
}

void wait_at(Barrier& barrier) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.waits_at = &barrier, fiber.waits_for = barrier.round + 1, barrier.arrived++;
    open_if_full(barrier);
    switch_to(scheduler, fiber);
}

void fiber_main(int thread) {
    while (true) {
        switch_to(scheduler, fibers[thread]);
        (*kernel_thread)();
        fibers[thread].is_done = true;
        for (Barrier* barrier : {&block_barrier, &wavefront_barriers[thread / warpSize]})
            barrier->members--, open_if_full(*barrier);
    }
}

[[gnu::noinline]] bool start_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, (void (*)())fiber_main, 1, thread);
    return __builtin_setjmp(scheduler.state) || setcontext(&context);
}

void run_block(int threads) {
    for (static int started; started < threads; started++) start_fiber(started);
    block_barrier = {0, threads};
    for (int first = 0; first < threads; first += warpSize)
        wavefront_barriers[first / warpSize] = {0, min(warpSize, threads - first)};
    for (int i = 0; i < threads; i++) fibers[i].is_done = false, fibers[i].waits_at = nullptr;
    while (block_barrier.members) {
        bool is_stuck = true;
        for (int i = 0; i < threads; i++) {
            Fiber& fiber = fibers[i];
            if (fiber.is_done || (fiber.waits_at && fiber.waits_at->round != fiber.waits_for)) continue;
            is_stuck = false, threadIdx.x = i;
            switch_to(fiber, scheduler);
        }
        if (is_stuck) fputs("the threads of a block wait at different barriers\n", stderr), abort();
    }
}

}  // namespace

void wait_for_block() { wait_at(block_barrier); }

const uint64_t* share_with_wavefront(uint64_t value) {
    // A lane can be one exchange ahead of the others, so two sets of values take turns.
    static uint64_t values[2][MOST_THREADS];
    int wavefront = threadIdx.x / warpSize;
    uint64_t* current = values[wavefront_barriers[wavefront].round % 2];
    current[threadIdx.x] = value;
    wait_at(wavefront_barriers[wavefront]);
    return current + wavefront * warpSize;
}

// ---- Streams and graphs ----

namespace {

constexpr size_t MEMORY_BYTES = 2ul << 30;

std::map<const char*, size_t, std::greater<>> allocations;
ihipGraph* captured;
bool is_capture_valid;
double clock_microseconds;

void run(const hipGraphNode& node) {
    static std::minstd_rand random(getpid());
    node.work();
    clock_microseconds += node.microseconds * std::uniform_real_distribution(0.999, 1.001)(random);
}

hipError_t enqueue(hipStream_t stream, hipGraphNode node) {
    if (captured && stream) captured->push_back(node);
    else run(node);
    return hipSuccess;
}

hipError_t wait_for_device() {
    if (captured) return is_capture_valid = false, hipErrorStreamCaptureUnsupported;
    return getenv("FAKE_DEVICE_FAULT") ? hipErrorIllegalAddress : hipSuccess;
}

}  // namespace

bool is_device_memory(const void* address) {
    auto found = allocations.lower_bound((const char*)address);
    return found != allocations.end() && address < found->first + found->second;
}

void launch_work(const char* name, double microseconds, hipStream_t stream, std::function<void()> work) {
    enqueue(stream, {hipGraphNodeTypeKernel, {name}, {2, 3, 1}, 256, microseconds, work});
}

void launch_grid(const char* name, dim3 grid, dim3 block, hipStream_t stream, std::function<void()> thread) {
    // These kernels change no memory, and would only cost time.
    bool is_idle = false;
    for (auto each : {"churn", "sweep", "stall", "flush_cache"}) is_idle |= strstr(name, each) != nullptr;
    enqueue(stream, {hipGraphNodeTypeKernel, {name}, grid, block, 20, [=] {
        warpSize = strncmp(gpu_architecture(), "gfx9", 4) ? 32 : 64;
        gridDim = grid, blockDim = block, kernel_thread = &thread;
        for (blockIdx.y = 0; blockIdx.y < grid.y && !is_idle; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(block.x);
    }});
}

extern "C" {

// CuPy registers its precompiled kernels, which gemm-farm never launches.
void** __hipRegisterFatBinary(const void*) { return nullptr; }
void __hipUnregisterFatBinary(void**) {}
void __hipRegisterFunction() {}
void __hipRegisterVar() {}

hipError_t hipRuntimeGetVersion(int* version) { return *version = 70051831, hipSuccess; }
hipError_t hipDriverGetVersion(int* version) { return hipRuntimeGetVersion(version); }
hipError_t hipGetDeviceCount(int* count) { return *count = 1, hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
hipError_t hipSetDevice(int) { return hipSuccess; }
hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return "an error of the test double"; }

const char* hipGetErrorName(hipError_t error) {
    return error == hipErrorIllegalAddress ? "hipErrorIllegalAddress" : "hipErrorUnknown";
}

// HIP_VISIBLE_DEVICES chooses among the GPUs of AMD SMI's double.
hipError_t hipDeviceGetPCIBusId(char* text, int size, int) {
    snprintf(text, size, "0000:%02x:00.0", 0xc1 + atoi(getenv("HIP_VISIBLE_DEVICES") ?: "0"));
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
    *properties = {"A test double"};
    properties->totalGlobalMem = MEMORY_BYTES, properties->l2CacheSize = 4 << 10;
    properties->multiProcessorCount = 1;
    sprintf(properties->gcnArchName, "%s:sramecc+:xnack-", gpu_architecture());
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
    if (attribute == hipDeviceAttributeWallClockRate) return *value = 100'000, hipSuccess;
    if (attribute == hipDeviceAttributeComputeCapabilityMajor) return *value = 9, hipSuccess;
    if (attribute == hipDeviceAttributeComputeCapabilityMinor) return *value = 4, hipSuccess;
    return hipErrorInvalidValue;
}

hipError_t hipMalloc(void** memory, size_t bytes) {
    if (bytes > MEMORY_BYTES || posix_memalign(memory, 4096, bytes)) return hipErrorOutOfMemory;
    return allocations[(char*)*memory] = bytes, hipSuccess;
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return *free = *total = MEMORY_BYTES, hipSuccess; }
hipError_t hipFree(void* memory) { return allocations.erase((char*)memory), free(memory), hipSuccess; }
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned) { return *memory = malloc(bytes), hipSuccess; }
hipError_t hipHostFree(void* memory) { return free(memory), hipSuccess; }

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind, hipStream_t stream) {
    return enqueue(stream, {hipGraphNodeTypeMemcpy, {}, {}, {}, 2, [=] { memcpy(to, from, bytes); }});
}

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind) {
    return memcpy(to, from, bytes), wait_for_device();
}

// CuPy asks only whether host memory is pinned. The first field is the type, and 0 means that it is not.
hipError_t hipPointerGetAttributes(int* attributes, const void* address) {
    return *attributes = is_device_memory(address) ? 2 : 0, hipSuccess;
}

hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) {
    return enqueue(stream, {hipGraphNodeTypeMemset, {}, {}, {}, 2, [=] { memset(to, value, bytes); }});
}

hipError_t hipStreamCreate(hipStream_t* stream) { return *stream = (hipStream_t) new char, hipSuccess; }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return hipStreamCreate(stream); }
hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned, int) { return hipStreamCreate(stream); }
hipError_t hipStreamDestroy(hipStream_t) { return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return wait_for_device(); }
hipError_t hipDeviceSynchronize() { return wait_for_device(); }

hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
    return *status = hipStreamCaptureStatus(captured != nullptr), hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) { return *event = new ihipEvent_t, hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return hipEventCreate(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) { return *event = {clock_microseconds}, hipSuccess; }

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
    return *milliseconds = (end->microseconds - start->microseconds) / 1000, hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode) {
    return captured = new ihipGraph, is_capture_valid = true, hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t* graph) {
    *graph = std::exchange(captured, nullptr);
    return is_capture_valid ? hipSuccess : hipErrorStreamCaptureInvalidated;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned long long) {
    return *executable = new hipGraphExec{*graph}, hipSuccess;
}

hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, hipGraphNode_t*, char*, size_t) {
    return hipGraphInstantiateWithFlags(executable, graph, 0);
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t) {
    for (auto& node : *executable) run(node);
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return delete graph, hipSuccess; }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return delete executable, hipSuccess; }

hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t* nodes, size_t* count) {
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = &graph->at(i);
    return *count = graph->size(), hipSuccess;
}

hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType* type) { return *type = node->type, hipSuccess; }

hipError_t hipGraphKernelNodeGetParams(hipGraphNode_t node, hipKernelNodeParams* found) {
    return *found = {node->block, nullptr, &node->kernel, node->grid}, hipSuccess;
}

const char* hipKernelNameRefByPtr(const void*, hipStream_t) { return nullptr; }
const char* hipKernelNameRef(hipFunction_t function) { return function->name.c_str(); }

// ---- Modules. A code object is the path of a shared library. ----

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    *module = (hipModule_t)dlopen((const char*)image, RTLD_NOW);
    return *module ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    void* bind = dlsym(module, (std::string("bind_") + name).c_str());
    *function = new ihipModuleSymbol_t{name, (std::function<void()>(*)(void**))bind};
    return bind ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned,
                                 hipStream_t stream, void** arguments, void**) {
    dim3 grid(grid_x, grid_y, grid_z), block(block_x, block_y, block_z);
    return launch_grid(function->name.c_str(), grid, block, stream, function->bind(arguments)), hipSuccess;
}

// ---- hipRTC ----

struct Program {
    std::string source, library;
};

int hiprtcVersion(int* major, int* minor) { return *major = 9, *minor = 0, 0; }
const char* hiprtcGetErrorString(int) { return "the compilation failed"; }
int hiprtcDestroyProgram(Program** program) { return delete *program, 0; }
int hiprtcGetProgramLogSize(Program*, size_t* size) { return *size = 1, 0; }
int hiprtcGetProgramLog(Program*, char* log) { return *log = 0, 0; }
int hiprtcGetCodeSize(Program* program, size_t* size) { return *size = program->library.size() + 2, 0; }
int hiprtcGetCode(Program* program, char* code) { return strcpy(code, program->library.c_str()), 0; }

int hiprtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    return *program = new Program{source}, 0;
}

int hiprtcCompileProgram(Program* program, int, const char**) {
    size_t hash = std::hash<std::string>()(program->source);
    program->library = getenv("ROCM_PATH") + ("/module-" + std::to_string(hash) + ".so");
    if (!access(program->library.c_str(), R_OK)) return 0;
    std::string own = program->library + std::to_string(gettid());
    std::ofstream(own + ".hip") << "#include <hip/hip_runtime.h>\n" << program->source;
    int status = system(("hipcc -shared -fPIC -o '" + own + "' '" + own + ".hip'").c_str());
    return status || rename(own.c_str(), program->library.c_str()) ? 6 : 0;
}

}  // extern "C"
