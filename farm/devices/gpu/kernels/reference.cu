// The float64 reference, for Device.compare and Device.reference.

struct Step {
    u64 operation, format, parts, along;
    Pattern values;
};

struct Factors {
    Matrix a, b;
    Scales a_scales, b_scales;
};

struct Scalars {
    Complex alpha, beta;
    double floor, limit;
    u64 step_count, c0_along;
};

// The part of the problem that one block computes. Its rows and columns end with its group's.
struct Tile {
    Index corner;
    u64 row_stop, col_stop;
    Range k;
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

enum Operation { ADD, MULTIPLY, RELU, GELU, DGELU, SATURATE, DRELU };
enum Along { ELEMENTS, ROWS, COLS };

// A block computes one tile of C. Every 32 threads compute 32 x 16 elements, and each one 4 x 4.
constexpr int THREADS = 256, SHARE = 4, TILE = 64, DEPTH = 16;
// Terms are summed in runs of this length, and then the runs are summed. A single long sum would be
// no more accurate than an f64 library, and would make the same rounding errors. Narrower types can
// use longer runs.
constexpr int RUN = 64, NARROW_RUN = 1024;

struct Slab {
    double value[DEPTH][TILE + 1];
#if !MATRIX_UNITS
    float square[DEPTH][TILE + 1];
#endif
};

// With two stages, a warp can store the next slabs while others still multiply. Two slabs with
// squares would not fit in shared memory.
constexpr int STAGES = MATRIX_UNITS ? 2 : 1;
__shared__ Slab slabs_of_a[STAGES], slabs_of_b[STAGES];

// The positions of a thread's elements in the tile, as Hopper's matrix units require them. The
// mapping covers the tile whatever the size of a warp is.
__device__ int tile_row(int i) { return threadIdx.x / 32 % 2 * 32 + threadIdx.x % 32 / 4 + 8 * i; }
__device__ int tile_col(int j) { return threadIdx.x / 64 * 16 + threadIdx.x % 4 * 2 + j / 2 * 8 + j % 2; }

#if MATRIX_UNITS
typedef double Square;

__device__ void multiply_slabs(const Slab& from_a, const Slab& from_b, double* sums, Square* squares) {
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
                multiply_add(sums + i * SHARE + j, SHARE, upper, lower, right);
                multiply_add(squares + i * SHARE + j, SHARE, upper * upper, lower * lower,
                             right * right);
            }
    }
}
#else
typedef float Square;

__device__ void multiply_slabs(const Slab& from_a, const Slab& from_b, double* sums, Square* squares) {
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
// for a tensor whose modes may be permuted, and SCALED for an operand with block scales.
constexpr int ANY = -1, PERMUTED = -2, SCALED = -3;

// One thread's share of loading a tile's rows of A, or columns of B, into a slab, DEPTH values of k
// at a time. Adjacent threads read adjacent addresses, unless the modes are permuted.
template <int FORMAT>
struct Loader {
    // The thread loads position `d` along k, in line `t` and in further lines this far apart.
    static constexpr int APART = TILE / SHARE;

    const Matrix& x;
    const char* buffer;
    // For a permuted tensor, these are indices instead of positions.
    u64 position, element_step, slab_step;
    int format, parts, part, d, t, lines_left;
    u64 bits[SHARE];
    // These are used only for SCALED. `line` and `depth` locate the thread's next element.
    const float* member_scales;
    unsigned line, depth, line_shift, depth_shift, line_step, depth_step;
    float scales[SHARE];

    __device__ Loader(const Matrix& x, const Scales& s, bool k_is_row, const Tile& tile, int part)
        : x(x), buffer(x.start), format(FORMAT < 0 ? (int)x.format : FORMAT),
          parts(FORMAT == ANY || FORMAT == PERMUTED ? x.parts : 1),
          part(FORMAT == ANY || FORMAT == PERMUTED ? part : 0) {
        u64 first_line = k_is_row ? tile.corner.col : tile.corner.row;
        bool by_index = FORMAT == PERMUTED && x.mode_count;
        bool k_is_contiguous = k_is_row != (by_index || x.row_major);
        u64 ld = by_index ? x.cols : x.ld;
        d = k_is_contiguous ? threadIdx.x % DEPTH : threadIdx.x / APART;
        t = k_is_contiguous ? threadIdx.x / DEPTH : threadIdx.x % APART;
        line = first_line + t, depth = tile.k.start + d;
        Index at = {tile.corner.member, k_is_row ? depth : line, k_is_row ? line : depth};
        position = by_index ? index_of(x, at) : position_of(x, at);
        element_step = k_is_contiguous ? APART * ld : APART;
        slab_step = k_is_contiguous ? DEPTH : DEPTH * ld;
        lines_left = (int)min((k_is_row ? tile.col_stop : tile.row_stop) - first_line, (u64)TILE) - t;
        if (FORMAT != SCALED) return;
        member_scales = s.values + at.member * s.member_step;
        line_shift = k_is_row ? s.col_shift : s.row_shift;
        line_step = k_is_row ? s.col_step : s.row_step;
        depth_shift = k_is_row ? s.row_shift : s.col_shift;
        depth_step = k_is_row ? s.row_step : s.col_step;
    }

    __device__ void fetch(int k_left) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            bool within = d < k_left && i * APART < lines_left;
            u64 at = position + i * element_step;
            if (FORMAT == PERMUTED && x.mode_count)
                at = x.lead + permuted_distance(x.modes, x.mode_count, at);
            bits[i] = within ? load_bits(buffer, format, at * parts + part) : 0;
            if (FORMAT != SCALED) continue;
            u64 block = (u64)(line + i * APART >> line_shift) * line_step +
                        (u64)(depth >> depth_shift) * depth_step;
            scales[i] = within ? member_scales[block] : 0.0f;
        }
        position += slab_step;
        if (FORMAT == SCALED) depth += DEPTH;
    }

    __device__ void store(Slab& slab) const {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            double value = decode(format, bits[i]);
            if (FORMAT == SCALED) value *= scales[i];
            slab.value[d][t + i * APART] = value;
#if !MATRIX_UNITS
            slab.square[d][t + i * APART] = (float)value * (float)value;
#endif
        }
    }
};

