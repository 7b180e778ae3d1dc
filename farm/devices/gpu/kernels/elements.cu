// Code that all the kernels share: number formats, matrix indexing and the random number generator.
//
// The files in this directory implement farm.devices.base.Device for GPUs, and the GPU tests
// compare their results with those of farm/devices/cpu/. They include no headers, so they compile
// without a toolkit. What differs between CUDA and HIP is in each platform's prelude.cu.

// Mirrors farm.model.matrix.Matrix. Every field of these structs is eight bytes wide, because
// arguments.py packs them that way.
// `format` is the format of one real part. `end` is the position after the last element. `modes`
// holds one pair per mode: its size, and its stride in the index.
struct Matrix {
    char* start;
    u64 format, parts, conjugated, rows, cols, ld, row_major, lead, end, stride;
    u64 batch, step, interleaved, scattered, mode_count;
    const u64* modes;
};

struct Pattern {
    u64 fill, key;
    double scale;
    u64 groups, phase, k_is_row, gap_start, gap_stop, pruned;
    u64 fraction_bits, k_period, first_row, first_col, whole_width;
};

// The scales of an operand's blocks. `values` is null if it has none. The sides of a block are
// powers of two.
struct Scales {
    const float* values;
    u64 row_shift, col_shift, member_step, row_step, col_step;
};

struct Range {
    u64 start, stop;
};

// Mirrors farm.model.groups.Group. `first_tile` counts the reference's tiles in earlier groups.
enum Dimension { M, N, K };
struct Group {
    Range ranges[3];
    u64 first_tile;
};

struct Complex {
    double re, im;
};

struct Index {
    u64 member, row, col;
};

// The 4-bit formats come last.
enum Format { F64, F32, F16, BF16, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, I8, I32, E2M1, I4 };
enum Fill { NOT_A_NUMBER, CONSTANT, SEQUENTIAL, UNIFORM, NORMAL, SIGNS, SCALES };

// ---- Elements ----

// Here `position` counts real parts. Everywhere else, it counts elements.
__device__ u64 load_bits(const char* buffer, u64 format, u64 position) {
    if (format == F64) return ((const u64*)buffer)[position];
    if (format == F32 || format == I32) return ((const unsigned*)buffer)[position];
    if (format == F16 || format == BF16) return ((const unsigned short*)buffer)[position];
    if (format >= E2M1) return ((const unsigned char*)buffer)[position / 2] >> position % 2 * 4 & 0xf;
    return ((const unsigned char*)buffer)[position];
}

// An FNUZ format has no infinity, and its only NaN has the bits of a negative zero.
__device__ __noinline__ float from_fnuz(unsigned bits, int fraction_bits, int bias) {
    if (bits == 0x80) return __uint_as_float(0x7fc00000);
    int exponent = (bits & 0x7f) >> fraction_bits, one = 1 << fraction_bits;
    int units = bits % one + (exponent ? one : 0);
    return ldexpf(bits >> 7 ? -units : units, max(exponent, 1) - bias - fraction_bits);
}

