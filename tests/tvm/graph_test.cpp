#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <sstream>

#include "base/text.h"
#include "formats/model_file.h"
#include "runtime/compile/loader.h"
#include "runtime/measure/explain.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

Compiler compile_file(const std::string& path, const Options& options = {}) {
  return {load_model(path, options, Purpose::plan), options};
}

Compiler compile_text(const std::string& graph, const Options& options = {}) {
  return compile_file(Scratch().write("graph.json", graph), options);
}

// With a weight, a view, a copy each way, and a storage id that is used twice.
const std::vector<TvmNode> split_nodes = {{"x", "", {}, {{{2, 3}, 0}}},         {"p0", "", {}, {{{6}, 1, 2}}},
                                          {"f", "first", {0}, {{{2, 3}, 2}}},   {"view", "__nop", {2}, {{{6}, 2}}},
                                          {"up", "__copy", {3}, {{{6}, 3, 2}}}, {"f", "second", {4, 1}, {{{6}, 4, 2}}},
                                          {"down", "__copy", {5}, {{{6}, 2}}}};

std::string split_graph() { return tvm_graph(split_nodes, {6}); }

std::vector<std::string> copies_in(const PlanSummary& plan) {
  std::vector<std::string> copies;
  for (const auto& copy : plan.copies) copies.push_back(concat(copy.value, ' ', copy.from, ' ', copy.to));
  return copies;
}

// The corpus has its own count of the lower bound, without alignment: the fifth figure in a file's last row.
std::size_t listed_bound(const std::string& table, const std::string& file) {
  std::istringstream row(table.substr(table.rfind("| " + file) + 2 + file.size()));
  std::size_t figure = 0;
  char bar = 0;
  for (int column = 0; column < 5; ++column) row >> bar >> figure;
  REQUIRE(row);
  return figure;
}

}  // namespace

TEST_CASE("a TVM graph is planned without its weights, its library or its GPU") {
  const Compiler compiler = compile_text(split_graph());
  const PlanSummary plan = explain(compiler);
  std::vector<std::string> nodes;
  for (const auto& node : plan.nodes)
    nodes.push_back(concat(node.name, ' ', node.op, ' ', node.device, ' ', node.kernel));
  CHECK(nodes == std::vector<std::string>{"f tvm_op cpu:0 tvm:first", "view Reshape cpu:0 ", "up Copy cuda:0 ",
                                          "f#5 tvm_op cuda:0 tvm:second", "down Copy cpu:0 "});
  CHECK(copies_in(plan) == std::vector<std::string>{"view cpu:0 cuda:0", "f#5 cuda:0 cpu:0", "p0 cpu:0 cuda:0"});
  CHECK(plan.devices.at(0).replanned_arena_bytes);
  CHECK(compiler.placement().notes.empty());
}

TEST_CASE("the older spellings of a TVM graph are read") {
  std::string text = replaced(split_graph(), R"("attrs": {"func_name")", R"("control_deps": [], "attr": {"func_name")");
  text = replaced(text, "[[6, 0, 0]]", R"([[6, 0], [0, 0, 1], [6, 0]], "metadata": {})");
  text = replaced(text, "device_index", "dtype");
  CHECK(compile_text(text).placement().devices == std::vector{host_device});
  CHECK(compile_text(text).graph().outputs.size() == 3);
  CHECK(explain(compile_text(text, {.device = cuda0})).nodes.at(0).device == cuda0);
}

TEST_CASE("a copy that a TVM graph lacks is inserted, with a note") {
  const Compiler compiler = compile_text(
      tvm_graph({{"x", "", {}, {{{4}, 0}}}, {"a", "f", {0}, {{{4}, 1}}}, {"b", "g", {1, 1}, {{{4}, 2, 12}}}}, {2}));
  CHECK(copies_in(explain(compiler)) == std::vector<std::string>{"a cpu:0 sim:0", "b sim:0 cpu:0"});
  CHECK(compiler.placement().notes ==
        std::vector<std::string>{R"(the graph lacks a copy, which is inserted: "a" from cpu to sim for node "b")"});
}

