// The part of rocBLAS's interface that gemm-farm and its standalone programs call.

#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdint>

typedef struct _rocblas_handle* rocblas_handle;
struct rocblas_half {
    uint16_t data;
};
struct rocblas_float_complex {
    float x, y;
};
struct rocblas_double_complex {
    double x, y;
};

enum rocblas_status {
    rocblas_status_success, rocblas_status_invalid_handle, rocblas_status_not_implemented,
    rocblas_status_invalid_pointer, rocblas_status_invalid_size, rocblas_status_memory_error,
    rocblas_status_internal_error, rocblas_status_perf_degraded, rocblas_status_invalid_value = 11,
    rocblas_status_continue,
};
enum rocblas_operation { rocblas_operation_none = 111, rocblas_operation_transpose, rocblas_operation_conjugate_transpose };
enum rocblas_datatype {
    rocblas_datatype_f16_r = 150, rocblas_datatype_f32_r, rocblas_datatype_f64_r, rocblas_datatype_f32_c = 154,
    rocblas_datatype_f64_c, rocblas_datatype_i8_r = 160, rocblas_datatype_i32_r = 162, rocblas_datatype_bf16_r = 168,
};
enum rocblas_pointer_mode { rocblas_pointer_mode_host, rocblas_pointer_mode_device };
enum rocblas_atomics_mode { rocblas_atomics_not_allowed, rocblas_atomics_allowed };
enum rocblas_math_mode { rocblas_default_math, rocblas_xf32_xdl_math_op };
enum rocblas_gemm_algo { rocblas_gemm_algo_standard, rocblas_gemm_algo_solution_index };

#include "gemm_signatures.h"

#define DECLARE_TYPED(letter, T, type) PLAIN(letter, T); BATCHED(letter, T); STRIDED(letter, T);

extern "C" {
rocblas_status rocblas_get_version_string(char*, size_t);
rocblas_status rocblas_create_handle(rocblas_handle*);
rocblas_status rocblas_set_stream(rocblas_handle, hipStream_t);
rocblas_status rocblas_set_workspace(rocblas_handle, void*, size_t);
rocblas_status rocblas_set_pointer_mode(rocblas_handle, rocblas_pointer_mode);
rocblas_status rocblas_set_atomics_mode(rocblas_handle, rocblas_atomics_mode);
rocblas_status rocblas_set_math_mode(rocblas_handle, rocblas_math_mode);
FOR_EACH_TYPE(DECLARE_TYPED)
PLAIN_EX(, TO_RUN); BATCHED_EX(, TO_RUN); STRIDED_EX(, TO_RUN);
PLAIN_EX(_get_solutions, TO_LIST); BATCHED_EX(_get_solutions, TO_LIST); STRIDED_EX(_get_solutions, TO_LIST);
}
