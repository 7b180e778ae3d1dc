// Lets g++ compile HIP source, whose kernels then run on the CPU in the runtime's test double.

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <utility>

#include "hip_runtime_api.h"

// ---- What only the test doubles have ----

struct ThreadPosition {
    dim3 thread, block, block_size, grid_size;
    int lanes;
};
extern ThreadPosition position_in_grid;

// Waits for all threads of the block.
void wait_for_block();
// Gives a value to the wavefront, and returns the values of all its lanes.
const uint64_t* share_with_wavefront(uint64_t value);
// Runs `work` once, or adds it to the graph that is being captured, as a kernel with this name.
void launch_work(const char* name, double microseconds, hipStream_t, std::function<void()> work);
// Runs `thread` as every thread of a grid.
void launch_grid(const char* name, dim3 grid, dim3 block, hipStream_t, std::function<void()> thread);
bool is_device_memory(const void* address);
const char* gpu_architecture();

// Copies a kernel's arguments. hipcc adds a call of this for each kernel of a module.
template <typename... T>
std::function<void()> bound(void (*kernel)(T...), void** given) {
    std::tuple<T...> arguments{*(T*)*given++...};
    return [=] { std::apply(kernel, arguments); };
}

// ---- The kernel language ----

#define __global__
#define __device__
#define __host__
#define __shared__ static
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define threadIdx position_in_grid.thread
#define blockIdx position_in_grid.block
#define blockDim position_in_grid.block_size
#define gridDim position_in_grid.grid_size
#define warpSize position_in_grid.lanes
#define __syncthreads wait_for_block

struct ulonglong2 {
    unsigned long long x, y;
};
struct uint4 {
    unsigned x, y, z, w;
};

template <typename T>
T __shfl(T value, int lane) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, share_with_wavefront(bits) + lane, sizeof value);
    return value;
}

template <typename T>
T __shfl_xor(T value, int mask) {
    return __shfl(value, (threadIdx.x % warpSize) ^ mask);
}

inline bool __all(bool holds) {
    const uint64_t* lanes = share_with_wavefront(holds);
    for (int lane = 0; lane < warpSize; lane++) holds &= lanes[lane];
    return holds;
}

template <typename T>
T min(T x, T y) { return y < x ? y : x; }
template <typename T>
T max(T x, T y) { return y > x ? y : x; }

// Only one thread runs at a time.
template <typename T, typename U>
T atomicAdd(T* at, U value) { return std::exchange(*at, *at + value); }
template <typename T>
T atomicMax(T* at, T value) { return std::exchange(*at, max(*at, value)); }
template <typename T>
T atomicMin(T* at, T value) { return std::exchange(*at, min(*at, value)); }

inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float2int_rn(float x) { return lrintf(x); }
inline int __double2int_rn(double x) { return lrint(fmin(fmax(x, INT32_MIN), INT32_MAX)); }
inline long long wall_clock64() { return 0; }
