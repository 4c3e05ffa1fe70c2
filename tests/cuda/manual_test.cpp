#include <catch2/catch_test_macros.hpp>

#include "tests/cuda/support.h"

namespace tandem::test {

TEST_CASE("the code in docs/gpu.md classifies digits that are on the GPU", "[cuda]") {
  gpus(1);
  ok(cudaSetDevice(0));
  const std::string digits = examples_folder() + "/digits/";
  const Tensor pixels = load_tensor(digits + "images.npy");
  const Tensor expected = load_tensor(digits + "probabilities.npy");
  const Tensor pixels_on_gpu = on_gpu(pixels.type());
  const Tensor scores_on_gpu = on_gpu(expected.type());
  const auto own_stream = make_stream();

  Session session(Model::load(digits + "model.json", {.threads = 1}));
  void* images = pixels_on_gpu.data();
  void* scores = scores_on_gpu.data();
  cudaStream_t stream = own_stream.get();
  const auto pinned = page_lock(pixels);
  ok(cudaMemcpyAsync(images, pixels.data(), pixels.bytes(), cudaMemcpyHostToDevice, stream));

#include "gpu.inc"

  const Tensor actual(expected.type());
  ok(cudaMemcpyAsync(actual.data(), scores, actual.bytes(), cudaMemcpyDeviceToHost, stream));
  ok(cudaStreamSynchronize(stream));
  CHECK(error_between(actual, expected) <= 1e-4);
}

}  // namespace tandem::test
