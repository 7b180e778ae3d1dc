// The GPU's side of farm.model.device.Device. generator.py, reference.py and cpu.py compute the
// same things, and the GPU tests hold the two together. With no header, NVRTC alone compiles it.

typedef unsigned long long u64;

// Every field is eight bytes wide, as gpu.py packs them.
// `format` is that of one part. `modes` holds pairs: a size, and its step in the index.
struct Matrix {
    char* start;
    u64 format, parts, conjugated, rows, cols, ld, row_major, lead, length, stride;
    u64 batch, step, interleaved, scattered, mode_count;
    const u64* modes;
};

struct Pattern {
    u64 fill, key;
    double scale;
    u64 groups, phase, k_is_row, gap_start, gap_stop, pruned;
};

struct Step {
    u64 operation, format, parts, along;
    Pattern values;
};

struct Complex {
    double re, im;
};

struct Scalars {
    Complex alpha, beta;
    double floor, limit;
    u64 step_count;
};

struct Index {
    u64 member, row, col;
};

constexpr int LISTED = 8;

// All zeros at the start. `first` holds complemented indices, so that zero means none.
struct Deviation {
    u64 wrong_count, nan_count;
    double max_error, error_squares, scale_squares;
    u64 first[LISTED];
};

enum Format { F64, F32, F16, BF16, E4M3, E5M2, I8, I32 };
enum Fill { NOT_A_NUMBER, CONSTANT, SEQUENTIAL, UNIFORM, NORMAL, SIGNS };
enum Operation { ADD, MULTIPLY, RELU, GELU };
enum Along { ELEMENTS, ROWS, COLS };

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// ---- Elements ----

// A position counts parts here, and elements everywhere else.
__device__ u64 load_bits(const char* buffer, u64 format, u64 position) {
    if (format == F64) return ((const u64*)buffer)[position];
    if (format == F32 || format == I32) return ((const unsigned*)buffer)[position];
    if (format == F16 || format == BF16) return ((const unsigned short*)buffer)[position];
    return ((const unsigned char*)buffer)[position];
}

__device__ void store_bits(char* buffer, u64 format, u64 position, u64 bits) {
    if (format == F64) ((u64*)buffer)[position] = bits;
    else if (format == F32 || format == I32) ((unsigned*)buffer)[position] = bits;
    else if (format == F16 || format == BF16) ((unsigned short*)buffer)[position] = bits;
    else ((unsigned char*)buffer)[position] = bits;
}

__device__ float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ double decode(u64 format, u64 bits) {
    if (format == F64) return __longlong_as_double(bits);
    if (format == F32) return __uint_as_float(bits);
    if (format == BF16) return __uint_as_float(bits << 16);
    if (format == F16) return from_half(bits);
    if (format == I8) return (signed char)bits;
    if (format == I32) return (int)bits;
    if (format == E5M2) return from_half(bits << 8);
    if ((bits & 0x7f) == 0x7f) return __uint_as_float(0x7fc00000);
    return 256 * from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

// By arithmetic, since older GPUs have no instruction for it. The value must be in range.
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
    unsigned single = is_nan ? 0x7fc00000 : __float_as_uint((float)value);
    if (format == F32) return single;
    if (format == BF16) return (single + 0x7fff + (single >> 16 & 1)) >> 16;
    if (format == E4M3) return is_nan ? 0x7f : to_eight_bits(single, 3, 7);
    if (format == E5M2) return is_nan ? 0x7e : to_eight_bits(single, 2, 15);
    if (is_nan) return 0x7e00;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"((float)value));
    return half;
}

__device__ u64 index_of(const Matrix& x, Index at) {
    return (at.member * x.rows + at.row) * x.cols + at.col;
}

// And the member in a slot.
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

// Past the tensor's end, the index is too large.
__device__ __noinline__ u64 permuted_index(const u64* modes, u64 count, u64 distance) {
    u64 index = 0;
#pragma unroll 1
    for (u64 i = count; i--; distance /= modes[2 * i])
        index += distance % modes[2 * i] * modes[2 * i + 1];
    return distance ? ~0ull : index;
}

