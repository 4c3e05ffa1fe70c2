#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "base/text.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"
#include "tests/support/reachability.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;
constexpr DeviceId cpu = host_device;

// With the input "x" and the constant "c". The last node is the output.
Graph graph_of(const std::vector<NodeSpec>& nodes, std::optional<DeviceId> fallback = {}) {
  return GraphBuilder{.source = "rules.json",
                      .inputs = {float_input("x", {4})},
                      .constants = {{"c", Tensor::of<float>({4}, {1, 2, 3, 4})}},
                      .nodes = nodes,
                      .outputs = {nodes.back().name},
                      .fallback_device = fallback}
      .build();
}

NodeSpec node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
              std::optional<DeviceId> pin = {}, std::optional<std::int64_t> storage_id = {}) {
  return {.name = name, .op = op, .inputs = inputs, .pin = pin, .storage_ids = {storage_id}};
}

PlanSummary summary_of(const Graph& graph, const Options& options = {}) { return explain(Compiler(graph, options)); }

// "a=cpu:0 b=sim:0"
std::string devices_of(const Graph& graph, const Options& options = {}) {
  std::vector<std::string> entries;
  for (const auto& entry : summary_of(graph, options).nodes) entries.push_back(concat(entry.name, '=', entry.device));
  std::ranges::sort(entries);
  return join(entries, " ");
}

std::string refusal_of(const Graph& graph, const Options& options = {}) {
  const Error error = error_from([&] { summary_of(graph, options); });
  CHECK(error.code() != ErrorCode::internal);
  CHECK_FALSE(error.mend().empty());
  return error.what();
}

bool keeps_ids(const Graph& graph, const Options& options) {
  return std::ranges::any_of(summary_of(graph, options).devices,
                             [](const auto& device) { return device.replanned_arena_bytes.has_value(); });
}

std::vector<float> result_of(const Graph& graph, const Options& options = {}) {
  return floats_of(run_once(graph, options, {Tensor::of<float>({4}, {1, -2, 3, -4})}).at(0));
}

// What a plan lets happen at the same time.
class Schedule {
 public:
  explicit Schedule(const Graph& graph)
      : compiler_(graph, {.fuse = false}),
        plan_(compiler_.plan(compiler_.host_inputs())),
        ancestors_(ancestors_of_steps(plan_)) {}

  std::size_t launch(const std::string& name) const {
    return find([&](const Step& step) {
      if (step.kind != Step::Kind::launch) return false;
      const std::vector<int>& nodes = plan_.kernels[step.index].nodes;
      return !nodes.empty() && compiler_.graph().nodes[nodes.back()].name == name;
    });
  }

  std::size_t copy(const std::string& value) const {
    return find([&](const Step& s) { return s.kind == Step::Kind::copy && plan_.transfers[s.index].value == value; });
  }

  bool ordered(std::size_t first, std::size_t then) const { return ancestors_[then][first] != 0; }
  bool together(std::size_t a, std::size_t b) const { return !ordered(a, b) && !ordered(b, a); }

 private:
  std::size_t find(const std::function<bool(const Step&)>& matches) const {
    const auto found = std::ranges::find_if(plan_.steps, matches);
    REQUIRE(found != plan_.steps.end());
    return found - plan_.steps.begin();
  }

  Compiler compiler_;
  Plan plan_;
  std::vector<std::vector<char>> ancestors_;
};

}  // namespace

TEST_CASE("the last rule beats a pin, which beats the fallback device") {
  const Graph graph = graph_of({node("a1", "Neg", {"x"}, sim0), node("a2", "Abs", {"a1"}), node("b", "Neg", {"a2"})});
  CHECK(devices_of(graph) == "a1=sim:0 a2=cpu:0 b=cpu:0");
  CHECK(devices_of(graph, {.device = sim1}) == "a1=sim:0 a2=sim:1 b=sim:1");
  CHECK(devices_of(graph, {.place = {{"a*", sim1}}}) == "a1=sim:1 a2=sim:1 b=cpu:0");
  CHECK(devices_of(graph, {.place = {{"a*", sim1}, {"op:Neg", cpu}}}) == "a1=cpu:0 a2=sim:1 b=cpu:0");
  CHECK(devices_of(graph, {.place = {{"op:Neg", cpu}, {"a?", sim1}}}) == "a1=sim:1 a2=sim:1 b=cpu:0");

  const auto nodes = summary_of(graph, {.place = {{"b", sim1}}}).nodes;
  CHECK(nodes[0].reason == "pinned in the file");
  CHECK_THAT(nodes[1].reason, ContainsSubstring("fallback"));
  CHECK_THAT(nodes[2].reason, ContainsSubstring("b=sim:1"));
}

