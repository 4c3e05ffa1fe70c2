#include <cublasLt.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <csignal>
#include <thread>

#include "base/text.h"
#include "formats/model_file.h"
#include "kernels/portable/movement.h"
#include "tests/cuda/support.h"
#include "tests/support/reachability.h"
#include "tests/support/split_cases.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the hook by which nvcc's code names a kernel.
extern "C" void __cudaRegisterFunction(void**, const char*, char*, const char*, int, uint3*, uint3*, dim3*, dim3*,
                                       int*);

// Shows that each of the stand-ins' rules can fire.
namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

void check_breaks(const std::string& rule, const std::function<void()>& work) {
  CHECK_THAT(join(standins().violations_during(work)), ContainsSubstring(rule));
}

int signal_from(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    close(STDERR_FILENO);
    for (const int signal : {SIGSEGV, SIGABRT}) std::signal(signal, SIG_DFL);
    work();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

struct Workbench {
  standin::Controls& controls = standins();
  Tensor pageable = Tensor::of({64}, Floats(64, 1));
  Tensor host = Tensor::of({64}, Floats(64, 2));
  std::shared_ptr<void> pinned = page_lock(host);
  Tensor memory = on_gpu({DType::float32, {1024}});
  std::shared_ptr<CUstream_st> first = make_stream();
  std::shared_ptr<CUstream_st> second = make_stream();

  cudaError_t copy(const Tensor& to, const Tensor& from, cudaMemcpyKind kind = cudaMemcpyDefault) const {
    return cudaMemcpyAsync(to.data(), from.data(), 4, kind, first.get());
  }
  cudaError_t fill(void* address, std::size_t bytes = 4) const {
    return cudaMemsetAsync(address, 0, bytes, first.get());
  }

  // Null if the capture was voided.
  cudaGraph_t capture(cudaStreamCaptureMode mode, const std::function<void()>& work) const {
    cudaGraph_t graph = nullptr;
    ok(cudaStreamBeginCapture(first.get(), mode));
    work();
    cudaStreamEndCapture(first.get(), &graph);
    return graph;
  }

  ~Workbench() { cudaGetLastError(); }
};

TEST_CASE_METHOD(Workbench, "a broken rule ends the process, as does a host read of device memory", "[standin]") {
  CHECK(signal_from([&] { fill(memory.data()); }) == 0);
  CHECK(signal_from([&] { fill(pageable.data()); }) == SIGABRT);
  CHECK(signal_from([&] { _exit(static_cast<int>(*static_cast<volatile std::byte*>(memory.data()))); }) == SIGSEGV);
}

TEST_CASE_METHOD(Workbench, "stand-in work waits for a synchronize, and needs events between streams", "[standin]") {
  ok(copy(host, memory));
  CHECK(host.values<float>()[0] == 2);
  const auto overwrite = [&] { return cudaMemsetAsync(memory.data(), 0, 4, second.get()); };
  check_breaks("races with a copy", overwrite);
  ok(cudaMemsetAsync(memory.data() + 4, 0, 4, second.get()));

  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ok(cudaStreamWaitEvent(second.get(), event));
  ok(cudaEventRecord(event, first.get()));
  check_breaks("races with a copy", overwrite);  // That wait came before the record.
  ok(cudaStreamWaitEvent(second.get(), event));
  ok(overwrite());
  ok(cudaStreamSynchronize(second.get()));
  CHECK(std::isnan(host.values<float>()[0]));
  ok(cudaEventDestroy(event));
  check_breaks("destroyed", [&] { cudaEventSynchronize(event); });
}

TEST_CASE_METHOD(Workbench, "the stand-ins know which memory an address is in", "[standin]") {
  check_breaks("neither device memory nor pinned", [&] { fill(pageable.data()); });
  check_breaks("past the end", [&] { fill(memory.data() + 1, memory.bytes()); });
  check_breaks("kind of copy", [&] { copy(memory, host, cudaMemcpyDeviceToHost); });
  check_breaks("overlap", [&] { copy(memory, memory); });
  std::byte* const freed = on_gpu(host.type()).data();
  check_breaks("freed", [&] { fill(freed); });

  ok(copy(memory, host));
  check_breaks("still in use", [&] { cudaFree(memory.data()); });
  check_breaks("still in use", [&] { cudaHostUnregister(host.data()); });
  ok(copy(memory, pageable));
  check_breaks("pageable", [&] { fill(memory.data()); });
  ok(copy(memory, pageable));
  ok(cudaStreamSynchronize(first.get()));
  ok(fill(memory.data()));
}

TEST_CASE_METHOD(Workbench, "the stand-ins keep the rules of capture, also between threads", "[standin]") {
  const auto allocate = [] {
    void* block = nullptr;
    if (cudaMalloc(&block, 4) == cudaSuccess) cudaFree(block);
  };
  const auto voids = [&](cudaStreamCaptureMode mode, const std::function<void()>& work) {
    check_breaks("during a capture", [&] { CHECK(capture(mode, work) == nullptr); });
  };
  voids(cudaStreamCaptureModeThreadLocal, allocate);
  voids(cudaStreamCaptureModeThreadLocal, [&] { copy(memory, pageable); });
  voids(cudaStreamCaptureModeRelaxed, [&] { cudaStreamSynchronize(first.get()); });
  voids(cudaStreamCaptureModeGlobal, [&] { std::thread(allocate).join(); });
  voids(cudaStreamCaptureModeThreadLocal, [] { std::thread(cudaDeviceSynchronize).join(); });
  ok(cudaGraphDestroy(capture(cudaStreamCaptureModeThreadLocal, [&] { std::thread(allocate).join(); })));
  check_breaks("default stream", [] { cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeRelaxed); });

  cudaGraph_t graph = nullptr;
  ok(cudaStreamBeginCapture(first.get(), cudaStreamCaptureModeThreadLocal));
  check_breaks("another thread", [&] { std::thread(cudaStreamEndCapture, first.get(), &graph).join(); });

  cudaGraphExec_t executable = nullptr;
  graph = capture(cudaStreamCaptureModeGlobal, [&] { fill(memory.data()); });
  ok(cudaGraphInstantiate(&executable, graph));
  memory = {};
  check_breaks("freed", [&] { cudaGraphLaunch(executable, first.get()); });
  ok(cudaGraphExecDestroy(executable));
  ok(cudaGraphDestroy(graph));
}

