// The GPU's side of farm.model.device.Device. generator.py and cpu.py compute the same things, and
// the GPU tests hold the two together. No header is included, so NVRTC alone can compile it.

typedef unsigned long long u64;

// Every field is eight bytes wide, as gpu.py packs them.
struct Matrix {
    char* start;
    u64 format, rows, cols, ld, row_major, lead, length, stride;
};

struct Pattern {
    u64 fill, key;
    double scale;
    u64 groups, phase, k_is_row, gap_start, gap_stop;
};

struct Scalars {
    double alpha, beta, floor, limit;
};

constexpr int LISTED = 8;

// All zeros at the start. `first` holds complemented indices, so that zero means none.
struct Deviation {
    u64 wrong_count, nan_count;
    double max_error, error_squares, scale_squares;
    u64 first[LISTED];
};

enum Format { F64, F32, F16, BF16 };
enum Fill { NOT_A_NUMBER, CONSTANT, SEQUENTIAL, UNIFORM, NORMAL, SIGNS };

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// ---- Elements ----

__device__ u64 load_bits(const char* buffer, u64 format, u64 position) {
    if (format == F64) return ((const u64*)buffer)[position];
    if (format == F32) return ((const unsigned*)buffer)[position];
    return ((const unsigned short*)buffer)[position];
}

__device__ void store_bits(char* buffer, u64 format, u64 position, u64 bits) {
    if (format == F64) ((u64*)buffer)[position] = bits;
    else if (format == F32) ((unsigned*)buffer)[position] = bits;
    else ((unsigned short*)buffer)[position] = bits;
}

