#include "tests/onnx/splits.h"

#include <catch2/catch_test_macros.hpp>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

std::vector<Tensor> copies_of(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : tensors) {
    std::copy_n(tensor.data(), tensor.bytes(), copies.emplace_back(tensor.type()).data());
  }
  return copies;
}

// Every byte differs from the answer, so none can be right by being left unwritten.
std::vector<Tensor> spoilt(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> copies = copies_of(tensors);
  for (const Tensor& copy : copies) {
    for (std::byte& byte : std::span(copy.data(), copy.bytes())) byte = ~byte;
  }
  return copies;
}

// The nodes that run, less those that an accelerator may refuse.
std::vector<std::string> movable_nodes(const Graph& graph, DeviceId accelerator) {
  const Compiler compiler(graph, {.device = accelerator});
  std::vector<std::string> names;
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    if (compiler.placement().nodes[index].device == accelerator) names.push_back(graph.nodes[index].name);
  }
  return names;
}

void check_runs(const Graph& graph, const Options& options, const std::vector<Tensor>& inputs,
                const std::vector<Tensor>& expected) {
  Executor executor(std::make_shared<Program>(graph, options));
  const std::vector<Tensor> given = copies_of(inputs);
  std::vector<Tensor> fresh(expected.size());
  executor.run(given, fresh);
  const std::vector<Tensor> callers = spoilt(expected);
  std::vector<Tensor> bound = callers;
  executor.run(given, bound);
  REQUIRE(difference(fresh, expected, split_tolerance(expected)) == no_difference);
  REQUIRE(difference(callers, expected, split_tolerance(expected)) == no_difference);
  REQUIRE(difference(given, inputs, {0, 0}) == no_difference);
}

}  // namespace

void check_splits(const Graph& graph, const std::vector<Tensor>& inputs, const std::vector<Tensor>& expected, bool fuse,
                  std::uint64_t most_splits) {
  const DeviceId accelerator = devices_to_test({sim0}).front();
  const std::vector<std::string> nodes = movable_nodes(graph, accelerator);
  REQUIRE(nodes.size() < 64);
  const std::uint64_t count = std::uint64_t{1} << nodes.size();
  std::mt19937_64 random(nodes.size());
  for (std::uint64_t turn = 0; turn < std::min(count, most_splits); ++turn) {
    // A sample begins with no node moved, and then all.
    const std::uint64_t split = count <= most_splits || turn < 2 ? -turn : random();
    Options options{.threads = 1, .fuse = fuse, .sim = {.awkward_seed = turn}};
    std::vector<std::string> moved;
    for (std::size_t bit = 0; bit < nodes.size(); ++bit) {
      if ((split >> bit & 1) != 0) options.place.push_back({moved.emplace_back(nodes[bit]), accelerator});
    }
    CAPTURE(fuse, join(moved));
    check_runs(graph, options, inputs, expected);
  }
}

}  // namespace tandem::test
