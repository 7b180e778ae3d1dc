// The types of Composable Kernel that jobs/ck_contraction.cpp uses.

#pragma once

#include <hip/hip_runtime.h>

struct StreamConfig {
    hipStream_t stream_id_;
    bool time_kernel_;
};

namespace ck {

using half_t = _Float16;
using index_t = int32_t;
template <typename...>
struct Tuple {};

namespace tensor_operation::element_wise {
struct Add {};
struct PassThrough {};
}  // namespace tensor_operation::element_wise

}  // namespace ck
