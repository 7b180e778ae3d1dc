// Matrix-vector products modulo 2^64, for Device.checksums_agree. A complex number is a pair of
// such integers.

struct Pair {
    u64 re, im;
};

__device__ Pair times(Pair x, Pair y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

// sums[member, row] += factor * (x[member, row, col] - c0_factor * c0) * weights[member, col]
struct Weighing {
    // If `weights` is null, the weights are odd hashes of `key`. If `weight_step` is 0, all members
    // of a batch use the same weights.
    const u64* weights;
    u64 key, weight_step;
    // If `sum_step` is 0, the members share one vector of sums, because their rows differ.
    u64* sums;
    u64 sum_step;
    // The columns of each row are interleaved among `shares` threads.
    u64 members, shares;
    Pair factor, c0_factor;
    // Set to a nonzero value if an element is not an integer.
    u64* flaw;
    // If there are groups, the second dimension of the grid selects one, and `members` is 1. The
    // rows and the columns of x are these dimensions of a group.
    const Group* groups;
    u64 row_dimension, col_dimension;
    Scales scales;
};

// Returns one thread's part of a row's sum. A negative FORMAT selects the general code, for a
// matrix that is complex, has a C0 or scales, or has a less common format.
template <int FORMAT>
__device__ Pair weigh_share(const Matrix& x, const Weighing& w, const Pattern& c0, Index at,
                            u64 col_stop) {
    int format = FORMAT < 0 ? (int)x.format : FORMAT, parts = FORMAT < 0 ? x.parts : 1;
    u64 position = position_of(x, at), step = x.row_major ? w.shares : w.shares * x.ld;
    const u64* weights = w.weights + at.member * w.weight_step * parts;
    Pair sum = {};
    bool whole = true;
    auto integer = [&](u64 part) {
        double value = decode(format, load_bits(x.start, format, position * parts + part));
        if (FORMAT < 0 && w.scales.values) value *= scale_of(w.scales, at);
        long long rounded = value;
        whole &= rounded == value && fabs(value) < 0x1p53;
        return (u64)rounded;
    };
#pragma unroll(FORMAT < 0 ? 1 : 4)
    for (; at.col < col_stop; at.col += w.shares, position += step) {
        Pair value = {integer(0), parts > 1 ? x.conjugated ? -integer(1) : integer(1) : 0};
        if (FORMAT < 0 && (w.c0_factor.re || w.c0_factor.im)) {
            Complex was = generated(c0, format, parts, index_of(x, stored(x, at)));
            Pair part = times(w.c0_factor, {(u64)(long long)was.re, (u64)(long long)was.im});
            value = {value.re - part.re, value.im - part.im};
        }
        Pair weight = {w.weights ? weights[at.col * parts] : hashed(w.key, at.col) | 1,
                       w.weights && parts > 1 ? weights[at.col * 2 + 1] : 0};
        Pair term = times(value, weight);
        sum = {sum.re + term.re, sum.im + term.im};
    }
    if (!whole) *w.flaw = 1;
    return times(w.factor, sum);
}

// Adjacent threads read adjacent addresses.
extern "C" __global__ void gemm_farm_weigh(Matrix x, Weighing w, Pattern c0) {
    Range rows = {0, x.rows}, cols = {0, x.cols};
    if (w.groups) {
        rows = w.groups[blockIdx.y].ranges[w.row_dimension];
        cols = w.groups[blockIdx.y].ranges[w.col_dimension];
    }
    u64 height = rows.stop - rows.start, a_member = height * w.shares, count = w.members * a_member;
    int format = x.parts > 1 || w.c0_factor.re || w.scales.values ? -1 : (int)x.format;
    // All threads of a warp iterate together, so that they can add up their sums before writing.
    for (u64 task = thread_number(); task / WARP * WARP < count; task += thread_count()) {
        u64 member = task / a_member, rest = task - member * a_member;
        Index at = x.row_major ? Index{member, rest / w.shares, rest % w.shares}
                               : Index{member, rest % height, rest / height};
        at = {at.member + blockIdx.y, at.row + rows.start, at.col + cols.start};
        Pair sum = task >= count    ? Pair{}
                   : format == F32  ? weigh_share<F32>(x, w, c0, at, cols.stop)
                   : format == F16  ? weigh_share<F16>(x, w, c0, at, cols.stop)
                   : format == BF16 ? weigh_share<BF16>(x, w, c0, at, cols.stop)
                                    : weigh_share<-1>(x, w, c0, at, cols.stop);
        u64 target = at.member * w.sum_step + at.row;
        if (is_uniform(target)) {
            sum = {warp_sum(sum.re), warp_sum(sum.im)};
            if (threadIdx.x % WARP) continue;
        }
        if (sum.re) atomicAdd(w.sums + target * x.parts, sum.re);
        if (sum.im) atomicAdd(w.sums + target * x.parts + 1, sum.im);
    }
}

extern "C" __global__ void gemm_farm_any_nonzero(const u64* values, u64 count, u64* found) {
    for (u64 i = thread_number(); i < count; i += thread_count())
        if (values[i]) *found = 1;
}