// Launches a kernel of this name, on a Move of one element to `target`.
void launch(const char* name, std::byte* target, cudaStream_t stream, dim3 grid = 1, dim3 block = 256) {
  portable::Move move;
  move.arrays[0] = {.data = target, .end = 4, .element_bytes = 4, .access = portable::Access::write};
  portable::Index count = 0;
  void* arguments[] = {&move, &count};
  __cudaRegisterFunction(nullptr, name, nullptr, name, 0, nullptr, nullptr, nullptr, nullptr, nullptr);
  cudaLaunchKernel(static_cast<const void*>(name), grid, block, arguments, 0, stream);
}

constexpr const char* move_kernel = "_ZN6tandem4cuda10each_indexINS_8portable4MoveEEEvT_l";

TEST_CASE_METHOD(Workbench, "the stand-ins check each launch", "[standin]") {
  launch(move_kernel, memory.data(), first.get());
  check_breaks("not listed", [&] { launch("stranger", memory.data(), first.get()); });
  check_breaks("misaligned", [&] { launch(move_kernel, memory.data() + 2, first.get()); });
  check_breaks("grid", [&] { launch(move_kernel, memory.data(), first.get(), 0); });
  check_breaks("grid", [&] { launch(move_kernel, memory.data(), first.get(), {1, 65536}); });
  check_breaks("block is empty or too large", [&] { launch(move_kernel, memory.data(), first.get(), 1, {64, 32}); });
  check_breaks("cudaDeviceReset: this call is not modelled", cudaDeviceReset);
  int value = 0;
  check_breaks("not modelled", [&] { cudaDeviceGetAttribute(&value, cudaDevAttrMaxTexture1DWidth, 0); });
}

TEST_CASE_METHOD(Workbench, "the stand-ins keep GPUs apart", "[standin][two]") {
  gpus(2);
  ok(cudaSetDevice(1));
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, 0));
  check_breaks("different GPUs", [&] { cudaEventRecord(event, first.get()); });
  check_breaks("current GPU", [&] { launch(move_kernel, memory.data(), first.get()); });
  int peers = 0;
  ok(cudaDeviceCanAccessPeer(&peers, 1, 0));
  if (peers == 0) check_breaks("without peer access", [&] { launch(move_kernel, memory.data(), nullptr); });
  ok(cudaEventDestroy(event));
  ok(cudaSetDevice(0));
}

