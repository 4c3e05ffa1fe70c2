#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "report/dot.h"
#include "report/page.h"
#include "runtime/compile/cost_model.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

struct Pictures {
  Pictures(const GraphBuilder& builder, const Options& options = {}, const Timing* timing = nullptr) {
    const Compiler compiler(builder.build(), options);
    const PlanSummary summary = explain(compiler);
    const Plan plan = compiler.plan_from_host();
    const Prediction prediction = predict(plan, cost_model(options, compiler.targets()));
    boxes = draw(compiler.graph(), compiler.staging(), plan);
    dot = to_dot(boxes, summary, plan);
    const std::string page = to_html({builder.source, boxes, summary, plan, prediction, {}, {}, timing});
    const std::size_t start = page.find('>', page.find("<script id=\"data\"")) + 1;
    data = nlohmann::json::parse(page.substr(start, page.find('<', start) - start));
  }

  std::vector<Box> boxes;
  std::string dot;
  nlohmann::json data;
};

// The host's "first" feeds two nodes on sim, which fuse, and their result is returned through a view.
GraphBuilder small_split() {
  return {.inputs = {float_input("x", {4, 16})},
          .constants = {{"one", Tensor::of<float>({}, {1})}},
          .nodes = {{"minus_one", "Neg", {"one"}},
                    {"first", "Softmax", {"x"}},
                    {.name = "sum", .op = "Add", .inputs = {"first", "minus_one"}, .pin = sim0},
                    {.name = "relu", .op = "Relu", .inputs = {"sum"}, .pin = sim0},
                    {"flat", "Flatten", {"relu"}},
                    {"unused", "Tanh", {"x"}}},
          .outputs = {"flat"}};
}

}  // namespace

TEST_CASE("a drawing has a box for each kernel and copy, and none for folded or unused nodes", "[pictures]") {
  using Kind = Box::Kind;
  const std::vector<Box> boxes = Pictures(small_split()).boxes;
  REQUIRE(boxes.size() >= 6);
  const std::vector<std::tuple<Kind, std::string, DeviceId, std::vector<int>>> expected{
      {Kind::input, "x", host_device, {}},
      {Kind::kernel, "first", host_device, {1}},
      {Kind::copy, "first", sim0, {}},
      {Kind::kernel, "sum", sim0, {2, 3}},
      {Kind::copy, "relu", host_device, {}}};
  for (int index = 0; index < std::ssize(boxes); ++index) {
    const Box& box = boxes[index];
    CHECK(box.sources == (index > 0 ? std::vector{index - 1} : std::vector<int>{}));
    if (index < std::ssize(expected)) {
      CHECK(std::tuple(box.kind, box.name, box.device, box.nodes) == expected[index]);
    } else {
      CHECK(box.nodes.empty());
    }
  }
  CHECK(boxes.back().kind == Kind::output);
  CHECK(boxes.back().type == "float32[4,16]");
  CHECK(boxes.back().views == std::vector{4});
}

TEST_CASE("a drawing goes on through the later stages", "[pictures]") {
  const std::vector<Box> boxes = Pictures({.inputs = {float_input("x", {8})},
                                           .nodes = {{"where", "NonZero", {"x"}}, {"negated", "Neg", {"where"}}},
                                           .outputs = {"negated"}})
                                     .boxes;
  const Box& negated = boxes.at(boxes.back().sources.at(0));
  CHECK(negated.name == "negated");
  CHECK(negated.kind == Box::Kind::unplanned);
  const Box* box = &negated;
  while (!box->sources.empty()) box = &boxes.at(box->sources.front());
  CHECK(box->kind == Box::Kind::input);
}

TEST_CASE("a page's data says who writes and reads each buffer", "[pictures]") {
  const nlohmann::json data = Pictures(small_split()).data;
  CHECK(data["simulated"] == true);
  std::vector<std::tuple<std::string, int, std::vector<int>, int>> buffers;
  for (const auto& buffer : data["buffers"]) {
    if (buffer["workspace"]) continue;
    CHECK(buffer["bytes"] == 4 * 16 * sizeof(float));
    buffers.emplace_back(buffer["device"], buffer["writer"], buffer["readers"], buffer.value("overwritten_by", -1));
  }
  CHECK(buffers ==
        decltype(buffers){{"cpu:0", 1, {2}, -1}, {"sim:0", 2, {3}, 3}, {"sim:0", 3, {4}, -1}, {"cpu:0", 4, {5}, -1}});
}

TEST_CASE("a page gives a step its measured time only if the profile is of the same plan", "[pictures]") {
  const GraphBuilder graph{.inputs = {float_input("x", {8})}, .nodes = {{"y", "Relu", {"x"}}}, .outputs = {"y"}};
  const std::string profiled = GENERATE("y", "another");
  const Timing timing{.run_ms = {1, 2, 9}, .profile = {{.nodes = {profiled}, .ms = 0.5}}};
  const nlohmann::json data = Pictures(graph, {}, &timing).data;
  CHECK(data["timing"]["median_ms"] == 2);
  CHECK(data["boxes"][1].value("measured_ms", 0.0) == (profiled == "y" ? 0.5 : 0));
}

TEST_CASE("names stay text in a page and in DOT", "[pictures]") {
  const auto [name, shown, in_dot] = GENERATE(table<std::string, std::string, std::string>({
      {"</script><!--", "</script><!--", "</script><!--"},
      {R"(a"];\N\)", R"(a"];\N\)", R"(a\"];\\N\\)"},
      {"&lt;", "&lt;", "&amp;lt;"},
      {std::string("a\n\0b", 4), R"(a\x0a\x00b)", R"(a\\x0a\\x00b)"},
      {"caf\xe9!", R"(caf\xe9!)", R"(caf\\xe9!)"},
      {"層 שכבה", "層 שכבה", "層 שכבה"},
  }));
  const Pictures pictures(
      {.source = name, .inputs = {float_input("x", {8})}, .nodes = {{name, "Relu", {"x"}}}, .outputs = {name}});
  CHECK(pictures.data["model"] == shown);
  CHECK(pictures.data["nodes"][0]["name"] == shown);
  CHECK_THAT(pictures.dot, Catch::Matchers::ContainsSubstring("label=\"" + in_dot + " (Relu)\\n\""));
}

}  // namespace tandem::test
