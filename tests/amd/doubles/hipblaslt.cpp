// A test double of libhipblaslt. Besides those of gemm.h, it has the faults `no_bias`,
// `swapped_scales` and `no_algorithm`.

#include <hipblaslt/hipblaslt.h>

#include <map>
#include <memory>

#include "gemm.h"

namespace {

// HIPBLASLT_MATMUL_DESC_A_SCALE_MODE, which B's follows, and HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
constexpr int A_SCALE_MODE = 31, OUTER_VECTOR = 3;

struct Descriptor {
    int type;
    int64_t rows, cols, ld;
    std::map<int, int64_t> attributes;

    int64_t operator[](int name) const { return attributes.count(name) ? attributes.at(name) : 0; }
};

const Descriptor& of(const void* descriptor) { return *(const Descriptor*)descriptor; }

template <typename T>
hipblasStatus_t create(T* descriptor, Descriptor value) {
    return *descriptor = (T) new Descriptor(value), HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t destroy(void* descriptor) { return delete (Descriptor*)descriptor, HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t set(void* descriptor, int name, const void* value, size_t size, bool is_wide) {
    if (size != (is_wide ? 8 : 4)) return HIPBLAS_STATUS_INVALID_VALUE;
    ((Descriptor*)descriptor)->attributes[name] = is_wide ? *(int64_t*)value : *(int32_t*)value;
    return HIPBLAS_STATUS_SUCCESS;
}

Operand operand(const void* data, const void* layout, int operation = HIPBLAS_OP_N) {
    return {data, of(layout).type, of(layout).ld, of(layout)[HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET], operation};
}

double gelu_tanh(double x) { return std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }

double gelu_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t + x * (1 - t * t) * std::sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x)) / 2;
}

// Stores the sums of D's rows, of A's rows or of B's columns, if the epilogue asks for them.
void store_gradient(const Gemm& x, int epilogue, const Operand& bias, const std::vector<double>& row_sums) {
    bool of_a = epilogue == HIPBLASLT_EPILOGUE_BGRADA, of_b = epilogue == HIPBLASLT_EPILOGUE_BGRADB;
    if (!of_a && !of_b && epilogue != HIPBLASLT_EPILOGUE_DGELU_BGRAD) return;
    for (int64_t line = 0; line < (of_b ? x.n : x.m); line++) {
        Number sum = of_a || of_b ? 0 : row_sums[line];
        for (int64_t i = 0; (of_a || of_b) && i < x.k; i++) sum += of_a ? x.a.at(0, line, i) : x.b.at(0, i, line);
        bias.set(0, line, 0, sum);
    }
}

}  // namespace

extern "C" {

hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t* handle) { return create(handle, {}); }
hipblasStatus_t hipblasLtGetVersion(hipblasLtHandle_t, int* version) { return *version = 100102, HIPBLAS_STATUS_SUCCESS; }
hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t* made) { return create(made, {}); }
hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t* made, hipblasComputeType_t, hipDataType scalars) { return create(made, {scalars}); }

hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t* made, hipDataType type, uint64_t rows, uint64_t cols, int64_t ld) {
    return create(made, {type, (int64_t)rows, (int64_t)cols, ld});
}

hipblasStatus_t hipblasLtMatrixLayoutDestroy(hipblasLtMatrixLayout_t x) { return destroy(x); }
hipblasStatus_t hipblasLtMatmulDescDestroy(hipblasLtMatmulDesc_t x) { return destroy(x); }
hipblasStatus_t hipblasLtMatmulPreferenceDestroy(hipblasLtMatmulPreference_t x) { return destroy(x); }

