// A test double of librocblas. It checks its arguments in the order in which rocBLAS does.

#include <rocblas/rocblas.h>

#include "gemm.h"
#include "include/gemm_signatures.h"

#ifndef VERSION
#define VERSION "5.0.2.0123abcd"
#endif

struct _rocblas_handle {
    hipStream_t stream;
    rocblas_pointer_mode pointer_mode;
    rocblas_atomics_mode atomics = rocblas_atomics_allowed;
    rocblas_math_mode math;
};

namespace {

// Solutions are listed in no particular order, and some have negative indices.
constexpr int SOLUTIONS[] = {2, -5, 1};

int hip_type(rocblas_datatype type) {
    switch (type) {
        case rocblas_datatype_f16_r: return HIP_R_16F;
        case rocblas_datatype_bf16_r: return HIP_R_16BF;
        case rocblas_datatype_f32_r: return HIP_R_32F;
        case rocblas_datatype_f64_r: return HIP_R_64F;
        case rocblas_datatype_f32_c: return COMPLEX_32;
        case rocblas_datatype_f64_c: return COMPLEX_64;
        case rocblas_datatype_i8_r: return HIP_R_8I;
        case rocblas_datatype_i32_r: return HIP_R_32I;
        default: abort();
    }
}

rocblas_status run(rocblas_handle handle, Gemm x, const void* alpha, const void* beta, rocblas_datatype compute) {
    if (!handle) return rocblas_status_invalid_handle;
    bool on_device = handle->pointer_mode == rocblas_pointer_mode_device;
    for (const void* scalar : {alpha, beta})
        if (scalar && is_device_memory(scalar) != on_device) abort();
    // rocBLAS copies scalars from the device, and waits for them.
    if (on_device && hipStreamSynchronize(handle->stream)) return rocblas_status_internal_error;
    bool are_short = x.a.ld < (x.a.operation == 111 ? x.m : x.k) || x.b.ld < (x.b.operation == 111 ? x.k : x.n) || x.c.ld < x.m;
    if (x.m < 0 || x.n < 0 || x.k < 0 || x.batch < 0 || are_short)
        return has_fault("wrong_status") ? rocblas_status_invalid_value : rocblas_status_invalid_size;
    if (!x.m || !x.n || !x.batch) return rocblas_status_success;
    if (!beta || !x.d.data || (x.k && !alpha)) return rocblas_status_invalid_pointer;
    x.alpha = x.k ? load(alpha, hip_type(compute)) : 0, x.beta = load(beta, hip_type(compute));
    if (x.alpha != 0.0 && (!x.a.data || !x.b.data)) return rocblas_status_invalid_pointer;
    if (!is_device_memory(x.d.data)) abort();
    if (const char* status = getenv("ROCBLAS_STATUS"); status && atoi(status) != rocblas_status_perf_degraded)
        return rocblas_status(atoi(status));
    x.may_use_atomics = handle->atomics == rocblas_atomics_allowed;
    x.launch(handle->stream);
    return getenv("ROCBLAS_STATUS") ? rocblas_status_perf_degraded : rocblas_status_success;
}

rocblas_status list_solutions(const void* alpha, int* list, int* count) {
    // rocBLAS reads the scalars on the host here, in either pointer mode.
    if (is_device_memory(alpha)) abort();
    for (int i = 0; list && i < *count; i++) list[i] = SOLUTIONS[i];
    return *count = std::size(SOLUTIONS), rocblas_status_success;
}

}  // namespace

#define OPERAND(x, type, step, operation, is_array) Operand{x, hip_type(type), ld##x, step, operation, is_array}

#define RUN_TYPED(type, batch, a_step, b_step, c_step, is_array)                                     \
    {                                                                                                \
        Operand output = OPERAND(c, type, c_step, 111, is_array);                                    \
        return run(handle, {m, n, k, batch, 0, 0, OPERAND(a, type, a_step, a_op, is_array),          \
                            OPERAND(b, type, b_step, b_op, is_array), output, output}, alpha, beta, type); \
    }
#define DEFINE_TYPED(letter, T, type)                        \
    PLAIN(letter, T) RUN_TYPED(type, 1, 0, 0, 0, false)      \
    BATCHED(letter, T) RUN_TYPED(type, batch, 0, 0, 0, true) \
    STRIDED(letter, T) RUN_TYPED(type, batch, a_step, b_step, c_step, false)

#define RUN_EX(batch, a_step, b_step, c_step, d_step, is_array)                                            \
    {                                                                                                      \
        return run(handle, {m, n, k, batch, 0, 0, OPERAND(a, a_type, a_step, a_op, is_array),              \
                            OPERAND(b, b_type, b_step, b_op, is_array), OPERAND(c, c_type, c_step, 111, is_array), \
                            OPERAND(d, d_type, d_step, 111, is_array), algo ? solution : 0}, alpha, beta, compute); \
    }

extern "C" {

rocblas_status rocblas_get_version_string_size(size_t* size) { return *size = sizeof VERSION, rocblas_status_success; }

rocblas_status rocblas_get_version_string(char* text, size_t size) {
    return size < sizeof VERSION ? rocblas_status_invalid_size : (strcpy(text, VERSION), rocblas_status_success);
}

rocblas_status rocblas_create_handle(rocblas_handle* handle) { return *handle = new _rocblas_handle{}, rocblas_status_success; }
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) { return handle->stream = stream, rocblas_status_success; }

rocblas_status rocblas_set_workspace(rocblas_handle, void* memory, size_t) {
    return is_device_memory(memory) ? rocblas_status_success : rocblas_status_invalid_pointer;
}

rocblas_status rocblas_set_pointer_mode(rocblas_handle handle, rocblas_pointer_mode mode) { return handle->pointer_mode = mode, rocblas_status_success; }
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode) { return handle->atomics = mode, rocblas_status_success; }
rocblas_status rocblas_get_math_mode(rocblas_handle handle, rocblas_math_mode* mode) { return *mode = handle->math, rocblas_status_success; }

// rocBLAS ignores a mode that the GPU lacks.
rocblas_status rocblas_set_math_mode(rocblas_handle handle, rocblas_math_mode mode) {
    if (!mode || !strcmp(gpu_architecture(), "gfx942")) handle->math = mode;
    return rocblas_status_success;
}

FOR_EACH_TYPE(DEFINE_TYPED)
PLAIN_EX(, TO_RUN) RUN_EX(1, 0, 0, 0, 0, false)
BATCHED_EX(, TO_RUN) RUN_EX(batch, 0, 0, 0, 0, true)
STRIDED_EX(, TO_RUN) RUN_EX(batch, a_step, b_step, c_step, d_step, false)
PLAIN_EX(_get_solutions, TO_LIST) { return list_solutions(alpha, list, count); }
BATCHED_EX(_get_solutions, TO_LIST) { return list_solutions(alpha, list, count); }
STRIDED_EX(_get_solutions, TO_LIST) { return list_solutions(alpha, list, count); }

}  // extern "C"
