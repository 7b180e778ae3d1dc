// Kernels for the timer, which flush the cache, calibrate the GPU and delay the stream.

// Flushes the cache by reading. Writing would leave dirty lines for the timed kernel to write back.
extern "C" __global__ void gemm_farm_sweep(const uint4* memory, u64 count, u64* never_written) {
    unsigned seen = 0;
    for (u64 i = thread_number(); i < count; i += thread_count()) {
        uint4 words = memory[i];
        seen |= words.x | words.y | words.z | words.w;
    }
    if (seen) *never_written = seen;
}

// Runs a fixed amount of arithmetic. Each thread's value converges to 2, which the compiler cannot
// know. Calibrations from different days are compared, so any change here is a change of the timing
// method (METHOD_VERSION).
extern "C" __global__ void gemm_farm_churn(float half, u64* never_written) {
    float value = threadIdx.x;
#pragma unroll 64
    for (int step = 0; step < 16384; step++) value = fmaf(value, half, 1.0f);
    if (value < 0) *never_written = 1;
}

// Spins until the clock has advanced by `ticks`. The loop count is a limit in case it does not.
extern "C" __global__ void gemm_farm_stall(u64 ticks, u64 most_turns) {
    u64 start = clock_ticks();
    for (u64 turn = 0; turn < most_turns; turn++)
        if (clock_ticks() - start >= ticks) break;
}