TEST_CASE_METHOD(Workbench, "the stand-in cuBLASLt is column-major, and holds a caller to its promises", "[standin]") {
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtCreate(&handle);
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulPreferenceCreate(&preference);
  const auto layout = [](int rows, int columns, int leading) {
    cublasLtMatrixLayout_t made = nullptr;
    cublasLtMatrixLayoutCreate(&made, CUDA_R_32F, rows, columns, leading);
    return made;
  };
  const auto square = layout(2, 2, 2);
  const auto column = layout(2, 1, 2);
  cublasLtMatmulHeuristicResult_t chosen{};
  const auto choose = [&](cublasLtMatrixLayout_t a) {
    int found = 0;
    cublasLtMatmulAlgoGetHeuristic(handle, operation, a, column, column, column, preference, 1, &chosen, &found);
  };
  std::byte* const base = memory.data();
  const auto multiply = [&](int result_at, int workspace_at = 1024) {
    const float one = 1;
    const float zero = 0;
    cublasLtMatmul(handle, operation, &one, base, square, base, column, &zero, base + result_at, column,
                   base + result_at, column, &chosen.algo, base + workspace_at, 0, nullptr);
  };

  Floats values = {1, 2, 3, 4};
  ok(cudaMemcpy(base, values.data(), 16, cudaMemcpyHostToDevice));
  choose(square);
  multiply(256);
  ok(cudaMemcpy(values.data(), base + 256, 8, cudaMemcpyDeviceToHost));
  CHECK(values == Floats{7, 10, 3, 4});

  check_breaks("leading dimension", [&] { choose(layout(2, 2, 1)); });
  check_breaks("do not match", [&] { choose(column); });
  check_breaks("less aligned", [&] { multiply(272); });
  check_breaks("overlaps", [&] { multiply(0); });
  check_breaks("workspace", [&] { multiply(256, 1040); });
  const std::int64_t too_wide = 1;
  check_breaks("another size", [&] {
    cublasLtMatrixLayoutSetAttribute(square, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &too_wide, sizeof too_wide);
  });
  const cublasOperation_t transposed = CUBLAS_OP_T;
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
  check_breaks("another product", [&] { multiply(256); });
}

std::vector<const Tensor*> addresses_of(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> addresses;
  for (const Tensor& tensor : tensors) addresses.push_back(&tensor);
  return addresses;
}

TEST_CASE("the stand-ins catch each needed wait that is dropped from a real plan", "[standin]") {
  standin::Controls& controls = standins();
  int caught = 0;
  for (const char* name : {"diamond", "explicit_copy", "log_fan"}) {
    const SplitCase split(name);
    const Program program(load_graph(split.graph), {});
    const Plan& good = *program.fixed_plan()->plan;
    std::vector<Tensor> inputs;
    for (const InputSpec& spec : program.compiler().graph().input_specs) inputs.push_back(split.inputs().at(spec.name));
    std::vector<Tensor> outputs;
    for (const Binding& output : good.outputs) outputs.emplace_back(output.type);

    for (int index = 0; index < std::ssize(good.steps); ++index) {
      if (good.steps[index].kind != Step::Kind::wait || good.steps[index].queue == 0) continue;
      const auto plan = std::make_shared<Plan>(good);
      plan->steps.erase(plan->steps.begin() + index);
      plan->segments.clear();
      if (is_safe_by_reachability(*plan)) continue;
      const auto damaged = std::make_shared<LoadedPlan>(plan, program.fixed_plan()->weights);
      SessionResources resources(program);
      resources.make_room_for(*damaged);
      CAPTURE(name, index);
      const auto run = [&] {
        const RunOptions options;
        const std::string where;
        Interrupts interrupts(options, where);
        error_from([&] {
          BoundPlan bound(damaged, resources);
          bound.bind(addresses_of(inputs), addresses_of(outputs));
          bound.run({interrupts, {}, {}});
        });
      };
      CHECK_THAT(join(controls.violations_during(run)), ContainsSubstring("races with"));
      ++caught;
    }
  }
  CHECK(caught >= 6);
}

}  // namespace
}  // namespace tandem::test