TEST_CASE("a faulty TVM graph is refused with its place and a mend") {
  const auto [from, to, complaint] = GENERATE(table<std::string, std::string, std::string>({
      {R"("op": "tvm_op")", R"("op": "conv2d")", R"(not compiled: node "f" is a "conv2d")"},
      {R"("arg_nodes")", R"("b64ndarrays")", "Relay that is not compiled"},
      {R"("arg_nodes")", R"("arg_node")", R"(did you mean "arg_nodes")"},
      {"[[0, 0, 0]]", "[[5, 0, 0]]", "nodes[2].inputs[0][0]: there is no earlier node 5"},
      {"[[6, 0, 0]]", "[[6, 1, 0]]", "there is no output 1"},
      {"[0, 1, 2, 3, 4, 5, 6, 7]", "[0, 1, 2, 4, 4, 5, 6, 7]", "node_row_ptr[3]"},
      {R"("arg_nodes": [0, 1])", R"("arg_nodes": [0, 2])", "is an operator"},
      {"[1, 2, 1, 1, 2, 2, 1]", "[1, 2, 1, 1, 2, 2]", "give it 7"},
      {"[1, 2, 1, 1, 2, 2, 1]", "[1, 2, 1, 1, 4, 4, 1]", "no device of DLPack type 4"},
      {"[1, 2, 1, 1, 2, 2, 1]", "[1, 2, 1, 2, 2, 2, 1]", R"(node "view": it is a view on cuda of memory on cpu)"},
      {"float32", "float32x4", R"(no element type "float32x4")"},
      {"[[2, 3], [6], [2, 3], [6]", "[[2, 3], [6], [2, 3], [5]", "a __nop cannot make float32[5]"},
      {"[[2, 3]", "[[-1, 3]", "an integer of 0 or more"},
      {"[[2, 0, 0]]", "[[0, 0, 0], [2, 0, 0]]", "keeps no state"},
      {R"("device_index")", R"("storage_scope": ["list_str", ["", "", "texture", "", "", "", ""]], "device_index")",
       R"(scope "texture")"},
      {"[0, 1, 2, 2, 3, 4, 2]", "[0, 1, 2, 2, 3, 4, 3]", "storage id 3 is on cpu:0 here, but on cuda:0"},
  }));
  const Error error = error_from([&, text = replaced(split_graph(), from, to)] { compile_text(text); });
  CHECK_THAT(error.what(), ContainsSubstring("graph.json") && ContainsSubstring(complaint));
  CHECK_FALSE(error.mend().empty());
}

TEST_CASE("storage ids that clobber a live value in the file's order are refused, unless they are replanned") {
  const auto [ids, culprit] = GENERATE(table<Ints, std::string>({
      {{0, 1, 1, 1, 3, 4}, "b"},  // Another order would save it, but TVM would not have taken that.
      {{0, 0, 0, 2, 3, 4}, "a"},  // An input.
      {{0, 1, 1, 2, 1, 4}, "c"},  // In place, through a view.
      {{0, 1, 5, 2, 3, 4}, "view"},
      {{0, 1, 1, 2, 3, 2}, "d"},  // An output.
  }));
  std::vector<TvmNode> nodes = {{"x", "", {}},   {"a", "f", {0}}, {"view", "__nop", {1}},
                                {"b", "f", {0}}, {"c", "f", {2}}, {"d", "f", {4}}};
  for (std::size_t index = 0; index < nodes.size(); ++index)
    nodes[index].outputs = {{{4}, static_cast<int>(ids[index])}};
  const std::string graph = tvm_graph(nodes, {3, 5});
  const Error error = error_from([&] { compile_text(graph); });
  CHECK(error.where().ends_with(concat("node ", quote(culprit))));
  CHECK_THAT(error.mend(), ContainsSubstring("--storage replan"));
  CHECK_NOTHROW(explain(compile_text(graph, {.storage = Storage::replan})));
}

TEST_CASE("an output with a storage id of its own is written straight to the caller's tensor") {
  const auto arena_with = [](int id_of_output) {
    const std::string graph = tvm_graph({{"x", "", {}, {{{64}, 0}}},
                                         {"a", "f", {0}, {{{64}, 1}}},
                                         {"b", "f", {1}, {{{64}, 2}}},
                                         {"c", "f", {2}, {{{1024}, id_of_output}}},
                                         {"y", "__nop", {3}, {{{2, 512}, id_of_output}}}},
                                        {4});
    return explain(compile_text(graph)).devices.at(0).arena_bytes;
  };
  CHECK(arena_with(3) == 256 + 256);
  CHECK(arena_with(1) == 4096 + 256);
}

TEST_CASE("a precompiled function stays on its type of device") {
  CHECK_THAT(error_from([] { compile_text(split_graph(), {.place = {{"f", cuda0}}}); }).what(),
             ContainsSubstring(R"(node "f" (tvm_op): it was compiled for cpu, so it cannot run on cuda:0)"));
  CHECK(explain(compile_text(split_graph(), {.place = {{"f#5", cuda1}}})).nodes.at(3).device == cuda1);
  CHECK(explain(compile_text(split_graph(), {.remap = {Remap::parse("cuda=sim")}})).nodes.at(3).device == sim0);

  const std::string torn = tvm_graph({{"x", "", {}, {{{4}, 0}}}, {"a", "f", {0}, {{{4}, 1}, {{4}, 2, 2}}}}, {1});
  CHECK_THAT(error_from([&] { compile_text(torn); }).what(),
             ContainsSubstring(R"("a": it writes to both cpu and cuda)"));
}

