// The float64 reference, for Device.compare and Device.reference.

struct Step {
    u64 operation, format, parts, along;
    Pattern values;
};

struct Scalars {
    Complex alpha, beta;
    double floor, limit;
    u64 step_count;
};

constexpr int LISTED = 8;

// Initially all zeros. `first` holds the complements of the indices, so that zero means "empty".
struct Deviation {
    u64 wrong_count, nan_count;
    double max_error, error_squares, scale_squares;
    u64 first[LISTED];
};

// Optional output arrays, by element index: the expected value, and whether the element is wrong.
struct Listing {
    double* expected;
    bool* wrong;
};

enum Operation { ADD, MULTIPLY, RELU, GELU };
enum Along { ELEMENTS, ROWS, COLS };

// A block computes one tile of C. Each warp computes 32 x 16 elements, and each thread 4 x 4.
constexpr int THREADS = 256, SHARE = 4, TILE = 64, DEPTH = 16;
// Terms are summed in runs of this length, and then the runs are summed. A single long sum would be
// no more accurate than an f64 library, and would make the same rounding errors. Narrower types can
// use longer runs.
constexpr int RUN = 64, NARROW_RUN = 1024;

// Hopper's matrix units implement IEEE float64 arithmetic, and need far fewer shared memory reads.
#ifndef MATRIX_UNITS
#define MATRIX_UNITS (__CUDA_ARCH__ == 900)
#endif

struct Slab {
    double value[DEPTH][TILE + 1];
#if !MATRIX_UNITS
    float square[DEPTH][TILE + 1];
#endif
};

__shared__ Slab from_a, from_b;

// The positions of a thread's elements in the tile, as the matrix units require them.
__device__ int tile_row(int i) { return threadIdx.x / 32 % 2 * 32 + threadIdx.x % 32 / 4 + 8 * i; }
__device__ int tile_col(int j) { return threadIdx.x / 64 * 16 + threadIdx.x % 4 * 2 + j / 2 * 8 + j % 2; }

#if MATRIX_UNITS
typedef double Square;

// The warp accumulates the product of a 16 x 4 and a 4 x 8 matrix. Each thread holds two rows and
// two columns of the result.
__device__ void multiply_add(double* sums, double upper, double lower, double right) {
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[SHARE]), "+d"(sums[SHARE + 1])
        : "d"(upper), "d"(lower), "d"(right));
}

__device__ void multiply_slabs(double* sums, Square* squares) {
    int col = threadIdx.x / 64 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
    for (int step = 0; step < DEPTH / 4; step++) {
        // Four values of k at this spacing are in different shared memory banks.
        int d = threadIdx.x % 4 * (DEPTH / 4) + step;
#pragma unroll
        for (int i = 0; i < SHARE; i += 2)
#pragma unroll
            for (int j = 0; j < SHARE; j += 2) {
                double upper = from_a.value[d][tile_row(i)], lower = from_a.value[d][tile_row(i + 1)];
                double right = from_b.value[d][col + 4 * j];
                multiply_add(sums + i * SHARE + j, upper, lower, right);
                multiply_add(squares + i * SHARE + j, upper * upper, lower * lower, right * right);
            }
    }
}
#else
typedef float Square;

__device__ void multiply_slabs(double* sums, Square* squares) {
#pragma unroll 2
    for (int d = 0; d < DEPTH; d++)
#pragma unroll
        for (int e = 0; e < SHARE * SHARE; e++) {
            int row = tile_row(e / SHARE), col = tile_col(e % SHARE);
            sums[e] += from_a.value[d][row] * from_b.value[d][col];
            squares[e] += from_a.square[d][row] * from_b.square[d][col];
        }
}
#endif

// Special values of FORMAT. ANY is a format that is known only at run time. PERMUTED is the same,
// for a tensor whose modes may be permuted.
constexpr int ANY = -1, PERMUTED = -2;

