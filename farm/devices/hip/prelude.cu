// The HIP form of what the kernels in ../gpu/kernels/ need from a platform.

typedef unsigned long long u64;

// A wavefront has 64 lanes on Instinct GPUs, and 32 on recent Radeon GPUs.
#define WARP ((int)warpSize)
#define MATRIX_UNITS 0

// Returns the value of the lane whose number differs from this one's in the bits of `mask`.
template <typename T>
__device__ T exchanged(T value, int mask) {
    return __shfl_xor(value, mask);
}

// Returns whether all lanes of the wavefront have the same value.
__device__ bool is_uniform(u64 value) { return __all(value == __shfl(value, 0)); }

__device__ float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

__device__ unsigned short to_half(float value) {
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}

// This clock runs at the rate that hipDeviceAttributeWallClockRate gives.
__device__ u64 clock_ticks() { return wall_clock64(); }