TEST_CASE("the weights of a TVM graph are checked against it") {
  const Scratch scratch;
  const auto with = [&](const std::string& params) {
    return compile_text(split_graph(), {.params = scratch.write("model.params", params)});
  };
  const Tensor six = Tensor::of<float>({6}, {1, 2, 3, 4, 5, 6});
  const std::string params = tvm_params({{"p0", six}, {"spare", six}});
  CHECK(with(params).placement().notes == std::vector<std::string>{R"(the graph does not take the weight "spare")"});
  CHECK_THAT(error_from([&] { with(tvm_params({{"p0", Tensor({DType::float32, {2, 3}}, six.data())}})); }).what(),
             ContainsSubstring(R"(node "p0": the graph takes float32[6], but the weight is float32[2,3])"));
  for (std::size_t size = 0; size < params.size(); size += 7) {
    CHECK_THAT(error_from([&] { with(params.substr(0, size)); }).where(), ContainsSubstring("model.params"));
  }
  CHECK_THAT(error_from([&] { Model::load(scratch.write("graph.json", split_graph())); }).what(),
             ContainsSubstring(R"(node "p0": this weight, of float32[6], is missing)"));
}

TEST_CASE("a missing weight is told from an input by its name, unless the user says otherwise") {
  const auto [name, given, is_weight] = GENERATE(table<std::string, std::string, bool>({
      {"p7", "", true},
      {"conv0_weight_OIHW8i8o", "", true},
      {"layer1.0.bn2.bias", "", true},
      {"batch_norm12_div_expand", "batch_norm3_div_expand", true},
      {"193", "194", true},
      {"mask", "conv0_weight", false},
      {"weights_of_rows", "", false},
      {"attention_bias", "p0", false},
  }));
  std::vector<TvmNode> nodes = {{"0", "", {}, {{{2, 3}, 0}}}, {name, "", {}, {{{2, 3}, 1}}}};
  TvmWeights weights;
  if (!given.empty()) {
    nodes.push_back({given, "", {}, {{{1}, 3}}});
    weights[given] = Tensor::of<float>({1}, {1});
  }
  nodes.push_back({"y", "add_flat", {0, 1}, {{{2, 3}, 2}}});
  const Scratch scratch;
  const std::string path = scratch.write("graph.json", tvm_graph(nodes, {static_cast<int>(nodes.size()) - 1}));
  Options options{.params = scratch.write("model.params", tvm_params(weights)), .lib = tvm_library("llvm")};
  if (is_weight) {
    const Error error = error_from([&] { Model::load(path, options); });
    CHECK(error.where().ends_with("node " + quote(name)));
    CHECK(error.mend().ends_with(concat("--shape ", name, "=2x3")));
    options.shapes[name] = {2, 3};
  }
  CHECK(Model::load(path, options).inputs().size() == 2);
}

TEST_CASE("what makes sense only with a TVM model, or only without one, is refused") {
  CHECK_THAT(error_from([] { load_graph(Scratch().write("graph.json", split_graph())); }).mend(),
             ContainsSubstring("use plan, run or bench"));
  CHECK_THAT(error_from([] { Model::load(examples_folder() + "/digits/model.json", {.lib = "any.so"}); }).cause(),
             ContainsSubstring("are for TVM graphs"));
}

TEST_CASE("published TVM graphs are planned, and replanned to within 2% of the lower bound") {
  const char* corpus = std::getenv("TANDEM_CORPUS");
  if (corpus == nullptr) SKIP("TANDEM_CORPUS names no folder of graphs");
  const std::string sources = read_text(concat(corpus, "/tvm-graphs/SOURCES.md"));
  int planned = 0;
  for (const char* folder : {"/tvm-graphs", "/tvm-splits"}) {
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(concat(corpus, folder))) {
      const fs::path& path = file.path();
      if (path.extension() != ".json") continue;
      INFO(path);
      Options options;
      for (const fs::path& params : {fs::path(path).replace_extension("params"), path.parent_path() / "model.params"}) {
        if (fs::exists(params)) options.params = params;
      }
      CHECK(compile_file(path, options).placement().notes.empty());
      CHECK_NOTHROW(explain(compile_file(path, options)));

      options.storage = Storage::replan;
      const PlanSummary plan = explain(compile_file(path, options));
      for (const auto& device : plan.devices) {
        CHECK(device.arena_bytes <= device.lower_bound_bytes * 102 / 100 + buffer_alignment);
      }
      if (path.parent_path().filename() == "tvm-graphs") {
        CHECK(plan.devices.at(0).arena_bytes <=
              listed_bound(sources, path.filename()) * 102 / 100 + 8 * buffer_alignment);
      }
      ++planned;
    }
  }
  CHECK(planned >= 15);
}

}  // namespace tandem::test