// One thread's share of loading a tile's rows of A, or columns of B, into a slab, DEPTH values of k
// at a time. Adjacent threads read adjacent addresses, unless the modes are permuted.
template <int FORMAT>
struct Loader {
    const Matrix& x;
    const char* buffer;
    // For a permuted tensor, these are indices instead of positions.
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
#if !MATRIX_UNITS
            slab.square[d + i * d_step][t + i * t_step] = (float)value * (float)value;
#endif
        }
    }
};

// Accumulates one thread's products, and their squares, for one real or imaginary part of A and one
// of B. This function and `judge` are not inlined, because the assembler takes minutes if all their
// branches are in one function.
template <int FORMAT>
__device__ __noinline__ void accumulate(const Matrix& a, const Matrix& b, Index corner, int a_part,
                                        int b_part, volatile double* sums,
                                        volatile float* squares) {
    Loader<FORMAT> rows(a, false, corner.member, corner.row, a_part);
    Loader<FORMAT> cols(b, true, corner.member, corner.col, b_part);
    bool negative = FORMAT < 0 && (a_part & b_part ^ a_part & a.conjugated ^ b_part & b.conjugated);
    int k_left = a.cols, run = rows.format == F64 ? RUN : NARROW_RUN;
    rows.fetch(k_left);
    cols.fetch(k_left);
#pragma unroll 1
    while (k_left > 0) {
        double run_sums[SHARE * SHARE] = {};
        Square run_squares[SHARE * SHARE] = {};
#pragma unroll 1
        for (int done = 0; done < run && k_left > 0; done += DEPTH) {
            rows.store(from_a);
            cols.store(from_b);
            __syncthreads();
            // Fetch the next slab while this one is multiplied.
            k_left -= DEPTH;
            rows.fetch(k_left);
            cols.fetch(k_left);
            multiply_slabs(run_sums, run_squares);
            __syncthreads();
        }
        // `sums` and `squares` are volatile so that they stay in memory and leave the registers to
        // the inner loop. All are read before any is written, or each access would wait for the
        // previous one.
#pragma unroll
        for (int e = 0; e < SHARE * SHARE; e++) {
            run_sums[e] = sums[e] + (negative ? -run_sums[e] : run_sums[e]);
            run_squares[e] += squares[e];
        }
#pragma unroll
        for (int e = 0; e < SHARE * SHARE; e++) {
            sums[e] = run_sums[e];
            squares[e] = run_squares[e];
        }
    }
}

// Keeps the LISTED lowest indices. Each slot keeps the lower index, and passes the other one on.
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

// Compares one thread's elements of C with the reference, and adds the warp's statistics to `out`.
__device__ __noinline__ void judge(const Matrix& c, const Pattern& c0, const Scalars& s,
                                   const Step* steps, Index corner, const double* sums,
                                   const float* squares, Deviation* out, Listing listing) {
    u64 wrong_count = 0, nan_count = 0;
    double max_error = 0, error_squares = 0, scale_squares = 0, alpha = magnitude(s.alpha);
#pragma unroll 1
    for (int e = 0; e < SHARE * SHARE; e++) {
        Index at = {corner.member, corner.row + tile_row(e / SHARE),
                    corner.col + tile_col(e % SHARE)};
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
        if (listing.wrong) {
            listing.wrong[index] = error > s.limit * scale;
            listing.expected[index * c.parts] = value.re;
            if (c.parts > 1) listing.expected[index * 2 + 1] = value.im;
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
        // Non-negative doubles have the same order as their bit patterns.
        atomicMax((u64*)&out->max_error, (u64)__double_as_longlong(max_error));
        atomicAdd(&out->error_squares, error_squares);
        atomicAdd(&out->scale_squares, scale_squares);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    compare(Matrix a, Matrix b, Matrix c, Pattern c0, Scalars scalars, const Step* steps,
            Deviation* out, Listing listing) {
    u64 down = (c.rows + TILE - 1) / TILE, across = (c.cols + TILE - 1) / TILE;
    u64 column = blockIdx.x / down;
    Index corner = {column / across, blockIdx.x % down * TILE, column % across * TILE};
    // The real parts come first, followed by the imaginary parts.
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
    judge(c, c0, scalars, steps, corner, sums, squares, out, listing);
}