// Members that share a matrix have a step of 0.
__device__ u64 position_of(const Matrix& x, Index at) {
    if (x.mode_count) return x.lead + permuted_distance(x.modes, x.mode_count, index_of(x, at));
    u64 within = x.row_major ? at.row * x.ld + at.col : at.col * x.ld + at.row;
    return x.lead + slot_of(x, at.member) * x.step + within;
}

// As it is stored. Zero beyond the matrix's edges, which pads the tiles.
__device__ double element(const Matrix& x, Index at, u64 part = 0) {
    if (at.row >= x.rows || at.col >= x.cols || part >= x.parts) return 0.0;
    return decode(x.format, load_bits(x.start, x.format, position_of(x, at) * x.parts + part));
}

// Whether a position in the buffer is inside the matrix, and if so where.
__device__ bool locate(const Matrix& x, u64 position, Index& at) {
    if (position < x.lead) return false;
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
    u64 along_k = p.k_is_row ? row : col, line = p.k_is_row ? col : row;
    if (p.gap_start <= along_k && along_k < p.gap_stop) return 0.0;
    if (p.groups > 1) {
        u64 turn = hashed(~p.key, along_k / p.groups) >> 32;
        if ((along_k + turn) % p.groups != (line + p.phase) % p.groups) return 0.0;
    }
    return bits >> 63 ? -p.scale : p.scale;
}

// ---- Kernels ----

__device__ u64 thread_number() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

