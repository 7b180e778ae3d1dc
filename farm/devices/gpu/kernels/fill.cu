// The kernel that fills guarded buffers.

__device__ constexpr int bits_of(int format) {
    return format == F64                     ? 64
           : format == F32 || format == I32  ? 32
           : format == F16 || format == BF16 ? 16
           : format == E2M1 || format == I4  ? 4
                                             : 8;
}

// Shifts a value into the top of a 128-bit block. When the block is full, the first value is at the
// bottom.
__device__ void shift(ulonglong2& block, u64 part, int width) {
    if (width == 64) block = {block.y, part};
    else block = {block.x >> width | block.y << 64 - width, block.y >> width | part << 64 - width};
}

// Returns the 16 bytes at the walk's position, whatever their place, format and pattern.
__device__ ulonglong2 any_block(Walk walk, const Pattern& in, const Pattern& out) {
    const Matrix& x = walk.x;
    int format = x.format, width = bits_of(format);
    ulonglong2 block = {};
#pragma unroll 1
    for (int i = 0; i * width < 128; i++) {
        int part = i & x.parts - 1;
        if (i && !part) walk.advance();
        double value = walk.is_inside
                           ? generate(in, walk.index, walk.at.row, walk.at.col, x.cols, part)
                           : generate(out, walk.index, walk.index, 0, 1, part);
        if (part && walk.is_inside && x.conjugated) value = -value;
        shift(block, encode(format, value), width);
    }
    return block;
}

// The same for 16 bytes within a line, and a pattern whose branches are known when it is compiled.
template <int FORMAT, int FILL>
__device__ ulonglong2 line_block(Walk walk, Pattern p) {
    constexpr int WIDTH = bits_of(FORMAT);
    p.fill = FILL, p.pruned = p.whole_width = 0;
    ulonglong2 block = {};
#pragma unroll(FILL == SIGNS || FILL == NORMAL && WIDTH < 16 ? 1 : 16)
    for (int i = 0; i < 128 / WIDTH; i++, walk.step_in_line())
        shift(block, encode(FORMAT, generate(p, walk.index, walk.at.row, walk.at.col, 0, 0)), WIDTH);
    return block;
}

template <int FORMAT>
__device__ ulonglong2 common_block(const Walk& walk, const Pattern& p) {
    return p.fill == NORMAL     ? line_block<FORMAT, NORMAL>(walk, p)
           : p.fill == SIGNS    ? line_block<FORMAT, SIGNS>(walk, p)
           : p.fill == CONSTANT ? line_block<FORMAT, CONSTANT>(walk, p)
                                : line_block<FORMAT, NOT_A_NUMBER>(walk, p);
}

// Implements Device.fill.
extern "C" __global__ void gemm_farm_fill(Matrix x, u64 copies, Pattern inside, Pattern outside) {
    int count = 128 / bits_of(x.format), fill = inside.fill;
    // Only the most common cases have code of their own, because compiling it delays a first run.
    bool is_common = x.format <= E4M3 && !inside.pruned && !inside.whole_width &&
                     (fill == NORMAL || fill == SIGNS || fill == CONSTANT || fill == NOT_A_NUMBER);
    for (u64 number = thread_number(); number < x.stride / 16; number += thread_count()) {
        Walk walk(x, number * count >> x.parts - 1);
        ulonglong2 block = !is_common || !walk.is_in_line(count) ? any_block(walk, inside, outside)
                           : x.format == F64                     ? common_block<F64>(walk, inside)
                           : x.format == F32                     ? common_block<F32>(walk, inside)
                           : x.format == F16                     ? common_block<F16>(walk, inside)
                           : x.format == BF16                    ? common_block<BF16>(walk, inside)
                                                                 : common_block<E4M3>(walk, inside);
        for (u64 copy = 0; copy < copies; copy++)
            ((ulonglong2*)(x.start + copy * x.stride))[number] = block;
    }
}
