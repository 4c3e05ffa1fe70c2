#pragma once

#include <cuda_runtime_api.h>

#include "tests/standins/controls.h"
#include "tests/support/harness.h"

// Tests tagged [cuda] or [conformance] hold on real GPUs and on the stand-ins. Those tagged [standin] need the latter.
namespace tandem::test {

// How many random graphs a test tries. Sanitizers make each many times slower.
#ifdef __SANITIZE_ADDRESS__
inline constexpr unsigned seed_count = 24;
#else
inline constexpr unsigned seed_count = 200;
#endif

// Skips the test unless the program runs on the stand-ins.
standin::Controls& standins();

// Fails the test unless a call of the CUDA runtime succeeded.
void ok(cudaError_t status);

Model load(const GraphBuilder& file, const Options& options = {.threads = 1, .cuda_graphs = true});

// Two runs of several kernels, on `first` and `second`, with a CPU node between them. x is [batch, 32].
GraphBuilder sandwich(DeviceId first, DeviceId second);

// Whether a run of a sandwich on random rows gives the CPU's result. Asserts nothing, so any thread may call it.
bool solves_sandwich(Session& session, const Model& on_the_cpu, std::int64_t batch, std::mt19937& random);

// Memory of the current GPU, as a caller of Tandem would get it.
Tensor on_gpu(const TensorType& type);

std::shared_ptr<CUstream_st> make_stream(unsigned flags = cudaStreamNonBlocking);

// Pins a host tensor while the result lives.
std::shared_ptr<void> page_lock(const Tensor& tensor);

}  // namespace tandem::test