__device__ double decode(u64 format, u64 bits) {
    if (format == F64) return __longlong_as_double(bits);
    if (format == F32) return __uint_as_float(bits);
    if (format == BF16) return __uint_as_float(bits << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

__device__ u64 encode(u64 format, double value) {
    if (format == F64) return __double_as_longlong(value);
    unsigned single = value == value ? __float_as_uint((float)value) : 0x7fc00000;
    if (format == F32) return single;
    if (format == BF16) return (single + 0x7fff + (single >> 16 & 1)) >> 16;
    if (value != value) return 0x7e00;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"((float)value));
    return half;
}

__device__ u64 position_of(const Matrix& x, u64 row, u64 col) {
    return x.lead + (x.row_major ? row * x.ld + col : col * x.ld + row);
}

// Zero beyond the matrix's edges, which pads the tiles.
__device__ double element(const Matrix& x, u64 row, u64 col) {
    if (row >= x.rows || col >= x.cols) return 0.0;
    return decode(x.format, load_bits(x.start, x.format, position_of(x, row, col)));
}

// Whether a position in the buffer is inside the matrix, and if so where.
__device__ bool locate(const Matrix& x, u64 position, u64& row, u64& col) {
    if (position < x.lead) return false;
    u64 distance = position - x.lead;
    u64 line = distance / x.ld, place = distance - line * x.ld;
    row = x.row_major ? line : place;
    col = x.row_major ? place : line;
    return row < x.rows && col < x.cols;
}

// ---- The generator ----

__device__ u64 hashed(u64 key, u64 counter) {
    u64 bits = counter * 0x9E3779B97F4A7C15ull + key;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

__device__ double generate(const Pattern& p, u64 row, u64 col, u64 width) {
    u64 index = row * width + col;
    if (p.fill == NOT_A_NUMBER) return __longlong_as_double(0x7ff8000000000000ll);
    if (p.fill == CONSTANT) return p.scale;
    if (p.fill == SEQUENTIAL) return (int)(index % 256) * p.scale;
    u64 bits = hashed(p.key, index);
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
        u64 row, col;
        double value = locate(x, position, row, col) ? generate(inside, row, col, x.cols)
                                                     : generate(outside, position, 0, 1);
        u64 bits = encode(x.format, value);
        for (u64 copy = 0; copy < copies; copy++)
            store_bits(x.start + copy * x.stride, x.format, position, bits);
    }
}

extern "C" __global__ void digest(Matrix x, u64 copies, u64* sums) {
    u64 inside = 0, outside = 0;
    for (u64 position = thread_number(); position < x.length; position += thread_count()) {
        u64 row, col, sum = 0;
        bool is_inside = locate(x, position, row, col);
        u64 index = is_inside ? row * x.cols + col : position;
        for (u64 copy = 0; copy < copies; copy++)
            sum += hashed(load_bits(x.start + copy * x.stride, x.format, position), index);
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
            double value = element(x, row, col);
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

// A thread's part in bringing a tile's rows of A, or columns of B, into a slab, DEPTH values of k
// at a time. Neighbouring threads read neighbouring addresses, whatever the layout.
template <int FORMAT>
struct Loader {
    const char* buffer;
    u64 position, element_step, slab_step;
    int d, t, d_step, t_step, lines;
    u64 bits[SHARE];

    __device__ Loader(const Matrix& x, bool k_is_row, u64 line) : buffer(x.start) {
        bool k_is_contiguous = k_is_row != (bool)x.row_major;
        d = k_is_contiguous ? threadIdx.x % DEPTH : threadIdx.x / TILE;
        t = k_is_contiguous ? threadIdx.x / DEPTH : threadIdx.x % TILE;
        d_step = k_is_contiguous ? 0 : DEPTH / SHARE;
        t_step = k_is_contiguous ? TILE / SHARE : 0;
        position = k_is_row ? position_of(x, d, line + t) : position_of(x, line + t, d);
        element_step = (d_step + t_step) * x.ld;
        slab_step = k_is_contiguous ? DEPTH : DEPTH * x.ld;
        lines = min((k_is_row ? x.cols : x.rows) - line, (u64)TILE);
    }

    __device__ void fetch(int k_left) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            bool within = d + i * d_step < k_left && t + i * t_step < lines;
            bits[i] = within ? load_bits(buffer, FORMAT, position + i * element_step) : 0;
        }
        position += slab_step;
    }

    __device__ void store(Slab& slab) const {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            double value = decode(FORMAT, bits[i]);
            slab.value[d + i * d_step][t + i * t_step] = value;
            slab.square[d + i * d_step][t + i * t_step] = (float)value * (float)value;
        }
    }
};

// Adds up one thread's products and their squares. Not inlined, like `judge` below: with all
// their branches unrolled into one function, the assembler takes minutes.
template <int FORMAT>
__device__ __noinline__ void accumulate(Matrix a, Matrix b, u64 top, u64 left,
                                        volatile double* sums, volatile float* squares) {
    Loader<FORMAT> rows(a, false, top), cols(b, true, left);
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
            sums[e] = sums[e] + run_sums[e];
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

// Holds one thread's elements of C against their sums, and adds the warp's findings to `out`.
__device__ __noinline__ void judge(Matrix c, Pattern c0, Scalars s, u64 top, u64 left,
                                   const double* sums, const float* squares, Deviation* out) {
    u64 wrong_count = 0, nan_count = 0;
    double max_error = 0, error_squares = 0, scale_squares = 0;
#pragma unroll 1
    for (int e = 0; e < SHARE * SHARE; e++) {
        u64 row = top + e / SHARE * SIDE, col = left + e % SHARE * SIDE;
        if (row >= c.rows || col >= c.cols) continue;
        double from_c = 0;
        if (s.beta != 0.0)
            from_c = s.beta * decode(c.format, encode(c.format, generate(c0, row, col, c.cols)));
        double scale = fabs(s.alpha) * sqrtf(squares[e]) + fabs(from_c) + s.floor;
        double error = fabs(element(c, row, col) - (s.alpha * sums[e] + from_c));
        if (error != error) {
            nan_count++;
            error = __longlong_as_double(0x7ff0000000000000ll);
        }
        if (error > s.limit * scale) {
            wrong_count++;
            list_wrong(out, row * c.cols + col);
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
    compare(Matrix a, Matrix b, Matrix c, Pattern c0, Scalars scalars, Deviation* out) {
    u64 tiles_down = (c.rows + TILE - 1) / TILE;
    u64 top = blockIdx.x % tiles_down * TILE, left = blockIdx.x / tiles_down * TILE;
    double sums[SHARE * SHARE] = {};
    float squares[SHARE * SHARE] = {};
    if (scalars.alpha != 0.0) {
        if (a.format == F64) accumulate<F64>(a, b, top, left, sums, squares);
        if (a.format == F32) accumulate<F32>(a, b, top, left, sums, squares);
        if (a.format == F16) accumulate<F16>(a, b, top, left, sums, squares);
        if (a.format == BF16) accumulate<BF16>(a, b, top, left, sums, squares);
    }
    judge(c, c0, scalars, top + threadIdx.x % SIDE, left + threadIdx.x / SIDE, sums, squares, out);
}