hipblasStatus_t hipblasLtMatrixLayoutSetAttribute(hipblasLtMatrixLayout_t x, hipblasLtMatrixLayoutAttribute_t name, const void* value, size_t size) {
    return set(x, name, value, size, name == HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

hipblasStatus_t hipblasLtMatmulPreferenceSetAttribute(hipblasLtMatmulPreference_t x, hipblasLtMatmulPreferenceAttributes_t name, const void* value, size_t size) {
    return set(x, name, value, size, true);
}

hipblasStatus_t hipblasLtMatmulDescSetAttribute(hipblasLtMatmulDesc_t x, hipblasLtMatmulDescAttributes_t name, const void* value, size_t size) {
    return set(x, name, value, size, name == HIPBLASLT_MATMUL_DESC_BIAS_POINTER || (name >= HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER && name <= 12));
}

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(hipblasLtHandle_t, hipblasLtMatmulDesc_t, hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
    hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t, hipblasLtMatmulPreference_t, int wanted, hipblasLtMatmulHeuristicResult_t* results, int* count) {
    *count = has_fault("no_algorithm") ? 0 : wanted < 3 ? wanted : 3;
    for (int i = 0; i < *count; i++) results[i] = {}, results[i].algo.data[0] = i + 1;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t, hipblasLtMatmulDesc_t described, const void* alpha, const void* a, hipblasLtMatrixLayout_t a_layout,
    const void* b, hipblasLtMatrixLayout_t b_layout, const void* beta, const void* c, hipblasLtMatrixLayout_t c_layout, void* d,
    hipblasLtMatrixLayout_t d_layout, const hipblasLtMatmulAlgo_t* algo, void*, size_t, hipStream_t stream) {
    Descriptor operation = of(described);
    const Descriptor &left = of(a_layout), &right = of(b_layout), &output = of(d_layout);
    int a_op = operation[HIPBLASLT_MATMUL_DESC_TRANSA], b_op = operation[HIPBLASLT_MATMUL_DESC_TRANSB];
    int64_t k = a_op == HIPBLAS_OP_N ? left.cols : left.rows;
    bool sizes_fit = left.rows * left.cols == output.rows * k && right.rows * right.cols == k * output.cols;
    if (!c || !sizes_fit || of(c_layout).type != output.type || is_device_memory(alpha)) return HIPBLAS_STATUS_INVALID_VALUE;
    if (has_fault("error")) return HIPBLAS_STATUS_INTERNAL_ERROR;

    Gemm x{output.rows, output.cols, k, (int)output[HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT], load(alpha, operation.type),
           load(beta, operation.type), operand(a, a_layout, a_op), operand(b, b_layout, b_op), operand(c, c_layout),
           operand(d, d_layout), algo->data[0]};
    auto scale = [=](int name, int64_t index) {
        bool is_vector = name != HIPBLASLT_MATMUL_DESC_D_SCALE_POINTER &&
                         operation[A_SCALE_MODE + name - HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER] == OUTER_VECTOR;
        return operation[name] ? ((float*)operation[name])[is_vector ? index : 0] : 1.0;
    };
    x.scale = [=, swapped = has_fault("swapped_scales")](int64_t row, int64_t col) {
        if (swapped) std::swap(row, col);
        return scale(HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER, row) * scale(HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER, col);
    };
    int epilogue = operation[HIPBLASLT_MATMUL_DESC_EPILOGUE];
    Operand bias{(void*)operation[HIPBLASLT_MATMUL_DESC_BIAS_POINTER], (int)operation[HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE]};
    Operand aux{(void*)operation[HIPBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER], output.type, operation[HIPBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD]};
    auto row_sums = std::make_shared<std::vector<double>>(x.m);
    x.epilogue = [=, skips_bias = has_fault("no_bias")](int64_t row, int64_t col, Number sum) {
        auto has = [=](int bits) { return (epilogue & bits) == bits; };
        double value = sum.real();
        if (has(HIPBLASLT_EPILOGUE_BIAS) && !skips_bias) value += bias.at(0, row, 0).real();
        if (has(HIPBLASLT_EPILOGUE_GELU_AUX)) aux.set(0, row, col, value);
        if (has(HIPBLASLT_EPILOGUE_RELU)) value = std::fmax(value, 0);
        if (has(HIPBLASLT_EPILOGUE_GELU)) value *= (1 + gelu_tanh(value)) / 2;
        if (has(HIPBLASLT_EPILOGUE_DGELU)) value *= gelu_slope(aux.at(0, row, col).real());
        (*row_sums)[row] = (col ? (*row_sums)[row] : 0) + value;
        return value * scale(HIPBLASLT_MATMUL_DESC_D_SCALE_POINTER, 0);
    };
    x.launch(stream, [=] { store_gradient(x, epilogue, bias, *row_sums); });
    return HIPBLAS_STATUS_SUCCESS;
}

}  // extern "C"
