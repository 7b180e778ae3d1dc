/* A BLAS that has only Fortran's sgemm_. It leaves out the last term if k is odd. */

void sgemm_(const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
            const float *beta, float *c, const int *ldc) {
    for (int j = 0; j < *n; j++)
        for (int i = 0; i < *m; i++) {
            float sum = 0, *result = &c[i + j * *ldc];
            for (int l = 0; l < *k - *k % 2; l++)
                sum += a[*op_a == 'N' ? i + l * *lda : l + i * *lda] *
                       b[*op_b == 'N' ? l + j * *ldb : j + l * *ldb];
            *result = *alpha * sum + (*beta == 0 ? 0 : *beta * *result);
        }
}
