#include "graph/builder.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"

namespace tandem {
namespace {

using Catch::Matchers::ContainsSubstring;

GraphBuilder file_of(std::vector<NodeSpec> nodes) {
  return {.source = "m.json", .inputs = {{"input"}}, .nodes = std::move(nodes), .outputs = {"y"}};
}

TEST_CASE("Items are sorted by their dependencies, ties by number") {
  CHECK(sort_by_dependencies({{2, 2}, {}, {}, {0}}).items == std::vector{1, 2, 0, 3});
  CHECK(sort_by_dependencies({{1}, {2}, {4, 3}, {1}, {}}).cycle == std::vector{1, 2, 3});
  CHECK(sort_by_dependencies({{0}}).cycle == std::vector{0});
}

TEST_CASE("The members of a group take turns by number, unless one depends on another") {
  // 0 waits for 2, so 1 would come first.
  CHECK(sort_with_ordered_groups({{2}, {}, {}}, {}).items == std::vector{1, 2, 0});
  CHECK(sort_with_ordered_groups({{2}, {}, {}}, {{0, 1}}).items == std::vector{2, 0, 1});
  CHECK(sort_with_ordered_groups({{2}, {}, {1}}, {{0, 1}}).items == std::vector{1, 2, 0});
  CHECK(sort_with_ordered_groups({{}, {3}, {0}, {0}}, {{1, 2}}).items == std::vector{0, 3, 1, 2});
}

TEST_CASE("A builder orders nodes, finds weights and completes attributes") {
  GraphBuilder file = file_of({{"y", "Clip", {"a", "", "w"}}, {"a", "HardSigmoid", {"input", ""}, {{"alpha", 2}}}});
  file.find_weight = [](const std::string& name) { return name == "w" ? Tensor::of<float>({}, {6}) : Tensor(); };
  const Graph graph = file.build();
  const Node& first = graph.nodes.at(0);
  const Node& second = graph.nodes.at(1);
  CHECK(graph.locate(first) == "m.json, node \"a\" (HardSigmoid)");
  CHECK(first.inputs == graph.inputs);
  CHECK(first.attrs.real("alpha") == 2);
  CHECK(first.attrs.real("beta") == 0.5);
  CHECK(second.inputs.at(1) == no_value);
  CHECK(graph.values.at(second.inputs.at(2)).constant.values<float>()[0] == 6);
  CHECK(graph.dependencies() == Dependencies{{}, {0}});
  CHECK(graph.outputs == second.outputs);
}

TEST_CASE("A builder takes a long chain in reverse") {
  constexpr int length = 20000;
  GraphBuilder file = file_of({{"y", "Relu", {"0"}}});
  for (int i = 0; i < length; ++i)
    file.nodes.push_back({concat(i), "Relu", {i + 1 < length ? concat(i + 1) : "input"}});
  CHECK(file.build().nodes.back().name == "y");
}

TEST_CASE("A builder names only the first of very many unknown operators") {
  GraphBuilder file = file_of({});
  for (int i = 0; i < 130; ++i) file.nodes.push_back({concat(i), concat("Unknown", 1000 + i)});
  CHECK_THROWS_WITH(file.build(), ContainsSubstring("Unknown1099 (node \"99\"), and 30 others"));
}

TEST_CASE("A builder refuses a file that contradicts itself") {
  const std::pair<std::vector<NodeSpec>, std::string> cases[] = {
      {{{"a", "Rellu"}, {"y", "Zzz"}}, "Rellu (node \"a\"; did you mean Relu?), Zzz (node \"y\")"},
      {{{"y", "Reorder", {"input"}}}, "unsupported operator: Reorder"},
      {{{"y", "Relu", {"inptu"}}}, "did you mean \"input\"?"},
      {{{"a", "Relu", {"input"}}}, "the output \"y\" is not"},
      {{{"input", "Relu", {"input"}}}, "\"input\" is defined twice"},
      {{{"a", "Relu", {"input"}}, {"a", "Relu", {"input"}, {}, {"y"}}}, "the same name"},
      {{{"a", "Relu", {"y"}}, {"y", "Relu", {"a"}}}, "\"a\" waits for \"y\" waits for \"a\""},
      {{{"y", "Add", {"input"}}}, "node \"y\" (Add): it has 1 input"},
      {{{"y", "Sum", {"", "input"}}}, "input 0 is left out"},
      {{{"y", "Relu", {"input"}, {}, {"y", "z"}}}, "it has 2 outputs"},
      {{{"y", "Softmax", {"input"}, {{"axes", 1}}}}, "did you mean \"axis\"?"},
      {{{"y", "Softmax", {"input"}, {{"axis", 1.5F}}}}, "make it an integer"},
      {{{"y", "Concat", {"input"}}}, "\"axis\" is missing"},
      {{{.name = "y", .op = "Relu", .inputs = {"input"}, .storage_ids = {0, 1}}}, "2 storage ids"},
  };
  for (const auto& [nodes, message] : cases) {
    CHECK_THROWS_WITH(file_of(nodes).build(), ContainsSubstring("m.json") && ContainsSubstring(message));
  }
}

}  // namespace
}  // namespace tandem
