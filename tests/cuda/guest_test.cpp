// Tandem beside an application's own use of CUDA, and its CUDA graphs.

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <thread>

#include "base/text.h"
#include "tests/cuda/support.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// A GPU sandwich, whose two stretches of GPU steps can be captured.
struct Guest {
  explicit Guest(bool cuda_graphs = false)
      : model(load(sandwich(gpus(1).front(), cuda0), {.threads = 1, .cuda_graphs = cuda_graphs})) {}

  bool solves(std::int64_t batch = 20) { return solves_sandwich(session, reference, batch, random); }
  std::string notes() const { return join(model.plan({{"x", {20, 32}}}).notes); }

  Model model;
  Model reference = load(sandwich(host_device, host_device));
  Session session{model};
  std::mt19937 random;
};

TEST_CASE("another thread may synchronise the GPU at any time", "[cuda]") {
  Guest guest;
  std::atomic<int> failures = 0;
  {
    const std::jthread other([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        failures += cudaDeviceSynchronize() != cudaSuccess ? 1 : 0;
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
    for (int run = 0; run < 40; ++run) CHECK(guest.solves(1 + run / 2));
  }
  CHECK(failures == 0);
}

TEST_CASE("a synchronisation between any two calls fails only under cuda_graphs", "[standin]") {
  standin::Controls& controls = standins();
  const bool cuda_graphs = GENERATE(false, true);
  Guest guest(cuda_graphs);
  controls.set_calls_fail([] {
    cudaDeviceSynchronize();
    cudaGetLastError();
    return false;
  });
  const auto broken = controls.violations_during([&] { CHECK((guest.solves() && guest.solves())); });
  controls.set_calls_fail({});
  CHECK(broken.empty() == !cuda_graphs);
}

TEST_CASE("each stretch of GPU steps is captured when its shapes come again, or when the Session is told to",
          "[cuda]") {
  const bool cuda_graphs = GENERATE(false, true);
  Guest guest(cuda_graphs);
  guest.session.capture();
  CHECK(guest.model.captured_graphs() == 0);
  CHECK(guest.solves());
  CHECK(guest.model.captured_graphs() == 0);
  CHECK(guest.solves());
  CHECK(guest.model.captured_graphs() == (cuda_graphs ? 2 : 0));
  guest.session.capture();
  for (int run = 0; run < 2; ++run) CHECK(guest.solves());
  CHECK(guest.model.captured_graphs() == 2);
  CHECK(guest.notes().empty());
}

TEST_CASE("a capture that fails is noted, and tried twice more", "[standin]") {
  standin::Controls& controls = standins();
  const int failures = GENERATE(0, 2, 3);
  Guest guest(true);
  CHECK(guest.solves());
  controls.set_captures_fail(true);
  for (int run = 0; run < failures; ++run) CHECK(guest.solves());
  controls.set_captures_fail(false);
  CHECK(guest.solves());
  CHECK((guest.notes().find("could not be captured") != std::string::npos) == (failures > 0));

  const standin::Counters warm = controls.counters();
  CHECK(guest.solves());
  CHECK(controls.counters().graph_launches - warm.graph_launches == (failures < 3 ? 2 : 0));
  CHECK((controls.counters().launches == warm.launches) == (failures < 3));
}

// Calls `work` on another thread while this one captures the stream. The capture must survive.
template <class Work>
auto during_capture(cudaStream_t stream, const Work& work) {
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  auto result = std::async(std::launch::async, work);
  result.wait();
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphDestroy(graph));
  return result.get();
}

TEST_CASE("a first run, with its uploads, spares the application's capture of a blocking stream", "[cuda]") {
  Guest guest;
  const auto stream = make_stream(GENERATE(as<unsigned>(), cudaStreamDefault, cudaStreamNonBlocking));
  CHECK(during_capture(stream.get(), [&] {
    const bool solved = guest.solves() && guest.solves();
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    return solved && mode == cudaStreamCaptureModeGlobal;
  }));
}

TEST_CASE("a run that would have to wait for a capture is refused, and spares it", "[cuda]") {
  Guest guest;
  const auto stream = make_stream(cudaStreamDefault);
  if (GENERATE(false, true)) guest.session.use_stream(cuda0, stream.get());
  const std::map<std::string, Tensor> inputs{{"x", on_gpu({DType::float32, {20, 32}})}};
  guest.session.run(inputs);
  CHECK_THAT(error_from([&] { during_capture(stream.get(), [&] { return guest.session.run(inputs); }); }).what(),
             ContainsSubstring("being captured") && ContainsSubstring("use_stream"));
  CHECK(guest.solves());
}

}  // namespace
}  // namespace tandem::test