template <typename T>
__device__ T warp_sum(T value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

extern "C" __global__ void fill(Matrix x, u64 copies, Pattern inside, Pattern outside) {
    for (u64 position = thread_number(); position < x.length; position += thread_count()) {
        Index at;
        bool is_inside = locate(x, position, at);
#pragma unroll 1
        for (u64 part = 0; part < x.parts; part++) {
            double value = is_inside
                               ? generate(inside, index_of(x, at), at.row, at.col, x.cols, part)
                               : generate(outside, position, position, 0, 1, part);
            u64 bits = encode(x.format, is_inside && part && x.conjugated ? -value : value);
            for (u64 copy = 0; copy < copies; copy++)
                store_bits(x.start + copy * x.stride, x.format, position * x.parts + part, bits);
        }
    }
}

extern "C" __global__ void digest(Matrix x, u64 copies, u64* sums) {
    u64 inside = 0, outside = 0;
    for (u64 position = thread_number(); position < x.length; position += thread_count()) {
        Index at;
        bool is_inside = locate(x, position, at);
        u64 index = is_inside ? index_of(x, at) : position, sum = 0;
#pragma unroll 1
        for (u64 part = 0; part < x.parts; part++)
            for (u64 copy = 0; copy < copies; copy++) {
                const char* buffer = x.start + copy * x.stride;
                u64 bits = load_bits(buffer, x.format, position * x.parts + part);
                sum += hashed(bits, index * x.parts + part);
            }
        if (is_inside) inside += sum;
        else outside += sum;
    }
    inside = warp_sum(inside);
    outside = warp_sum(outside);
    if (threadIdx.x % 32 == 0) {
        if (inside) atomicAdd(sums, inside);
        if (outside) atomicAdd(sums + 1, outside);
    }
}

// sums[row] += x[row, col] * weights[col]. sums[rows] becomes nonzero if an element is no integer.
// A warp takes a square of 32 at a time, with its lanes side by side in memory.
extern "C" __global__ void weigh(Matrix x, const u64* weights, u64* sums) {
    u64 lane = threadIdx.x % 32;
    u64 squares_down = (x.rows + 31) / 32, squares_across = (x.cols + 31) / 32;
    for (u64 square = thread_number() / 32; square < squares_down * squares_across;
         square += thread_count() / 32) {
        u64 top = square % squares_down * 32, left = square / squares_down * 32, sum = 0;
        for (u64 step = 0; step < 32; step++) {
            u64 row = top + (x.row_major ? step : lane), col = left + (x.row_major ? lane : step);
            double value = element(x, {0, row, col});
            if (!(value == rint(value) && fabs(value) < 0x1p53)) sums[x.rows] = 1;
            u64 term = col < x.cols ? (u64)(long long)value * weights[col] : 0;
            if (x.row_major) term = warp_sum(term);
            if (!x.row_major || lane == step) sum += term;
        }
        if (top + lane < x.rows) atomicAdd(sums + top + lane, sum);
    }
}

// Reading, unlike writing, leaves no dirty lines for the timed kernel to write back.
extern "C" __global__ void sweep(const uint4* memory, u64 count, u64* never_written) {
    unsigned seen = 0;
    for (u64 i = thread_number(); i < count; i += thread_count()) {
        uint4 words = memory[i];
        seen |= words.x | words.y | words.z | words.w;
    }
    if (seen) *never_written = seen;
}

// Each thread's value settles at 2, which the compiler cannot know. Calibrations of different days
// are compared, so a change here is a change of the timing method.
extern "C" __global__ void churn(float half, u64* never_written) {
    float value = threadIdx.x;
#pragma unroll 64
    for (int step = 0; step < 16384; step++) value = fmaf(value, half, 1.0f);
    if (value < 0) *never_written = 1;
}

// It ends by the clock or, should that stand still, by the count.
extern "C" __global__ void stall(u64 nanoseconds) {
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    for (u64 turn = 0; turn < nanoseconds; turn++) {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        if (now - start >= nanoseconds) break;
    }
}

// ---- The float64 reference ----

// A block of 16 x 16 threads makes a tile of C, each thread 4 x 4 elements that lie 16 apart.
constexpr int SIDE = 16, SHARE = 4, TILE = SIDE * SHARE, DEPTH = 16;
// Terms are summed in runs this long, and then the runs. One long sum would be no more accurate
// than an f64 library, and would share its very roundings.
constexpr int RUN = 64;

struct Slab {
    double value[DEPTH][TILE + 1];
    float square[DEPTH][TILE + 1];
};

__shared__ Slab from_a, from_b;

// In place of a format that is known when compiling: one that is not, and a tensor of any format.
constexpr int ANY = -1, PERMUTED = -2;

// A thread's part in bringing a tile's rows of A, or columns of B, into a slab, DEPTH values of k
// at a time. Neighbouring threads read neighbouring addresses, unless the modes are permuted.
template <int FORMAT>
struct Loader {
    const Matrix& x;
    const char* buffer;
    // Of a PERMUTED tensor these count indices, and not positions.
    u64 position, element_step, slab_step;
    int format, parts, part, d, t, d_step, t_step, lines;
    u64 bits[SHARE];

    __device__ Loader(const Matrix& x, bool k_is_row, u64 member, u64 line, int part)
        : x(x), buffer(x.start), format(FORMAT < 0 ? (int)x.format : FORMAT),
          parts(FORMAT < 0 ? x.parts : 1), part(FORMAT < 0 ? part : 0) {
        bool by_index = FORMAT == PERMUTED && x.mode_count;
        bool k_is_contiguous = k_is_row != (by_index || x.row_major);
        u64 ld = by_index ? x.cols : x.ld;
        d = k_is_contiguous ? threadIdx.x % DEPTH : threadIdx.x / TILE;
        t = k_is_contiguous ? threadIdx.x / DEPTH : threadIdx.x % TILE;
        d_step = k_is_contiguous ? 0 : DEPTH / SHARE;
        t_step = k_is_contiguous ? TILE / SHARE : 0;
        Index at = {member, k_is_row ? d : line + t, k_is_row ? line + t : d};
        position = by_index ? index_of(x, at) : position_of(x, at);
        element_step = (d_step + t_step) * ld;
        slab_step = k_is_contiguous ? DEPTH : DEPTH * ld;
        lines = min((k_is_row ? x.cols : x.rows) - line, (u64)TILE);
    }

    __device__ void fetch(int k_left) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            bool within = d + i * d_step < k_left && t + i * t_step < lines;
            u64 at = position + i * element_step;
            if (FORMAT == PERMUTED && x.mode_count)
                at = x.lead + permuted_distance(x.modes, x.mode_count, at);
            bits[i] = within ? load_bits(buffer, format, at * parts + part) : 0;
        }
        position += slab_step;
    }

    __device__ void store(Slab& slab) const {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            double value = decode(format, bits[i]);
            slab.value[d + i * d_step][t + i * t_step] = value;
            slab.square[d + i * d_step][t + i * t_step] = (float)value * (float)value;
        }
    }
};