TEST_CASE("the option's fallback device beats the file's, and a remap applies to both") {
  const Graph graph = graph_of({node("a", "Neg", {"x"}, sim1), node("b", "Abs", {"a"})}, sim0);
  CHECK(devices_of(graph) == "a=sim:1 b=sim:0");
  CHECK(devices_of(graph, {.device = cpu}) == "a=sim:1 b=cpu:0");
  CHECK(devices_of(graph, {.remap = {Remap::parse("sim=cpu")}}) == "a=cpu:0 b=cpu:0");
  CHECK(devices_of(graph, {.device = sim1, .remap = {Remap::parse("sim:1=sim:2")}}) == "a=sim:2 b=sim:2");
}

TEST_CASE("a rule that matches nothing is an error") {
  const Graph graph = graph_of({node("a", "Neg", {"x"})});
  CHECK_THAT(refusal_of(graph, {.place = {{"layer*", sim0}, {"a", sim0}}}), ContainsSubstring("layer*"));
  CHECK_THAT(refusal_of(graph, {.place = {{"op:Conv", sim0}}}), ContainsSubstring("op:Conv"));
}

TEST_CASE("a Copy places the regions on its two sides, which inputs and constants do not join") {
  const Graph graph =
      graph_of({node("a", "Add", {"x", "c"}), copy_node("move", "a", sim0, sim1), node("side", "Mul", {"x", "c"}),
                node("apart", "Sub", {"x", "c"}), node("b", "Add", {"move", "side"})});
  CHECK(devices_of(graph) == "a=sim:0 apart=cpu:0 b=sim:1 move=sim:1 side=sim:1");
  CHECK(result_of(graph) == std::vector<float>{3, -4, 15, -16});
}

TEST_CASE("a region between Copies that disagree is an error naming both") {
  const Graph graph = graph_of({copy_node("up", "x", cpu, sim0), node("a", "Neg", {"up"}), node("b", "Abs", {"a"}),
                                copy_node("down", "b", sim1, cpu)});
  CHECK_THAT(refusal_of(graph), ContainsSubstring("\"up\"") && ContainsSubstring("\"down\""));
}

TEST_CASE("a pin never contradicts a Copy, which then copies nothing") {
  const Graph graph =
      graph_of({node("a", "Neg", {"x"}), copy_node("up", "a", cpu, sim0), node("b", "Abs", {"up"}, cpu)});
  CHECK(devices_of(graph) == "a=cpu:0 b=cpu:0 up=sim:0");
  CHECK(summary_of(graph).copies.empty());
  CHECK(result_of(graph) == std::vector<float>{1, 2, 3, 4});
}

TEST_CASE("a node computed from constants is folded whatever its pin") {
  const Graph graph = graph_of({node("k", "Neg", {"c"}, sim0), node("y", "Add", {"x", "k"})});
  const PlanSummary summary = summary_of(graph);
  CHECK(summary.nodes[0].reason == "folded");
  CHECK(summary.copies.empty());
  CHECK(result_of(graph) == std::vector<float>{0, -4, 0, -8});
}

TEST_CASE("a pin on an absent device is planned as an estimate, and refused for a run") {
  const Graph graph = graph_of({node("a", "Neg", {"x"}, DeviceId{DeviceType::cuda, 99})});
  const PlanSummary summary = summary_of(graph);
  CHECK(summary.devices.back().estimated);
  CHECK_THAT(to_text(summary), ContainsSubstring("estimated"));
  CHECK(error_from([&] { result_of(graph); }).code() == ErrorCode::device_unavailable);
}

TEST_CASE("one storage id on two devices is an error until the ids are discarded") {
  const Graph graph = graph_of({node("a", "Neg", {"x"}, cpu, 7), node("b", "Abs", {"a"}, cpu, 1),
                                node("d", "Neg", {"b"}, sim0, 7), node("y", "Abs", {"d"})});
  CHECK_THAT(refusal_of(graph), ContainsSubstring("7") && ContainsSubstring("sim:0") && ContainsSubstring("cpu:0"));
  CHECK(result_of(graph, {.storage = Storage::replan}) == std::vector<float>{1, 2, 3, 4});
}

TEST_CASE("storage ids that make a writer wait for its own reader are an error") {
  const Graph graph =
      graph_of({node("a", "Neg", {"x"}, cpu, 0), node("b", "Abs", {"x"}, cpu, 0), node("y", "Add", {"a", "b"})});
  CHECK_THAT(refusal_of(graph), ContainsSubstring("\"b\"") && ContainsSubstring("\"y\""));
  CHECK(result_of(graph, {.storage = Storage::replan}) == std::vector<float>{0, 4, 0, 8});
}

TEST_CASE("a writer waits for the readers of the value before it, wherever the file lists them") {
  const Graph graph = graph_of({node("a", "Neg", {"x"}, cpu, 0), node("b", "Abs", {"x"}, cpu, 0),
                                node("reader", "Mul", {"a", "c"}, cpu, 1), node("y", "Add", {"reader", "b"})});
  const Schedule schedule(graph);
  CHECK(schedule.ordered(schedule.launch("reader"), schedule.launch("b")));
  CHECK(result_of(graph, {.fuse = GENERATE(true, false)}) == std::vector<float>{0, 6, -6, 20});
}

