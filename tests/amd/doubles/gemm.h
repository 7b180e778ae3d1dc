// The product that the doubles of rocBLAS and hipBLASLt compute, with a choice of faults.
//
// FAULT is read at each call. It is one of the names below, or `solution_N` to make only that
// solution drop a term. SLOWDOWN multiplies the simulated time.

#pragma once

#include <hip/hip_runtime.h>
#include <narrow_floats.h>

#include <complex>
#include <cstdlib>
#include <string>
#include <vector>

typedef std::complex<double> Number;

// The types of hipDataType, and its values for the complex ones.
enum { COMPLEX_32 = 4, COMPLEX_64 = 5 };

inline const FloatLayout* layout_of(int type) {
    return type == HIP_R_16F ? &HALF : type == HIP_R_16BF ? &BFLOAT
         : type == HIP_R_8F_E4M3 ? &OCP_E4M3 : type == HIP_R_8F_E5M2 ? &OCP_E5M2
         : type == HIP_R_8F_E4M3_FNUZ ? &FNUZ_E4M3 : type == HIP_R_8F_E5M2_FNUZ ? &FNUZ_E5M2 : nullptr;
}

inline Number load(const void* x, int type, int64_t i = 0) {
    if (auto layout = layout_of(type))
        return layout->decode(layout->sign() > 128 ? ((uint16_t*)x)[i] : ((uint8_t*)x)[i]);
    if (type == COMPLEX_32) return ((std::complex<float>*)x)[i];
    if (type == COMPLEX_64) return ((Number*)x)[i];
    if (type == HIP_R_64F) return ((double*)x)[i];
    if (type == HIP_R_32F) return ((float*)x)[i];
    return type == HIP_R_8I ? ((int8_t*)x)[i] : ((int32_t*)x)[i];
}

inline void store(const void* x, int type, int64_t i, Number value) {
    auto layout = layout_of(type);
    if (layout && layout->sign() > 128) ((uint16_t*)x)[i] = layout->encode(value.real());
    else if (layout) ((uint8_t*)x)[i] = layout->encode(value.real());
    else if (type == COMPLEX_32) ((std::complex<float>*)x)[i] = value;
    else if (type == COMPLEX_64) ((Number*)x)[i] = value;
    else if (type == HIP_R_64F) ((double*)x)[i] = value.real();
    else if (type == HIP_R_32F) ((float*)x)[i] = value.real();
    else ((int32_t*)x)[i] = value.real();
}

inline bool has_fault(const std::string& name) { return name == (getenv("FAULT") ?: ""); }

// A column-major matrix, or a batch of them.
struct Operand {
    const void* data;
    int type;
    int64_t ld, stride;
    int operation = 111;
    bool is_array = false;

    const void* base(int member) const { return is_array ? ((void* const*)data)[member] : data; }

    int64_t index(int member, int64_t row, int64_t col) const {
        return (is_array ? 0 : member * stride) + (operation == 111 ? row + col * ld : col + row * ld);
    }

    Number at(int member, int64_t row, int64_t col) const {
        Number value = load(base(member), type, index(member, row, col));
        return operation == 113 ? conj(value) : value;
    }

    void set(int member, int64_t row, int64_t col, Number value) const {
        store(base(member), type, index(member, row, col), value);
    }
};

struct Gemm {
    int64_t m, n, k;
    int batch;
    Number alpha, beta;
    Operand a, b, c, d;
    int solution = 0;
    bool may_use_atomics = false;
    // These get the row and the column. The first scales the product, and the second ends the job.
    std::function<double(int64_t, int64_t)> scale;
    std::function<Number(int64_t, int64_t, Number)> epilogue;

    // Returns op(A) with its rows contiguous, or op(B) with its columns contiguous.
    std::vector<Number> lines(const Operand& x, int member, bool is_a) const {
        // The MI200's matrix cores flush subnormal f16 operands.
        bool flushes = x.type == HIP_R_16F && (!strcmp(gpu_architecture(), "gfx90a") || has_fault("flush"));
        std::vector<Number> found;
        for (int64_t line = 0; line < (is_a ? m : n); line++)
            for (int64_t i = 0; i < k; i++) {
                Number value = is_a ? x.at(member, line, i) : x.at(member, i, line);
                found.push_back(flushes && std::fabs(value.real()) < 0x1p-14 ? 0 : value);
            }
        return found;
    }

    void compute(int member) const {
        static int calls;
        bool is_complex = a.type == COMPLEX_32 || a.type == COMPLEX_64, reads = alpha != 0.0 && k;
        bool drops = has_fault("drop_k") || has_fault("solution_" + std::to_string(solution));
        bool short_sums = has_fault("short_sums"), reads_c = beta != 0.0 || has_fault("read_c");
        double wobble = may_use_atomics || has_fault("atomics") ? 1 + ++calls % 2 * 0x1p-23 : 1;
        auto times = [=](Number x, Number y) { return is_complex ? x * y : x.real() * y.real(); };
        std::vector<Number> rows, cols;
        if (reads) rows = lines(a, member, true), cols = lines(b, member, false);
        for (int64_t col = 0; col < n; col++)
            for (int64_t row = 0; row < m; row++) {
                Number sum = 0;
                for (int64_t i = 0; reads && i < k - drops; i++) sum += times(rows[row * k + i], cols[col * k + i]);
                if (short_sums) sum = HALF.decode(HALF.encode(sum.real()));
                if (sum.real() != std::trunc(sum.real())) sum *= wobble;
                sum = times(alpha, sum) * (scale ? scale(row, col) : 1);
                if (reads_c) sum += times(beta, c.at(member, row, col));
                d.set(member, row, col, epilogue ? epilogue(row, col, sum) : sum);
            }
        if (has_fault("overrun")) d.set(member, m, n - 1, 1);
    }

    // Solution 2 is the fastest.
    void launch(hipStream_t stream, std::function<void()> afterwards = [] {}) const {
        std::string name = "Cijk_Ailk_Bljk_MT" + std::to_string(64 + 16 * std::abs(solution)) + "x64x16";
        double microseconds = (30 + 1e-4 * m * n * k * batch) * (solution == 2 ? 0.8 : 1);
        if (has_fault("device_fault")) setenv("FAKE_DEVICE_FAULT", "1", 1);
        launch_work(name.c_str(), microseconds * atof(getenv("SLOWDOWN") ?: "1"), stream, [gemm = *this, afterwards] {
            for (int member = 0; member < gemm.batch; member++) gemm.compute(member);
            afterwards();
        });
    }
};
