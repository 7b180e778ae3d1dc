// A C interface to Composable Kernel's batched contraction, E = A B + D, for ck_contraction.py.

#include <array>
#include <memory>
#include <vector>

#include "ck/ck.hpp"
#include "ck/library/tensor_operation_instance/gpu/batched_gemm_bias_permute.hpp"

namespace {

namespace device = ck::tensor_operation::device;
using ck::tensor_operation::element_wise::Add;
using ck::tensor_operation::element_wise::PassThrough;
using Half = ck::half_t;

// The numbers of modes for which Composable Kernel's library has instances.
constexpr int G = 1, M = 2, N = 3, K = 1;

using Operation = device::DeviceBatchedContractionMultipleD<G, M, N, K, Half, Half, ck::Tuple<Half>,
                                                            Half, PassThrough, PassThrough, Add>;

const auto& instances() {
    static const auto all =
        device::instance::DeviceOperationInstanceFactory<Operation>::GetInstances();
    return all;
}

}  // namespace

extern "C" int instance_count() { return instances().size(); }

// Launches one instance, and returns false if it does not support the problem. `layout` has the
// sizes and then the strides of A[G, M, K], B[G, N, K], D[G, M, N] and E[G, M, N], in turn.
extern "C" bool contract(int instance, const void* a, const void* b, const void* d, void* e,
                         const int* layout, hipStream_t stream) {
    std::vector<std::vector<ck::index_t>> lists;
    for (int rank : {G + M + K, G + N + K, G + M + N, G + M + N})
        for (int list = 0; list < 2; list++, layout += rank) lists.emplace_back(layout, layout + rank);
    Operation& operation = *instances().at(instance);
    auto argument = operation.MakeArgumentPointer(a, b, {d}, e, lists[0], lists[1], lists[2],
                                                  lists[3], {lists[4]}, {lists[5]}, lists[6],
                                                  lists[7], PassThrough{}, PassThrough{}, Add{});
    if (!operation.IsSupportedArgument(argument.get())) return false;
    operation.MakeInvokerPointer()->Run(argument.get(), StreamConfig{stream, false});
    return true;
}
