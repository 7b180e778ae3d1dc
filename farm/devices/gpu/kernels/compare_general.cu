// One of the two kernels that reference.cu implements.

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm_farm_compare_general(Factors f, Matrix c, Pattern c0, Scalars scalars, const Step* steps,
                              const Group* groups, u64 group_count, Deviation* out, Listing listing) {
    compare<false>(f, c, c0, scalars, steps, groups, group_count, out, listing);
}
