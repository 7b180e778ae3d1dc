// Kernels that read guarded buffers, to hash them or to count special values.

__device__ void add_up(u64* total, u64 share) {
    share = warp_sum(share);
    if (threadIdx.x % WARP == 0 && share) atomicAdd(total, share);
}

template <int WIDTH>
__device__ u64 part_of(ulonglong2 block, int i) {
    return (i * WIDTH < 64 ? block.x : block.y) >> i * WIDTH % 64 & ~0ull >> 64 - WIDTH;
}

// `used_rows` is null if all rows count.
__device__ bool is_used(const Walk& walk, const bool* used_rows) {
    return !used_rows || used_rows[walk.at.member * walk.x.rows + walk.at.row];
}

// The second dimension of the grid selects the copy.
template <int WIDTH>
__device__ void digest_as(const Matrix& x, const bool* used_rows, u64* sums) {
    constexpr int COUNT = 128 / WIDTH;
    int last_part = x.parts - 1;
    u64 inside = 0, outside = 0;
    for (u64 number = thread_number(); number < x.stride / 16; number += thread_count()) {
        ulonglong2 block = ((const ulonglong2*)(x.start + blockIdx.y * x.stride))[number];
        Walk walk(x, number * COUNT >> last_part);
        if (WIDTH >= 16 && walk.is_in_line(COUNT) && !used_rows) {
#pragma unroll
            for (int i = 0; i < COUNT; i++, walk.step_in_line())
                inside += hashed(part_of<WIDTH>(block, i), walk.index);
            continue;
        }
#pragma unroll 1
        for (int i = 0; i < COUNT; i++) {
            int part = i & last_part;
            if (i && !part) walk.advance();
            u64 hash = hashed(part_of<WIDTH>(block, i), (walk.index << last_part) + part);
            if (!walk.is_inside) outside += hash;
            else if (is_used(walk, used_rows)) inside += hash;
        }
    }
    add_up(sums, inside);
    add_up(sums + 1, outside);
}

// Adds Digest.inside to sums[0], and Digest.outside to sums[1].
extern "C" __global__ void gemm_farm_digest(Matrix x, const bool* used_rows, u64* sums) {
    if (x.format == F64) digest_as<64>(x, used_rows, sums);
    else if (x.format == F32 || x.format == I32) digest_as<32>(x, used_rows, sums);
    else if (x.format == F16 || x.format == BF16) digest_as<16>(x, used_rows, sums);
    else if (x.format >= E2M1) digest_as<4>(x, used_rows, sums);
    else digest_as<8>(x, used_rows, sums);
}

// Hashes the buffers of one input eight bytes at a time, for Digest.inputs.
extern "C" __global__ void gemm_farm_seal(const ulonglong2* blocks, u64 count, u64* sum) {
    u64 share = 0;
#pragma unroll 2
    for (u64 number = thread_number(); number < count; number += thread_count()) {
        ulonglong2 block = blocks[number];
        share += hashed(block.x, 2 * number) + hashed(block.y, 2 * number + 1);
    }
    add_up(sum, share);
}

// `exponent` has the bits of the format's exponent.
template <int WIDTH>
__device__ void count_as(const Matrix& x, const bool* used_rows, u64 exponent, u64* counts) {
    constexpr int COUNT = 128 / WIDTH;
    u64 nans = 0, infinities = 0;
    for (u64 number = thread_number(); number < x.stride / 16; number += thread_count()) {
        ulonglong2 block = ((const ulonglong2*)x.start)[number];
        bool is_finite = true;
#pragma unroll
        for (int i = 0; i < COUNT; i++) is_finite &= (part_of<WIDTH>(block, i) & exponent) != exponent;
        if (is_finite) continue;
        Walk walk(x, number * COUNT / x.parts);
#pragma unroll 1
        for (int i = 0; i < COUNT; i += x.parts, walk.advance()) {
            if (!walk.is_inside || !is_used(walk, used_rows)) continue;
            // Without its sign, a NaN has larger bits than infinity.
            u64 larger = max(part_of<WIDTH>(block, i) << 65 - WIDTH,
                             part_of<WIDTH>(block, i + x.parts - 1) << 65 - WIDTH) >> 65 - WIDTH;
            nans += larger > exponent;
            infinities += larger == exponent;
        }
    }
    add_up(counts, nans);
    add_up(counts + 1, infinities);
}

// Implements Device.count_non_finite.
extern "C" __global__ void gemm_farm_count_non_finite(Matrix x, const bool* used_rows, u64* counts) {
    if (x.format == F64) count_as<64>(x, used_rows, 0x7ffull << 52, counts);
    else if (x.format == F32) count_as<32>(x, used_rows, 0x7f800000, counts);
    else count_as<16>(x, used_rows, x.format == F16 ? 0x7c00 : 0x7f80, counts);
}