TEST_CASE("independent values take turns in file order, wherever the file lists their inputs") {
  const Graph graph =
      graph_of({node("first", "Neg", {"late"}, {}, 0), node("second", "Exp", {"x"}, {}, 0), node("late", "Relu", {"x"}),
                node("reader", "Softmax", {"first"}), node("y", "Add", {"reader", "second"})});
  CHECK(keeps_ids(graph, {}));
}

TEST_CASE("a node that a loader added follows the pin of the node that it serves") {
  NodeSpec added = node("y/before", "Neg", {"x"});
  added.placed_with = "y";
  CHECK(devices_of(graph_of({added, node("y", "Abs", {"y/before"})}), {.place = {{"y", sim0}}}) ==
        "y/before=sim:0 y=sim:0");
}

TEST_CASE("a rule that matches only a Copy gets a note") {
  const Graph graph = graph_of({copy_node("up", "x", cpu, sim0), node("y", "Neg", {"up"})});
  CHECK_THAT(Compiler(graph, {.place = {{"up", sim1}}}).placement().notes.at(0), ContainsSubstring("moves nothing"));
}

TEST_CASE("a matrix product gives the unfused result on extreme constants") {
  constexpr std::int64_t size = 32;
  const auto filled = [](float value) { return Tensor::of({size, size}, std::vector<float>(size * size, value)); };
  const auto scalar = [](float value) { return Tensor::of<float>({}, {value}); };
  const auto result = [&](float x, float w, const std::vector<NodeSpec>& nodes) {
    const GraphBuilder file{.inputs = {float_input("x", {size, size})},
                            .constants = {{"w", filled(w)},
                                          {"nan", filled(NAN)},
                                          {"up", scalar(0x1.8p23F)},
                                          {"down", scalar(-0x1.8p23F)},
                                          {"huge", scalar(0x1p70F)}},
                            .nodes = nodes,
                            .outputs = {"y"}};
    return floats_of(run_once(file.build(), {}, {filled(x)})[0]).back();
  };
  const NodeSpec product = node("m", "MatMul", {"x", "w"});
  CHECK(result(0.1F, 1, {product, node("a", "Add", {"m", "up"}), node("y", "Add", {"a", "down"})}) == 3);
  CHECK(result(0x1p-70F, 0x1p70F, {product, node("y", "Mul", {"m", "huge"})}) == size * 0x1p70F);
  CHECK(result(1, 1, {{"y", "Gemm", {"x", "w", "nan"}, {{"beta", 0.0F}}}}) == size);
}

TEST_CASE("storage ids survive a remap, and no other change of placement") {
  const Graph graph = graph_of({node("a", "Neg", {"x"}, sim0, 0), node("b", "Abs", {"a"}, sim0, 1),
                                node("d", "Neg", {"b"}, sim0, 2), node("y", "Abs", {"d"})});
  CHECK(keeps_ids(graph, {}));
  CHECK(keeps_ids(graph, {.remap = {Remap::parse("sim:0=sim:1")}}));
  CHECK_FALSE(keeps_ids(graph, {.storage = Storage::replan}));
  CHECK_FALSE(keeps_ids(graph, {.place = {{"b", cpu}}}));
  CHECK_FALSE(keeps_ids(graph, {.device = sim1}));

  const PlanSummary summary = summary_of(graph, {.fuse = false});
  CHECK(summary.devices.back().arena_bytes == 2 * buffer_alignment);        // Two pools are live at a time.
  CHECK(summary.devices.back().replanned_arena_bytes == buffer_alignment);  // All in place.
  CHECK_THAT(to_text(summary), ContainsSubstring("replanning would save"));
}

TEST_CASE("branches on the CPU and on devices run together, whichever the file lists first") {
  std::vector<NodeSpec> nodes{node("here", "Abs", {"x"}, cpu), node("there", "Neg", {"x"}, sim0),
                              node("yonder", "Relu", {"x"}, sim1)};
  std::ranges::rotate(nodes, nodes.begin() + GENERATE(0, 1, 2));
  nodes.push_back(node("y", "Sum", {"here", "there", "yonder"}, cpu));
  const Schedule schedule(graph_of(nodes));
  CHECK(schedule.together(schedule.launch("here"), schedule.launch("there")));
  CHECK(schedule.together(schedule.launch("here"), schedule.launch("yonder")));
  CHECK(schedule.together(schedule.launch("there"), schedule.launch("yonder")));
}

TEST_CASE("copies overlap the compute of both their devices") {
  const Schedule schedule(
      graph_of({node("a", "Abs", {"x"}, cpu), node("busy_cpu", "Neg", {"a"}, cpu), node("b", "Neg", {"a"}, sim0),
                node("busy_sim", "Abs", {"b"}, sim0), node("y", "Sum", {"busy_cpu", "b", "busy_sim"}, cpu)}));
  CHECK(schedule.together(schedule.copy("a"), schedule.launch("busy_cpu")));
  CHECK(schedule.together(schedule.copy("b"), schedule.launch("busy_sim")));
  CHECK(schedule.ordered(schedule.copy("a"), schedule.launch("b")));
}

}  // namespace tandem::test