// Adds up one thread's products of a part of A and a part of B, and their squares. Not inlined,
// like `judge` below: with all their branches in one function, the assembler takes minutes.
template <int FORMAT>
__device__ __noinline__ void accumulate(const Matrix& a, const Matrix& b, Index corner, int a_part,
                                        int b_part, volatile double* sums,
                                        volatile float* squares) {
    Loader<FORMAT> rows(a, false, corner.member, corner.row, a_part);
    Loader<FORMAT> cols(b, true, corner.member, corner.col, b_part);
    bool negative = FORMAT < 0 && (a_part & b_part ^ a_part & a.conjugated ^ b_part & b.conjugated);
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE, k_left = a.cols;
    rows.fetch(k_left);
    cols.fetch(k_left);
#pragma unroll 1
    while (k_left > 0) {
        double run_sums[SHARE * SHARE] = {};
        float run_squares[SHARE * SHARE] = {};
#pragma unroll 1
        for (int done = 0; done < RUN && k_left > 0; done += DEPTH) {
            rows.store(from_a);
            cols.store(from_b);
            __syncthreads();
            // The next slab travels while this one is multiplied.
            k_left -= DEPTH;
            rows.fetch(k_left);
            cols.fetch(k_left);
#pragma unroll 2
            for (int d = 0; d < DEPTH; d++)
#pragma unroll
                for (int e = 0; e < SHARE * SHARE; e++) {
                    int row = x + e / SHARE * SIDE, col = y + e % SHARE * SIDE;
                    run_sums[e] += from_a.value[d][row] * from_b.value[d][col];
                    run_squares[e] += from_a.square[d][row] * from_b.square[d][col];
                }
            __syncthreads();
        }
        // These are volatile so that they stay in memory and leave the registers to the run.
#pragma unroll
        for (int e = 0; e < SHARE * SHARE; e++) {
            sums[e] = sums[e] + (negative ? -run_sums[e] : run_sums[e]);
            squares[e] = squares[e] + run_squares[e];
        }
    }
}

// Keeps the LISTED lowest indices: each slot takes the better value and passes the other on.
__device__ void list_wrong(Deviation* out, u64 index) {
    u64 carried = ~index;
    if (carried < *(volatile u64*)&out->first[LISTED - 1]) return;
#pragma unroll 1
    for (int slot = 0; slot < LISTED && carried; slot++)
        carried = min(carried, atomicMax(&out->first[slot], carried));
}

__device__ Complex operator+(Complex x, Complex y) { return {x.re + y.re, x.im + y.im}; }

