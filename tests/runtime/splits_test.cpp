#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <nlohmann/json.hpp>

#include "formats/model_file.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"
#include "tests/support/split_cases.h"

namespace tandem::test {
namespace {

void check_on_sim(const SplitCase& split, const std::string& path, Options options) {
  options.remap = {Remap::parse("cuda=sim")};
  const Model model = Model::load(path, options);
  split.check_plan(model.plan(), DeviceType::sim);
  split.check_outputs(Session(model).run(split.inputs()));
}

// Also swaps the arguments of each Add.
std::string write_shuffled(const SplitCase& split, unsigned seed, const Scratch& scratch) {
  auto file = nlohmann::json::parse(read_text(split.graph));
  auto& nodes = file["nodes"].get_ref<nlohmann::json::array_t&>();
  std::mt19937 random(seed);
  std::ranges::shuffle(nodes, random);
  for (auto& node : nodes) {
    node.erase("storage_id");
    if (node["op"] == "Add" && random() % 2 == 0) node["inputs"][0].swap(node["inputs"][1]);
  }
  if (file.contains("weights")) {
    const auto weights = file["weights"].get<std::string>();
    scratch.write(weights, read_text(split.folder + '/' + weights));
  }
  return scratch.write("graph.json", file.dump());
}

}  // namespace

TEST_CASE("each split case gives its devices, copies and outputs", "[executor]") {
  const SplitCase split(GENERATE(from_range(SplitCase::names())));
  const bool fuse = GENERATE(true, false);
  CAPTURE(split.folder, fuse);
  check_on_sim(split, split.graph, {.fuse = fuse});
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    check_on_sim(split, split.graph, {.fuse = fuse, .sim = {.awkward_seed = seed}});
  }
}

TEST_CASE("each split case is planned for CUDA, whether or not there is a GPU") {
  const SplitCase split(GENERATE(from_range(SplitCase::names())));
  CAPTURE(split.folder);
  split.check_plan(explain(Compiler(load_graph(split.graph), {})), DeviceType::cuda);
}

TEST_CASE("the order of a split case's nodes and arguments changes nothing") {
  const SplitCase split(GENERATE(from_range(SplitCase::names())));
  for (unsigned seed = 0; seed < 6; ++seed) {
    CAPTURE(split.folder, seed);
    const Scratch scratch;
    check_on_sim(split, write_shuffled(split, seed, scratch), {.sim = {.awkward_seed = seed}});
  }
}

TEST_CASE("each split case is the same after it is compiled, and compiled again") {
  const SplitCase split(GENERATE(from_range(SplitCase::names())));
  const Options options = GENERATE(Options{}, Options{.remap = {Remap::parse("cuda=sim")}});
  const Scratch scratch;
  std::string source = split.graph;
  for (const std::string& compiled : {scratch.path("once.json"), scratch.path("twice.json")}) {
    save_graph(Compiler(load_graph(source), options).precompiled(), compiled);
    INFO(read_text(compiled));
    check_on_sim(split, compiled, {});
    check_on_sim(split, compiled, {.fuse = false});
    source = compiled;
  }
}

}  // namespace tandem::test