// Accumulates one thread's products, and their squares, for one real or imaginary part of A and one
// of B. This function and `judge` are not inlined, because the assembler takes minutes if all their
// branches are in one function.
template <int FORMAT>
__device__ __noinline__ void accumulate(const Factors& f, const Tile& tile, int a_part, int b_part,
                                        volatile double* sums, volatile float* squares) {
    const Matrix &a = f.a, &b = f.b;
    Loader<FORMAT> rows(a, f.a_scales, false, tile, a_part);
    Loader<FORMAT> cols(b, f.b_scales, true, tile, b_part);
    bool negative = FORMAT < 0 && (a_part & b_part ^ a_part & a.conjugated ^ b_part & b.conjugated);
    int k_left = tile.k.stop - tile.k.start, run = rows.format == F64 ? RUN : NARROW_RUN;
    rows.fetch(k_left);
    cols.fetch(k_left);
#pragma unroll 1
    while (k_left > 0) {
        double run_sums[SHARE * SHARE] = {};
        Square run_squares[SHARE * SHARE] = {};
#pragma unroll 1
        for (int done = 0; done < run && k_left > 0; done += DEPTH) {
            Slab &from_a = slabs_of_a[done / DEPTH % STAGES], &from_b = slabs_of_b[done / DEPTH % STAGES];
            rows.store(from_a);
            cols.store(from_b);
            // The next slab arrives while this one is multiplied. After the barrier, the compiler
            // would be free to delay these loads.
            k_left -= DEPTH;
            rows.fetch(k_left);
            cols.fetch(k_left);
            __syncthreads();
            multiply_slabs(from_a, from_b, run_sums, run_squares);
            if (STAGES == 1) __syncthreads();
        }
        // The next run starts with the first stage, whichever this one ended with.
        if (STAGES > 1) __syncthreads();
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

constexpr double GELU_FACTOR = 0.7978845608028654, GELU_CUBIC = 0.044715;

__device__ __noinline__ double gelu_tanh(double x) {
    return tanh(GELU_FACTOR * (x + GELU_CUBIC * x * x * x));
}

// Compares one thread's elements of C with the reference, and adds the warp's statistics to `out`.
__device__ __noinline__ void judge(const Matrix& c, const Pattern& c0, const Scalars& s,
                                   const Step* steps, const Tile& tile, const double* sums,
                                   const float* squares, Deviation* out, Listing listing) {
    u64 wrong_count = 0, nan_count = 0;
    double max_error = 0, error_squares = 0, scale_squares = 0, alpha = magnitude(s.alpha);
#pragma unroll 1
    for (int e = 0; e < SHARE * SHARE; e++) {
        Index at = stored(c, {tile.corner.member, tile.corner.row + tile_row(e / SHARE),
                              tile.corner.col + tile_col(e % SHARE)});
        if (at.row >= tile.row_stop || at.col >= tile.col_stop) continue;
        u64 index = index_of(c, at);
        auto chosen = [&](u64 along) {
            return along == ROWS ? at.row : along == COLS ? at.col : index;
        };
        Complex value = s.alpha * Complex{sums[e], sums[SHARE * SHARE + e]};
        double scale = alpha * sqrtf(squares[e]) + s.floor;
        if (s.beta.re != 0.0 || s.beta.im != 0.0) {
            Complex from_c = s.beta * generated(c0, c.format, c.parts, chosen(s.c0_along));
            value = value + from_c;
            scale += magnitude(from_c);
        }
#pragma unroll 1
        for (const Step* step = steps; step < steps + s.step_count; step++) {
            double x = value.re;
            if (step->operation == RELU) {
                value.re = fmax(x, 0.0);
            } else if (step->operation == GELU) {
                value.re = x / 2 * (1 + gelu_tanh(x));
            } else if (step->operation == SATURATE) {
                value.re = fmin(fmax(x, -128.0), 127.0);
                scale = 1.0;
            } else if (step->operation == DRELU) {
                u64 line = c.row_major ? at.row : at.col, place = c.row_major ? at.col : at.row;
                u64 line_bytes = ((c.row_major ? c.cols : c.rows) + 127) / 128 * 16;
                int mask = generated(step->values, I8, 1, line * line_bytes + place / 8).re;
                value.re = x * (mask >> place % 8 & 1);
            } else if (step->operation == DGELU) {
                double y = generated(step->values, step->format, 1, index).re, t = gelu_tanh(y);
                double slope = GELU_FACTOR * (1 + 3 * GELU_CUBIC * y * y);
                value.re = x * (1 + t + y * (1 - t * t) * slope) / 2;
            } else {
                Complex d = generated(step->values, step->format, step->parts, chosen(step->along));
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
    for (int step = WARP / 2; step; step /= 2) max_error = fmax(max_error, exchanged(max_error, step));
    if (threadIdx.x % WARP == 0) {
        if (wrong_count) atomicAdd(&out->wrong_count, wrong_count);
        if (nan_count) atomicAdd(&out->nan_count, nan_count);
        // Non-negative doubles have the same order as their bit patterns.
        atomicMax((u64*)&out->max_error, (u64)__double_as_longlong(max_error));
        atomicAdd(&out->error_squares, error_squares);
        atomicAdd(&out->scale_squares, scale_squares);
    }
}

// Returns this block's tile. Without groups, each member of the batch has the same tiles.
__device__ Tile own_tile(const Matrix& a, const Matrix& c, const Group* groups, u64 group_count) {
    Group group = {{{0, c.rows}, {0, c.cols}, {0, a.cols}}, 0};
    // Find the last group that starts at or before this tile. That skips the empty ones.
    u64 low = 0;
    for (u64 high = group_count; high > low + 1;) {
        u64 middle = (low + high) / 2;
        (groups[middle].first_tile <= blockIdx.x ? low : high) = middle;
    }
    if (group_count) group = groups[low];
    Range rows = group.ranges[M], cols = group.ranges[N];
    u64 down = (rows.stop - rows.start + TILE - 1) / TILE;
    u64 across = (cols.stop - cols.start + TILE - 1) / TILE;
    u64 number = blockIdx.x - group.first_tile, column = number / down;
    Index corner = {low + column / across, rows.start + number % down * TILE,
                    cols.start + column % across * TILE};
    return {corner, rows.stop, cols.stop, group.ranges[K]};
}

// The whole of a kernel. A PLAIN one has only the code for real floats of at least 16 bits, without
// scales or permuted modes, and the other has only the rest. So they can be compiled in parallel.
template <bool PLAIN>
__device__ void compare(const Factors& f, const Matrix& c, const Pattern& c0, const Scalars& scalars,
                        const Step* steps, const Group* groups, u64 group_count, Deviation* out,
                        Listing listing) {
    const Matrix &a = f.a, &b = f.b;
    Tile tile = own_tile(a, c, groups, group_count);
    // The real parts come first, followed by the imaginary parts.
    double sums[2 * SHARE * SHARE] = {};
    float squares[SHARE * SHARE] = {};
    int products = scalars.alpha.re != 0.0 || scalars.alpha.im != 0.0 ? a.parts * b.parts : 0;
#pragma unroll 1
    for (int product = 0; product < products; product++) {
        int i = product / 2, j = product % 2;
        double* part = sums + (i ^ j) * SHARE * SHARE;
        if constexpr (PLAIN) {
            if (a.format == F64) accumulate<F64>(f, tile, i, j, part, squares);
            else if (a.format == F32) accumulate<F32>(f, tile, i, j, part, squares);
            else if (a.format == F16) accumulate<F16>(f, tile, i, j, part, squares);
            else accumulate<BF16>(f, tile, i, j, part, squares);
        } else {
            if (a.mode_count || b.mode_count) accumulate<PERMUTED>(f, tile, i, j, part, squares);
            else if (f.a_scales.values) accumulate<SCALED>(f, tile, i, j, part, squares);
            else accumulate<ANY>(f, tile, i, j, part, squares);
        }
    }
    judge(c, c0, scalars, steps, tile, sums, squares, out, listing);
}
