#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "tests/support/harness.h"
#include "tests/support/random_case.h"
#include "tests/support/tvm_files.h"

// This program replaces malloc and its kin, which operator new calls too. Tandem is linked into it, but for the CUDA
// plugin; oneDNN and NVIDIA's libraries are not.
namespace {

std::atomic<bool> counting = false;
std::atomic<int> own_allocations = 0;
thread_local bool attributing = false;

// The C and C++ libraries allocate on behalf of their callers.
bool is_go_between(const char* path) {
  return std::strstr(path, "/libc.so") != nullptr || std::strstr(path, "/libstdc++.so") != nullptr;
}

bool is_plugin(const char* path) { return path != nullptr && std::strstr(path, "/libtandem_cuda") != nullptr; }

// Walks out from the allocator, whose own frames are the first two, to the code that wanted the memory.
[[gnu::noinline]] void attribute_allocation() {
  if (!counting || attributing) return;
  attributing = true;
  std::array<void*, 32> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  Dl_info program{};
  dladdr(frames[0], &program);
  for (int frame = 2; frame < depth; ++frame) {
    Dl_info caller{};
    if (dladdr(frames[frame], &caller) != 0 && is_go_between(caller.dli_fname)) continue;
    if (caller.dli_fbase == program.dli_fbase || is_plugin(caller.dli_fname)) ++own_allocations;
    break;
  }
  attributing = false;
}

// On any thread.
int allocations_during(const std::function<void()>& work) {
  own_allocations = 0;
  counting = true;
  work();
  counting = false;
  return own_allocations;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names for its own allocator.
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* memory, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  attribute_allocation();
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  attribute_allocation();
  return __libc_calloc(count, bytes);
}

void* realloc(void* memory, std::size_t bytes) noexcept {
  attribute_allocation();
  return __libc_realloc(memory, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  attribute_allocation();
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  attribute_allocation();
  *memory = __libc_memalign(alignment, bytes);
  return *memory == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tandem::test {

TEST_CASE("the counter sees each kind of allocation, on any thread") {
  std::vector<int> numbers;
  std::string text;
  Tensor tensor;
  CHECK(allocations_during([] {}) == 0);
  CHECK(allocations_during([&] { numbers.resize(100); }) == 1);
  CHECK(allocations_during([&] { text.append(100, 'a'); }) == 1);
  CHECK(allocations_during([&] { tensor = Tensor(TensorType{}); }) == 2);  // The elements, and their owner.

  const int for_a_thread = allocations_during([] { std::thread([] {}).join(); });
  CHECK(allocations_during([&] { std::thread([&] { numbers.resize(1000); }).join(); }) == for_a_thread + 1);
}

TEST_CASE("a Session allocates nothing once it has seen the shapes") {
  const auto remap = Remap::parse(GENERATE("cuda=cpu", "cuda=sim", "cuda=cuda"));
  if (remap.to.type == DeviceType::cuda) gpus(1);
  const Model model = Model::load(TANDEM_EXAMPLES "/digits/model.json", {.remap = {remap}, .cuda_graphs = true});
  Session session(model);
  const std::vector inputs{load_tensor(TANDEM_EXAMPLES "/digits/images.npy")};
  std::vector<Tensor> outputs(model.outputs().size());

  CHECK(allocations_during([&] { session.run(inputs, outputs); }) > 0);
  session.run(inputs, outputs);
  const auto steady_runs = [&] {
    for (int run = 0; run < 5; ++run) session.run(inputs, outputs);
  };
  CHECK(allocations_during(steady_runs) == 0);
  CHECK(error_between(outputs[0], load_tensor(TANDEM_EXAMPLES "/digits/probabilities.npy")) <= 1e-4);
}

TEST_CASE("nor does a pool, with a deadline and a cancellation") {
  const Options options{.remap = {Remap::parse("cuda=cpu")}, .threads = GENERATE(1, 2)};
  SessionPool pool(Model::load(TANDEM_EXAMPLES "/digits/model.json", options));
  const std::vector inputs{load_tensor(TANDEM_EXAMPLES "/digits/images.npy")};
  std::vector<Tensor> outputs(1);
  const RunOptions limits{RunOptions::Clock::time_point::max(), Cancellation()};
  for (int run = 0; run < 2; ++run) pool.run(inputs, outputs, limits);
  CHECK(allocations_during([&] { pool.run(inputs, outputs, limits); }) == 0);
}

TEST_CASE("precompiled code allocates nothing once its workspaces are pooled") {
  const Scratch scratch;
  const std::string graph = tvm_graph({{"x", "", {}, {{{1, 4}, 0}}},
                                       {"r", "reverse", {0}, {{{1, 4}, 1}}},
                                       {"t", "top2", {1}, {{{1, 2}, 2}, {{1, 2}, 3, 1, "int32"}}}},
                                      {2});
  Session session(Model::load(scratch.write("graph.json", graph), {.threads = 2, .lib = tvm_library("llvm")}));
  const std::vector inputs{Tensor::of<float>({1, 4}, {1, 4, 2, 3})};
  std::vector<Tensor> outputs(1);
  for (int run = 0; run < 2; ++run) session.run(inputs, outputs);
  CHECK(allocations_during([&] { session.run(inputs, outputs); }) == 0);
  CHECK(floats_of(outputs[0]) == std::vector<float>{8, 6});
}

TEST_CASE("no kernel of a random graph allocates in a steady-state run") {
  const auto devices =
      GENERATE(std::vector{host_device}, std::vector{host_device, sim0, sim1}, std::vector{host_device, cuda0, cuda1});
  if (devices.back() == cuda1) gpus(2);
  for (unsigned seed = 0; seed < 40; ++seed) {
    RandomCase random(seed, devices);
    random.options.sim = {};
    random.options.threads = 2;
    random.options.cuda_graphs = true;  // cuDNN's frontend, which is compiled into the plugin, allocates in each call.
    Executor executor(std::make_shared<const Program>(random.file.build(), random.options));
    std::vector<Tensor> outputs(random.file.outputs.size());
    for (int run = 0; run < 2; ++run) executor.run(random.inputs, outputs);

    INFO("seed " << seed << '\n' << random.describe());
    CHECK(allocations_during([&] { executor.run(random.inputs, outputs); }) == 0);
  }
}

}  // namespace tandem::test
