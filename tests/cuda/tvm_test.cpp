#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "kernels/cuda/driver.h"
#include "kernels/registry.h"
#include "tests/cuda/support.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {
namespace {

std::string loaded_ptx() { return read_text(tvm_folder() + "/loaded_kernels.ptx"); }

Model load_tvm(const std::string& graph, const std::string& library, const Options& options = {.threads = 1}) {
  Options with_library = options;
  const Scratch scratch;
  with_library.lib = scratch.write("lib.so", library);
  return Model::load(scratch.write("graph.json", graph), with_library);
}

// 72 * x, backwards.
std::string tvm_split_graph() {
  return tvm_graph({{"x", "", {}, {{{5}, 0}}},
                    {"a", "reverse", {0}, {{{5}, 1}}},
                    {"up", "__copy", {1}, {{{5}, 2, 2}}},
                    {"b", "times_six", {2}, {{{5}, 3, 2}}},
                    {"c", "times_six", {3}, {{{5}, 2, 2}}},
                    {"down", "__copy", {4}, {{{5}, 1}}}},
                   {5});
}

}  // namespace

TEST_CASE("a TVM library's CUDA kernels run on each Session's stream, and are captured", "[cuda]") {
  const Options options{.remap = {{cuda0, gpus(1).back()}}, .threads = 1, .cuda_graphs = true};
  const Model model = load_tvm(tvm_split_graph(), tvm_library_with({tvm_cuda_module(loaded_ptx())}), options);
  std::array sessions{Session(model), Session(model)};
  for (const float last : {5.0F, 6.0F, 7.0F}) {
    for (Session& session : sessions) {
      const Tensor y = session.run({{"x", Tensor::of<float>({5}, {1, 2, 3, 4, last})}})[0];
      CHECK(floats_of(y) == std::vector<float>{72 * last, 288, 216, 144, 72});
    }
  }
  CHECK(model.captured_graphs() == 2);
}

TEST_CASE("a TVM library leaves nothing behind on a GPU", "[standin]") {
  const standin::Counters before = standins().counters();
  Session(load_tvm(tvm_split_graph(), tvm_library_with({tvm_cuda_module(loaded_ptx())})))
      .run({{"x", Tensor::of<float>({5}, {1, 2, 3, 4, 5})}});
  CHECK(standins().counters().launches == before.launches + 4);
  CHECK(standins().counters().live_objects == before.live_objects);
}

TEST_CASE("an older TVM graph goes to the GPU if its library has CUDA code", "[cuda]") {
  gpus(1);
  const std::string graph = tvm_graph({{"x", "", {}, {{{2}, 0}}}, {"y", "times_six", {0}, {{{2}, 1}}}}, {1});
  const Model model =
      load_tvm(replaced(graph, "device_index", "dtype"), tvm_library_with({tvm_cuda_module(loaded_ptx())}));
  CHECK(floats_of(Session(model).run({{"x", Tensor::of<float>({2}, {1, 2})}})[0]) == std::vector<float>{6, 12});
}

TEST_CASE("the caller's tensors on a GPU need not be aligned as TVM's code assumes", "[cuda]") {
  gpus(1);
  const std::string graph = tvm_graph({{"x", "", {}, {{{2}, 0, 2}}}, {"y", "times_six", {0}, {{{2}, 1, 2}}}}, {1});
  Session session(
      load_tvm(graph, tvm_library_with({tvm_cuda_module(loaded_ptx())}), {.storage = Storage::replan, .threads = 1}));
  std::array<float, 5> floats{0, 1, 2, 0, 0};
  const Tensor memory = on_gpu({DType::float32, {5}});
  ok(cudaMemcpy(memory.data(), floats.data(), sizeof floats, cudaMemcpyHostToDevice));
  const std::vector inputs{Tensor({DType::float32, {2}}, memory.data() + 4, nullptr, cuda0)};
  std::vector outputs{Tensor({DType::float32, {2}}, memory.data() + 12, nullptr, cuda0)};
  session.run(inputs, outputs);
  ok(cudaMemcpy(floats.data(), memory.data(), sizeof floats, cudaMemcpyDeviceToHost));
  CHECK(floats == std::array<float, 5>{0, 1, 2, 6, 12});
}

TEST_CASE("a loaded kernel gets its dynamic shared memory on top of its static", "[cuda]") {
  gpus(1);
  const auto module = cuda::driver().load(0, {loaded_ptx(), {{"pass_on", {}, {GpuModule::Extent::shared_bytes}}}});
  const auto device = open_device(cuda0, {});
  const auto queue = device->make_queue();
  const Memory result = device->allocate(sizeof(float));
  for (const unsigned bytes : {20U << 10, 60U << 10}) {
    void* to = result.get();
    int last = static_cast<int>(bytes / sizeof(float)) - 1;
    void* parameters[] = {static_cast<void*>(&to), &last};
    module->launch(0, {{1, 1, 1}, {2, 1, 1}, bytes}, parameters, *queue);
    queue->drain();
    const Tensor twice({DType::float32, {}});
    device->read(twice.data(), result.get(), twice.bytes());
    CHECK(twice.values<float>()[0] == static_cast<float>(2 * last));
  }
}

TEST_CASE("CUDA code that is absent or does not load is refused at load", "[standin]") {
  standins();
  const auto complaint = [](const std::vector<std::string>& records) {
    return std::string(error_from([&] { load_tvm(tvm_split_graph(), tvm_library_with(records)); }).what());
  };
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(complaint({}), ContainsSubstring(R"(node "b" (tvm_op): the library has no CUDA code)"));
  CHECK_THAT(complaint({tvm_cuda_module("not PTX")}),
             ContainsSubstring(R"(node "b")") && ContainsSubstring("cannot load the model's CUDA code"));
  CHECK_THAT(complaint({tvm_cuda_module(".version 8.0")}), ContainsSubstring(R"(the CUDA kernel "scale_kernel")"));
}

}  // namespace tandem::test
