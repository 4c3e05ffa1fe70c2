// Independent branches on several streams.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "planner/verify/verifier.h"
#include "tests/cuda/support.h"
#include "tests/support/reachability.h"

namespace tandem::test {
namespace {

// Towers of products, each with its own input and output, whose tops are also joined.
GraphBuilder product_towers(int count, std::int64_t rows = -1, std::int64_t width = 16) {
  std::mt19937 random;
  GraphBuilder file;
  for (int tower = 0; tower < count; ++tower) {
    std::string top = concat('x', tower);
    file.inputs.push_back(float_input(top, {rows, width}));
    for (int floor = 0; floor < 8; ++floor) {
      const std::string name = concat('t', tower, '_', floor);
      file.constants.emplace_back(name + ".w", random_floats({width, width}, random, -0.4F, 0.4F));
      file.nodes.push_back({name, "MatMul", {std::exchange(top, name), name + ".w"}});
    }
    file.outputs.push_back(top);
  }
  file.nodes.push_back({"all", "Concat", file.outputs, {{"axis", 1}}});
  file.outputs.emplace_back("all");
  return file;
}

int lanes_of(const Plan& plan) { return std::ranges::max(plan.queues, {}, &QueueId::lane).lane + 1; }

const Options with_graphs{.device = cuda0, .threads = 1, .cuda_graphs = true};

TEST_CASE("branches get streams where that is predicted to pay, and the budget has room", "[cuda][lanes]") {
  gpus(1);
  const auto plan_of = [](const GraphBuilder& file, const Options& options = with_graphs) {
    return Compiler(file.build(), options).plan_from_host();
  };
  const Plan spread = plan_of(product_towers(3, 4));
  CHECK(lanes_of(spread) == 3);
  CHECK(spread.segments.size() == 1);
  CHECK(lanes_of(plan_of(product_towers(1, 4))) == 1);
  CHECK(lanes_of(plan_of(product_towers(3, 1 << 16, 128))) == 1);          // Each product fills the GPU.
  CHECK(lanes_of(plan_of(product_towers(3, 4), {.device = cuda0})) == 1);  // The host could not launch them faster.
  CHECK(lanes_of(plan_of(product_towers(3, 4), {.device = sim0, .cuda_graphs = true})) == 1);

  GraphBuilder narrow = product_towers(3, 4);
  for (NodeSpec& node : narrow.nodes) {
    if (node.name.ends_with("_0")) node.inputs[0] = "x0";
  }
  narrow.inputs.resize(1);
  narrow.nodes.back() = {"all", "Sum", narrow.nodes.back().inputs};
  narrow.outputs = {"all"};
  const Plan roomy = plan_of(narrow);
  std::size_t needed = roomy.arenas.back().bytes;
  for (const Weight& weight : roomy.weights) needed += weight.packing.bytes;
  Options options = with_graphs;
  options.budgets = {{cuda0, needed}};
  CHECK(lanes_of(plan_of(narrow, options)) > 1);
  options.budgets = {{cuda0, needed - 1}};
  const Plan tight = plan_of(narrow, options);
  CHECK(lanes_of(tight) == 1);
  CHECK(std::ranges::none_of(tight.weights, &Weight::streamed));
}

TEST_CASE("a run with branches is one CUDA graph, for each size, and survives a failed capture", "[standin][lanes]") {
  standin::Controls& controls = standins();
  const Model model = load(product_towers(5), with_graphs);
  Session session(model);
  Session on_the_cpu(load(product_towers(5)));
  std::mt19937 random;
  const auto check_run = [&](std::int64_t rows) {
    std::map<std::string, Tensor> inputs;
    for (int tower = 0; tower < 5; ++tower) inputs[concat('x', tower)] = random_floats({rows, 16}, random);
    const std::vector<Tensor> expected = on_the_cpu.run(inputs);
    const std::vector<Tensor> outputs = session.run(inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index)
      CHECK(error_between(outputs[index], expected[index]) <= 1e-4);
  };
  for (const int rows : {9, 3}) {
    check_run(rows);
    int launches_left = 12;
    controls.set_launches_fail([&](const std::string& /*name*/) { return --launches_left == 0; });
    check_run(rows);
    controls.set_launches_fail({});
    const standin::Counters before = controls.counters();
    for (int run = 0; run < 2; ++run) check_run(rows);
    CHECK(controls.counters().graph_launches == before.graph_launches + 2);
    CHECK(controls.counters().launches == before.launches);
  }
  CHECK(model.captured_graphs() == 2);
}

TEST_CASE("random branches, some of them on the CPU, give the CPU's answers", "[cuda][lanes]") {
  gpus(1);
  int spread = 0;
  for (unsigned seed = 0; seed < seed_count / 5; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    GraphBuilder file{.inputs = {float_input("v0", {16, 16})}};
    for (unsigned node = 1; node <= 40; ++node) {
      const auto earlier = [&] { return concat('v', node - std::min<unsigned>(node, 4 - random() % 8 / 7)); };
      file.constants.emplace_back(concat('w', node), random_floats({16, 16}, random, -0.4F, 0.4F));
      file.nodes.push_back({concat('v', node), "Gemm", {earlier(), concat('w', node), earlier()}, {{"beta", 0.5F}}});
      if (random() % 3 != 0) file.nodes.back().inputs.pop_back();
      if (random() % 30 == 0) file.nodes.back().pin = host_device;
      if (node > 36 || random() % 20 == 0) file.outputs.push_back(file.nodes.back().name);
    }
    const auto program = std::make_shared<const Program>(file.build(), with_graphs);
    spread += lanes_of(*program->fixed_plan()->plan) > 1 ? 1 : 0;
    CHECK(is_safe_by_reachability(*program->fixed_plan()->plan));
    Executor executor(program);
    for (int run = 0; run < 2; ++run) {
      const std::vector inputs{random_floats({16, 16}, random)};
      const std::vector<Tensor> expected = run_once(file.build(), {.threads = 1}, inputs);
      std::vector<Tensor> outputs(expected.size());
      executor.run(inputs, outputs);
      for (std::size_t index = 0; index < outputs.size(); ++index)
        CHECK(error_between(outputs[index], expected[index]) <= 1e-4);
    }
    CHECK(program->fallbacks().empty());
  }
  CHECK(spread >= static_cast<int>(seed_count / 20));
}

TEST_CASE("the verifier refuses a segment whose lanes do not part and meet within it", "[cuda][lanes]") {
  gpus(1);
  using Catch::Matchers::ContainsSubstring;
  const Plan good = Compiler(product_towers(2, 4).build(), with_graphs).plan_from_host();
  const auto objection_to = [&](std::vector<Segment> segments) {
    Plan plan = good;
    plan.segments = std::move(segments);
    return error_from([&] { verify(plan); }).cause();
  };
  const auto [first, count] = good.segments.at(0);
  CHECK_THAT(objection_to({{first + 1, count - 1}}), ContainsSubstring("waits for an event outside it"));
  CHECK_THAT(objection_to({{first, count / 2}}), ContainsSubstring("ends without a wait"));
  CHECK_THAT(objection_to({{first, count + 1}}), ContainsSubstring("waits for it outside"));
}

TEST_CASE("the stand-ins check the order of the streams of a capture", "[standin][lanes]") {
  using Catch::Matchers::ContainsSubstring;
  standins();
  const Tensor memory = on_gpu({DType::float32, {4}});
  const auto origin = make_stream();
  const auto side = make_stream();
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const auto broken_by = [](const std::function<void()>& work) { return join(standins().violations_during(work)); };
  const auto fill = [&](const auto& stream) { return cudaMemsetAsync(memory.data(), 0, 4, stream.get()); };
  const auto wait = [&](const auto& stream) { return cudaStreamWaitEvent(stream.get(), event, 0); };
  ok(cudaEventRecord(event, side.get()));
  ok(cudaStreamBeginCapture(origin.get(), cudaStreamCaptureModeThreadLocal));
  CHECK_THAT(broken_by([&] { wait(origin); }), ContainsSubstring("from outside"));
  ok(cudaEventRecord(event, origin.get()));
  ok(wait(side));
  ok(fill(side));
  CHECK_THAT(broken_by([&] { fill(origin); }), ContainsSubstring("races with"));
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(origin.get(), &graph) == cudaErrorStreamCaptureUnjoined);
  CHECK_THAT(broken_by([&] { wait(side); }), ContainsSubstring("has ended"));
  ok(cudaEventDestroy(event));
  cudaGetLastError();
}

}  // namespace
}  // namespace tandem::test
