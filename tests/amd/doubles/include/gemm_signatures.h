// The signatures of rocBLAS's GEMMs, which the double both declares and defines.

#pragma once

#define FOR_EACH_TYPE(DO)                                                  \
    DO(h, rocblas_half, rocblas_datatype_f16_r)                            \
    DO(s, float, rocblas_datatype_f32_r)                                   \
    DO(d, double, rocblas_datatype_f64_r)                                  \
    DO(c, rocblas_float_complex, rocblas_datatype_f32_c)                   \
    DO(z, rocblas_double_complex, rocblas_datatype_f64_c)

#define SIZES rocblas_handle handle, rocblas_operation a_op, rocblas_operation b_op, int m, int n, int k

#define PLAIN(letter, T)                                                                          \
    rocblas_status rocblas_##letter##gemm(SIZES, const T* alpha, const T* a, int lda, const T* b, \
                                          int ldb, const T* beta, T* c, int ldc)
#define BATCHED(letter, T)                                                                      \
    rocblas_status rocblas_##letter##gemm_batched(SIZES, const T* alpha, const T* const* a,     \
        int lda, const T* const* b, int ldb, const T* beta, T* const* c, int ldc, int batch)
#define STRIDED(letter, T)                                                                      \
    rocblas_status rocblas_##letter##gemm_strided_batched(SIZES, const T* alpha, const T* a,    \
        int lda, int64_t a_step, const T* b, int ldb, int64_t b_step, const T* beta, T* c,      \
        int ldc, int64_t c_step, int batch)

#define TYPED(x) void* x, rocblas_datatype x##_type, int ld##x
#define STEPPED(x) TYPED(x), int64_t x##_step
#define MATRICES(EACH) const void* alpha, const EACH(a), const EACH(b), const void* beta, const EACH(c), EACH(d)
#define TO_RUN rocblas_datatype compute, rocblas_gemm_algo algo, int32_t solution, uint32_t
#define TO_LIST rocblas_datatype compute, rocblas_gemm_algo, uint32_t, int* list, int* count

#define PLAIN_EX(suffix, REST) rocblas_status rocblas_gemm_ex##suffix(SIZES, MATRICES(TYPED), REST)
#define BATCHED_EX(suffix, REST) rocblas_status rocblas_gemm_batched_ex##suffix(SIZES, MATRICES(TYPED), int batch, REST)
#define STRIDED_EX(suffix, REST) rocblas_status rocblas_gemm_strided_batched_ex##suffix(SIZES, MATRICES(STEPPED), int batch, REST)
