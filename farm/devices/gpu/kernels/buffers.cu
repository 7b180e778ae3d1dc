// Kernels that fill and hash guarded buffers.

// Steps through the elements of a buffer. A thread handles 16 bytes at a time. These are usually
// consecutive elements of one line, which can be located without a division.
struct Walk {
    const Matrix& x;
    u64 position, index, left = 0;
    Index at;
    bool is_inside;

    __device__ Walk(const Matrix& x, u64 position) : x(x), position(position) { find(); }

    __device__ void find() {
        is_inside = locate(x, position, at);
        index = is_inside ? index_of(x, at) : position;
        if (is_inside && !x.mode_count)
            left = (x.row_major ? x.cols - at.col : x.rows - at.row) - 1;
    }

    __device__ void advance() {
        position++;
        if (!left) return find();
        left--;
        at.col += x.row_major;
        at.row += !x.row_major;
        index += x.row_major ? 1 : x.cols;
    }
};

template <int FORMAT>
constexpr int BITS = FORMAT == F64                     ? 64
                     : FORMAT == F32 || FORMAT == I32  ? 32
                     : FORMAT == F16 || FORMAT == BF16 ? 16
                     : FORMAT == E2M1 || FORMAT == I4  ? 4
                                                       : 8;

// Shifts a value into the top of a 128-bit block. When the block is full, the first value is at the
// bottom.
template <int WIDTH>
__device__ void shift(ulonglong2& block, u64 part) {
    if constexpr (WIDTH == 64) block = {block.y, part};
    else block = {block.x >> WIDTH | block.y << 64 - WIDTH, block.y >> WIDTH | part << 64 - WIDTH};
}

template <int FORMAT>
__device__ void fill_as(const Matrix& x, u64 copies, const Pattern& in, const Pattern& out) {
    constexpr int COUNT = 128 / BITS<FORMAT>;
    int last_part = x.parts - 1;
    for (u64 number = thread_number(); number < x.stride / 16; number += thread_count()) {
        Walk walk(x, number * COUNT >> last_part);
        ulonglong2 block = {};
#pragma unroll 1
        for (int i = 0; i < COUNT; i++) {
            int part = i & last_part;
            if (i && !part) walk.advance();
            double value = walk.is_inside
                               ? generate(in, walk.index, walk.at.row, walk.at.col, x.cols, part)
                               : generate(out, walk.index, walk.index, 0, 1, part);
            if (part && walk.is_inside && x.conjugated) value = -value;
            shift<BITS<FORMAT>>(block, encode(FORMAT, value));
        }
        for (u64 copy = 0; copy < copies; copy++)
            ((ulonglong2*)(x.start + copy * x.stride))[number] = block;
    }
}

// Implements Device.fill.
extern "C" __global__ void gemm_farm_fill(Matrix x, u64 copies, Pattern inside, Pattern outside) {
    if (x.format == F64) fill_as<F64>(x, copies, inside, outside);
    else if (x.format == F32) fill_as<F32>(x, copies, inside, outside);
    else if (x.format == F16) fill_as<F16>(x, copies, inside, outside);
    else if (x.format == BF16) fill_as<BF16>(x, copies, inside, outside);
    else if (x.format == E4M3) fill_as<E4M3>(x, copies, inside, outside);
    else if (x.format == E5M2) fill_as<E5M2>(x, copies, inside, outside);
    else if (x.format == E4M3_FNUZ) fill_as<E4M3_FNUZ>(x, copies, inside, outside);
    else if (x.format == E5M2_FNUZ) fill_as<E5M2_FNUZ>(x, copies, inside, outside);
    else if (x.format == I8) fill_as<I8>(x, copies, inside, outside);
    else if (x.format == E2M1) fill_as<E2M1>(x, copies, inside, outside);
    else if (x.format == I4) fill_as<I4>(x, copies, inside, outside);
    else fill_as<I32>(x, copies, inside, outside);
}

__device__ void add_up(u64* total, u64 share) {
    share = warp_sum(share);
    if (threadIdx.x % WARP == 0 && share) atomicAdd(total, share);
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
#pragma unroll 1
        for (int i = 0; i < COUNT; i++) {
            int part = i & last_part;
            if (i && !part) walk.advance();
            u64 hash = hashed(block.x & ~0ull >> 64 - WIDTH, (walk.index << last_part) + part);
            if (!walk.is_inside) outside += hash;
            else if (!used_rows || used_rows[walk.at.member * x.rows + walk.at.row]) inside += hash;
            shift<WIDTH>(block, 0);
        }
    }
    add_up(sums, inside);
    add_up(sums + 1, outside);
}

// Adds Digest.inside to sums[0], and Digest.outside to sums[1]. `used_rows` is null if all rows
// count.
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