__device__ double decode(u64 format, u64 bits) {
    if (format == F64) return __longlong_as_double(bits);
    if (format == F32) return __uint_as_float(bits);
    if (format == BF16) return __uint_as_float(bits << 16);
    if (format == F16) return from_half(bits);
    if (format == I8) return (signed char)bits;
    if (format == I32) return (int)bits;
    if (format == E5M2) return from_half(bits << 8);
    if (format == E2M1) return 16384 * from_half((bits & 8) << 12 | (bits & 7) << 9);
    if (format == I4) return (int)(bits ^ 8) - 8;
    if (format == E4M3_FNUZ) return from_fnuz(bits, 3, 8);
    if (format == E5M2_FNUZ) return from_fnuz(bits, 2, 16);
    if ((bits & 0x7f) == 0x7f) return __uint_as_float(0x7fc00000);
    return 256 * from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

// Converts f32 bits to an 8-bit float. It uses arithmetic, because older GPUs have no instruction
// for this. The value must be in range.
__device__ u64 to_eight_bits(unsigned single, int fraction_bits, int bias) {
    int exponent = max((int)(single >> 23 & 0xff) - 127, 1 - bias);
    int units = __float2int_rn(ldexpf(fabsf(__uint_as_float(single)), fraction_bits - exponent));
    return single >> 31 << 7 | ((exponent + bias - 1 << fraction_bits) + units);
}

__device__ u64 encode(u64 format, double value) {
    if (format == F64) return __double_as_longlong(value);
    bool is_nan = value != value;
    if (format == I32) return is_nan ? 0x55555555 : (unsigned)__double2int_rn(value);
    if (format == I8) return is_nan ? 0x55 : min(max(__double2int_rn(value), -128), 127) & 0xff;
    if (format == I4) return is_nan ? 5 : min(max(__double2int_rn(value), -8), 7) & 0xf;
    if (format == E2M1) {
        float limited = is_nan ? 6.0f : fmin(fmax(value, -6.0), 6.0);
        u64 wide = to_eight_bits(__float_as_uint(limited), 1, 1);
        return wide >> 4 & 8 | wide & 7;
    }
    unsigned single = is_nan ? 0x7fc00000 : __float_as_uint((float)value);
    if (format == F32) return single;
    if (format == BF16) return (single + 0x7fff + (single >> 16 & 1)) >> 16;
    if (format == E4M3) return is_nan ? 0x7f : to_eight_bits(single, 3, 7);
    if (format == E5M2) return is_nan ? 0x7e : to_eight_bits(single, 2, 15);
    if (format == F16) return is_nan ? 0x7e00 : to_half(value);
    u64 bits = format == E4M3_FNUZ ? to_eight_bits(single, 3, 8) : to_eight_bits(single, 2, 16);
    return is_nan ? 0x80 : bits == 0x80 ? 0 : bits;
}

__device__ u64 index_of(const Matrix& x, Index at) {
    return (at.member * x.rows + at.row) * x.cols + at.col;
}

// Returns the coordinates in a matrix that all members of a batch, or all groups, may share.
__device__ Index stored(const Matrix& x, Index at) {
    return {x.batch > 1 ? at.member : 0, at.row, at.col};
}

// Returns the slot of a member. The same mapping also gives the member in a slot.
__device__ u64 slot_of(const Matrix& x, u64 member) {
    return member ^ (x.scattered && member < (x.batch & ~1ull));
}

__device__ __noinline__ u64 permuted_distance(const u64* modes, u64 count, u64 index) {
    u64 distance = 0;
#pragma unroll 1
    for (u64 i = 0; i < count; i++)
        distance = distance * modes[2 * i] + index / modes[2 * i + 1] % modes[2 * i];
    return distance;
}

// Returns the index of the element at this distance, or an index that is out of range if the
// distance is past the end of the tensor.
__device__ __noinline__ u64 permuted_index(const u64* modes, u64 count, u64 distance) {
    u64 index = 0;
#pragma unroll 1
    for (u64 i = count; i--; distance /= modes[2 * i])
        index += distance % modes[2 * i] * modes[2 * i + 1];
    return distance ? ~0ull : index;
}

// If all members of a batch share one matrix, its step is 0.
__device__ u64 position_of(const Matrix& x, Index at) {
    if (x.mode_count) return x.lead + permuted_distance(x.modes, x.mode_count, index_of(x, at));
    u64 within = x.row_major ? at.row * x.ld + at.col : at.col * x.ld + at.row;
    return x.lead + slot_of(x, at.member) * x.step + within;
}

// Returns an element as it is stored, without conjugation. Outside the matrix it returns zero,
// which pads the tiles.
__device__ double element(const Matrix& x, Index at, u64 part = 0) {
    if (at.row >= x.rows || at.col >= x.cols || part >= x.parts) return 0.0;
    return decode(x.format, load_bits(x.start, x.format, position_of(x, at) * x.parts + part));
}

__device__ float scale_of(const Scales& s, Index at) {
    u64 within = (at.row >> s.row_shift) * s.row_step + (at.col >> s.col_shift) * s.col_step;
    return s.values[at.member * s.member_step + within];
}

// Returns whether a position in the buffer is inside the matrix. If it is, `at` receives its
// coordinates.
__device__ bool locate(const Matrix& x, u64 position, Index& at) {
    if (position < x.lead || position >= x.end) return false;
    u64 distance = position - x.lead, slot = 0;
    if (x.mode_count) {
        u64 index = permuted_index(x.modes, x.mode_count, distance), line = index / x.cols;
        at = {line / x.rows, line % x.rows, index - line * x.cols};
        return at.member < x.batch;
    }
    if (x.batch > 1 && !x.interleaved) {
        slot = distance / x.step;
        distance -= slot * x.step;
    }
    u64 line = distance / x.ld, place = distance - line * x.ld;
    if (x.interleaved) {
        slot = place / x.step;
        place -= slot * x.step;
    }
    at = {slot_of(x, slot), x.row_major ? line : place, x.row_major ? place : line};
    return slot < x.batch && at.row < x.rows && at.col < x.cols;
}

// ---- The generator ----

__device__ u64 hashed(u64 key, u64 counter) {
    u64 bits = counter * 0x9E3779B97F4A7C15ull + key;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

__device__ double generate(const Pattern& p, u64 index, u64 row, u64 col, u64 width, u64 part) {
    if (p.fill == NOT_A_NUMBER) return __longlong_as_double(0x7ff8000000000000ll);
    if (p.whole_width) {
        row += p.first_row, col += p.first_col, width = p.whole_width;
        index = row * width + col;
    }
    if (p.pruned) {
        unsigned choice = hashed(p.key ^ 1ull << 63, row / 4 * width + col / 2) >> 32;
        if (!((0xCA9653 >> 4 * (choice % 6) + row % 4 ^ col) & 1)) return 0.0;
    }
    if (p.fill == CONSTANT) return p.scale;
    if (p.fill == SEQUENTIAL) return (int)(index % 256) * p.scale;
    u64 bits = hashed(p.key + part, index);
    if (p.fill == UNIFORM) return ((bits >> 11) * 0x1p-52 - 1.0) * p.scale;
    if (p.fill == NORMAL) {
        int total = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        return (total - 2 * 65535) * (1.7320508075688772 / 65536) * p.scale;
    }
    if (p.fill == SCALES) {
        double power = (row + col) & 1 ? 1.0 + 3.0 * (bits & 1) : 2.0;
        if (p.k_period) {
            int shift = (int)((p.k_is_row ? row : col) % p.k_period) - (int)(p.k_period / 2);
            power = ((row + col) & 1 ? 1.0 : 2.0) * (1.0 + 3.0 * (bits & 1));
            power = ldexp(power, p.k_is_row ? -2 * shift : 2 * shift);
        }
        u64 fraction = bits >> 32 >> 32 - p.fraction_bits << 32 - p.fraction_bits;
        return power * (1.0 + fraction * 0x1p-32) * p.scale;
    }
    u64 along_k = p.k_is_row ? row : col, line = p.k_is_row ? col : row;
    if (p.gap_start <= along_k && along_k < p.gap_stop) return 0.0;
    if (p.groups > 1) {
        // 32-bit division is much faster. Each term is below 2^31, and `phase` is below `groups`.
        unsigned groups = p.groups, run = (unsigned)along_k / groups;
        unsigned turn = (unsigned)(hashed(~p.key, run) >> 32) % groups;
        if (((unsigned)along_k + turn) % groups != (unsigned)(line + p.phase) % groups) return 0.0;
    }
    return bits >> 63 ? -p.scale : p.scale;
}

// Returns the generated value after rounding to this format.
__device__ __noinline__ Complex generated(const Pattern& p, u64 format, u64 parts, u64 index) {
    double values[2] = {};
#pragma unroll 1
    for (u64 part = 0; part < parts; part++)
        values[part] = decode(format, encode(format, generate(p, index, index, 0, 1, part)));
    return {values[0], values[1]};
}

// ---- Threads ----

__device__ u64 thread_number() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

template <typename T>
__device__ T warp_sum(T value) {
    for (int step = WARP / 2; step; step /= 2) value += exchanged(value, step);
    return value;
}
