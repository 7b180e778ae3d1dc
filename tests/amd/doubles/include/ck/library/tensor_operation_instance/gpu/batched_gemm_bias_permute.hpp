// A test double of Composable Kernel's instances of the batched contraction with one D tensor.
// Instance 0 needs a k that is a multiple of 8. With FAULT=solution_N, instance N drops a term.

#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "ck/ck.hpp"

namespace ck::tensor_operation::device {

using Numbers = std::vector<index_t>;

struct BaseArgument {
    int instance;
    const half_t *a, *b, *d;
    half_t* e;
    Numbers a_sizes, b_sizes, d_strides, e_sizes, e_strides;

    // Like the real instances, it takes A and B to be packed, whatever their strides are.
    void compute() const {
        int k = a_sizes[3], m = a_sizes[1] * a_sizes[2], n = b_sizes[1] * b_sizes[2] * b_sizes[3];
        bool drops = "solution_" + std::to_string(instance) == (getenv("FAULT") ?: "");
        for (int index = 0; index < a_sizes[0] * m * n; index++) {
            int in_d = 0, in_e = 0, row = index / n, col = index / (m * n) * n + index % n;
            for (int mode = 5, rest = index; mode >= 0; rest /= e_sizes[mode--])
                in_d += rest % e_sizes[mode] * d_strides[mode], in_e += rest % e_sizes[mode] * e_strides[mode];
            float sum = 0;
            for (int i = 0; i < k - drops; i++) sum += (float)a[row * k + i] * (float)b[col * k + i];
            e[in_e] = sum + (float)d[in_d];
        }
    }
};

struct BaseInvoker {
    void Run(const BaseArgument* argument, const StreamConfig& config) {
        std::string name = "kernel_contraction_multiple_d_" + std::to_string(argument->instance);
        launch_work(name.c_str(), 30 - 5 * argument->instance, config.stream_id_, [x = *argument] { x.compute(); });
    }
};

template <int G, int M, int N, int K, typename A, typename B, typename Ds, typename E, typename OnA, typename OnB, typename OnE>
struct DeviceBatchedContractionMultipleD {
    static_assert(G == 1 && M == 2 && N == 3 && K == 1);
    int instance;

    auto MakeArgumentPointer(const void* a, const void* b, std::array<const void*, 1> ds, void* e, const Numbers& a_sizes,
                             const Numbers&, const Numbers& b_sizes, const Numbers&, const std::array<Numbers, 1>&,
                             const std::array<Numbers, 1>& d_strides, const Numbers& e_sizes, const Numbers& e_strides, OnA, OnB, OnE) {
        return std::make_unique<BaseArgument>(instance, (const A*)a, (const B*)b, (const E*)ds[0], (E*)e, a_sizes, b_sizes,
                                              d_strides[0], e_sizes, e_strides);
    }

    bool IsSupportedArgument(const BaseArgument* argument) { return instance || argument->a_sizes[3] % 8 == 0; }
    auto MakeInvokerPointer() { return std::make_unique<BaseInvoker>(); }
};

namespace instance {

template <typename Operation>
struct DeviceOperationInstanceFactory {
    static auto GetInstances() {
        std::vector<std::unique_ptr<Operation>> all;
        for (int instance = 0; instance < 2; instance++) all.push_back(std::make_unique<Operation>(instance));
        return all;
    }
};

}  // namespace instance
}  // namespace ck::tensor_operation::device