__device__ Complex operator*(Complex x, Complex y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

__device__ __noinline__ double magnitude(Complex x) {
    return x.im == 0.0 ? fabs(x.re) : sqrt(x.re * x.re + x.im * x.im);
}

// What a matrix in this format would hold.
__device__ __noinline__ Complex generated(const Pattern& p, u64 format, u64 parts, u64 index) {
    double values[2] = {};
#pragma unroll 1
    for (u64 part = 0; part < parts; part++)
        values[part] = decode(format, encode(format, generate(p, index, index, 0, 1, part)));
    return {values[0], values[1]};
}

// Holds one thread's elements of C against their sums, and adds the warp's findings to `out`.
__device__ __noinline__ void judge(const Matrix& c, const Pattern& c0, const Scalars& s,
                                   const Step* steps, Index corner, const double* sums,
                                   const float* squares, Deviation* out) {
    u64 wrong_count = 0, nan_count = 0;
    double max_error = 0, error_squares = 0, scale_squares = 0, alpha = magnitude(s.alpha);
#pragma unroll 1
    for (int e = 0; e < SHARE * SHARE; e++) {
        Index at = {corner.member, corner.row + e / SHARE * SIDE, corner.col + e % SHARE * SIDE};
        if (at.row >= c.rows || at.col >= c.cols) continue;
        u64 index = index_of(c, at);
        Complex value = s.alpha * Complex{sums[e], sums[SHARE * SHARE + e]};
        double scale = alpha * sqrtf(squares[e]) + s.floor;
        if (s.beta.re != 0.0 || s.beta.im != 0.0) {
            Complex from_c = s.beta * generated(c0, c.format, c.parts, index);
            value = value + from_c;
            scale += magnitude(from_c);
        }
#pragma unroll 1
        for (const Step* step = steps; step < steps + s.step_count; step++) {
            double x = value.re;
            if (step->operation == RELU) {
                value.re = fmax(x, 0.0);
            } else if (step->operation == GELU) {
                value.re = x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
            } else {
                u64 chosen = step->along == ROWS ? at.row : step->along == COLS ? at.col : index;
                Complex d = generated(step->values, step->format, step->parts, chosen);
                bool adds = step->operation == ADD;
                value = adds ? value + d : value * d;
                scale = adds ? scale + magnitude(d) : scale * magnitude(d) + s.floor;
            }
        }
        double error = magnitude({element(c, at) - value.re, element(c, at, 1) - value.im});
        if (error != error) {
            nan_count++;
            error = __longlong_as_double(0x7ff0000000000000ll);
        }
        if (error > s.limit * scale) {
            wrong_count++;
            list_wrong(out, index);
        }
        max_error = fmax(max_error, error / scale);
        error_squares += error * error;
        scale_squares += scale * scale;
    }

    wrong_count = warp_sum(wrong_count);
    nan_count = warp_sum(nan_count);
    error_squares = warp_sum(error_squares);
    scale_squares = warp_sum(scale_squares);
    for (int step = 16; step; step /= 2)
        max_error = fmax(max_error, __shfl_xor_sync(WHOLE_WARP, max_error, step));
    if (threadIdx.x % 32 == 0) {
        if (wrong_count) atomicAdd(&out->wrong_count, wrong_count);
        if (nan_count) atomicAdd(&out->nan_count, nan_count);
        // Doubles that are not negative order as their bits do.
        atomicMax((u64*)&out->max_error, (u64)__double_as_longlong(max_error));
        atomicAdd(&out->error_squares, error_squares);
        atomicAdd(&out->scale_squares, scale_squares);
    }
}

extern "C" __global__ void __launch_bounds__(SIDE * SIDE, 2)
    compare(Matrix a, Matrix b, Matrix c, Pattern c0, Scalars scalars, const Step* steps,
            Deviation* out) {
    u64 down = (c.rows + TILE - 1) / TILE, across = (c.cols + TILE - 1) / TILE;
    u64 column = blockIdx.x / down;
    Index corner = {column / across, blockIdx.x % down * TILE, column % across * TILE};
    // The real parts, and then the imaginary ones.
    double sums[2 * SHARE * SHARE] = {};
    float squares[SHARE * SHARE] = {};
    int products = scalars.alpha.re != 0.0 || scalars.alpha.im != 0.0 ? a.parts * b.parts : 0;
    int format = a.mode_count || b.mode_count ? PERMUTED : a.parts > 1 ? ANY : (int)a.format;
#pragma unroll 1
    for (int product = 0; product < products; product++) {
        int i = product / 2, j = product % 2;
        double* part = sums + (i ^ j) * SHARE * SHARE;
        if (format == F64) accumulate<F64>(a, b, corner, i, j, part, squares);
        else if (format == F32) accumulate<F32>(a, b, corner, i, j, part, squares);
        else if (format == F16) accumulate<F16>(a, b, corner, i, j, part, squares);
        else if (format == BF16) accumulate<BF16>(a, b, corner, i, j, part, squares);
        else if (format == PERMUTED) accumulate<PERMUTED>(a, b, corner, i, j, part, squares);
        else accumulate<ANY>(a, b, corner, i, j, part, squares);
    }
    corner.row += threadIdx.x % SIDE;
    corner.col += threadIdx.x / SIDE;
    judge(c, c0, scalars, steps, corner, sums, squares, out);
}
