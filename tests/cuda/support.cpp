#include "tests/cuda/support.h"

#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>

#include "formats/model_file.h"
#include "tests/conformance/subjects.h"

namespace tandem::test {

// The last, so that with several it is not the one that every thread starts on.
std::vector<Subject> subjects() { return {{gpus(1).back(), {.cuda_graphs = true}}}; }

standin::Controls& standins() {
  void* entry = dlsym(RTLD_DEFAULT, "tandem_standin_controls");
  gpus(1);
  if (entry == nullptr) SKIP("this needs the stand-ins");
  return *reinterpret_cast<decltype(&tandem_standin_controls)>(entry)();
}

void ok(cudaError_t status) {
  if (status != cudaSuccess) FAIL(cudaGetErrorName(status));
}

Model load(const GraphBuilder& file, const Options& options) {
  const Scratch scratch;
  save_graph(file.build(), scratch.path("model.json"));
  return Model::load(scratch.path("model.json"), options);
}

GraphBuilder sandwich(DeviceId first, DeviceId second) {
  std::mt19937 random;
  return {.inputs = {float_input("x", {-1, 32})},
          .constants = {{"w", random_floats({32, 32}, random)}},
          .nodes = {{"a", "MatMul", {"x", "w"}, {}, {}, first},
                    {"b", "Softmax", {"a"}, {}, {}, first},
                    {"c", "Sqrt", {"b"}, {}, {}, host_device},
                    {"d", "MatMul", {"c", "w"}, {}, {}, second},
                    {"e", "Sin", {"d"}, {}, {}, second},
                    {"y", "Add", {"e", "b"}, {}, {}, second}},
          .outputs = {"y"}};
}

bool solves_sandwich(Session& session, const Model& on_the_cpu, std::int64_t batch, std::mt19937& random) {
  const std::map<std::string, Tensor> inputs = {{"x", random_floats({batch, 32}, random)}};
  return error_between(session.run(inputs).at(0), Session(on_the_cpu).run(inputs).at(0)) <= 1e-4;
}

Tensor on_gpu(const TensorType& type) {
  void* memory = nullptr;
  int gpu = 0;
  ok(cudaGetDevice(&gpu));
  ok(cudaMalloc(&memory, type.bytes()));
  return {type, memory, std::shared_ptr<void>(memory, cudaFree), {DeviceType::cuda, gpu}};
}

std::shared_ptr<CUstream_st> make_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return {stream, [](cudaStream_t old) {
            cudaStreamSynchronize(old);
            cudaStreamDestroy(old);
          }};
}

std::shared_ptr<void> page_lock(const Tensor& tensor) {
  ok(cudaHostRegister(tensor.data(), tensor.bytes(), cudaHostRegisterDefault));
  return {tensor.data(), [tensor](void* memory) { cudaHostUnregister(memory); }};
}

}  // namespace tandem::test
