// The CUDA form of what the kernels in ../gpu/kernels/ need from a platform.

typedef unsigned long long u64;

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

// Returns the value of the lane whose number differs from this one's in the bits of `mask`.
template <typename T>
__device__ T exchanged(T value, int mask) {
    return __shfl_xor_sync(WHOLE_WARP, value, mask);
}

// Returns whether all lanes of the warp have the same value.
__device__ bool is_uniform(u64 value) {
    return __all_sync(WHOLE_WARP, value == __shfl_sync(WHOLE_WARP, value, 0));
}

__device__ float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ unsigned short to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// This clock counts nanoseconds.
__device__ u64 clock_ticks() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Hopper's matrix units implement IEEE float64 arithmetic, and need far fewer shared memory reads.
#ifndef MATRIX_UNITS
#define MATRIX_UNITS (__CUDA_ARCH__ == 900)
#endif

#if MATRIX_UNITS
// The warp accumulates the product of a 16 x 4 and a 4 x 8 matrix. Each thread holds two rows and
// two columns of the result. Its rows are `row_step` elements apart in `sums`.
__device__ void multiply_add(double* sums, int row_step, double upper, double lower, double right) {
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[row_step]), "+d"(sums[row_step + 1])
        : "d"(upper), "d"(lower), "d"(right));
}
#endif
