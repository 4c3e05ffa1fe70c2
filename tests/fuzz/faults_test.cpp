// One small file for each kind of fault that a parser or the planner once had.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <ctime>

#include "base/text.h"
#include "tests/fuzz/parsers.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/tvm_files.h"

namespace tandem::fuzz {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::string_view too_many_bytes = "bytes of constants to make before a run";

struct Given {
  Shape shape;
  std::string values = {};  // Of a constant. An input has none, and "0..." stands for all zeros.
  std::string dtype = "float32";
};

Given zeros(Shape shape) { return {std::move(shape), "0..."}; }
Given integers(const Ints& values) { return {{std::ssize(values)}, to_string(values), "int64"}; }

// A graph of one node.
std::string graph_of(const std::string& op, const std::vector<Given>& operands, const std::string& attrs = {}) {
  std::vector<std::string> names;
  std::vector<std::string> inputs;
  std::vector<std::string> constants;
  std::string nodes;
  for (const Given& given : operands) {
    const std::string name = names.emplace_back(concat("\"x", names.size(), '"'));
    const auto entry = [](const std::string& called, const Given& it) {
      return concat(R"({"name": )", called, R"(, "dtype": ")", it.dtype, R"(", "shape": )", it.shape,
                    it.values.empty() ? "" : R"(, "values": )", it.values, '}');
    };
    if (given.values == "0...") {
      const std::string sizes = concat("\"sizes", names.size(), '"');
      constants.push_back(entry(sizes, integers(given.shape)));
      nodes += concat(R"({"op": "ConstantOfShape", "name": )", name, R"(, "inputs": [)", sizes, "]},");
    } else {
      (given.values.empty() ? inputs : constants).push_back(entry(name, given));
    }
  }
  return concat(R"({"format": "tandem-graph", "version": 1, "opset": 23, "outputs": ["y"], "inputs": [)", join(inputs),
                R"(], "constants": [)", join(constants), R"(], "nodes": [)", nodes, R"({"name": "y", "op": ")", op,
                R"(", "inputs": [)", join(names), R"(], "attrs": {)", attrs, "}}]}");
}

#ifdef __SANITIZE_ADDRESS__
constexpr bool is_timed = false;  // The clock would measure the sanitizer.
#else
constexpr bool is_timed = true;
#endif

// Either is due within seconds of the processor's time.
std::string outcome_of(const std::string& model, std::string_view parser = "graph") {
  const std::clock_t start = std::clock();
  const std::optional<std::string> refusal = refusal_of(parser_named(parser), model, option_sets().front());
  if (is_timed) CHECK(std::clock() - start < 5 * CLOCKS_PER_SEC);
  return refusal.value_or("a plan");
}

void check_refused(const std::string& model, std::string_view cause) {
  CAPTURE(printable(model));
  CHECK_THAT(outcome_of(model), ContainsSubstring(std::string(cause)));
}

}  // namespace

TEST_CASE("an operator's table is refused before it takes memory") {
  const Given unused{{0}, "[]"};
  const Given line{{1, 1, 1 << 18, 1}};
  check_refused(graph_of("Range", {integers({0}), integers({1LL << 33}), integers({1})}), too_many_bytes);
  check_refused(graph_of("Attention", {line, line, line}, R"("is_causal": 1, "softcap": 30)"), too_many_bytes);
  check_refused(graph_of("Resize", {{{2}}, unused, unused, integers({1 << 30})}), too_many_bytes);
  check_refused(
      graph_of("Resize", {{{1LL << 36}}, unused, unused, integers({1})}, R"("mode": "linear", "antialias": 1)"),
      too_many_bytes);
}

TEST_CASE("a window counts towards the work of folding, even if it holds no arithmetic") {
  const auto check = [](const std::string& model) { check_refused(model, "operations on constants"); };
  check(graph_of("Conv", {zeros({1, 0, 1 << 20}), zeros({1, 0, 1 << 20})}, R"("pads": [10000, 10000])"));
  check(graph_of("ConvTranspose", {zeros({1, 1, 2}), zeros({1, 1, 25'000})}, R"("strides": [400000])"));
  check(graph_of("NonMaxSuppression", {zeros({1, 60'000, 4}), zeros({1, 1, 60'000}), integers({60'000})}));
}

TEST_CASE("Einsum takes many inputs in linear time") {
  constexpr std::size_t count = 3000;
  const std::string equation = join(std::vector<std::string>(count, "abcdefghijklmnop"), ",");
  const std::vector<Given> operands(count, {Shape(16, 1), "[1]"});
  CHECK(outcome_of(graph_of("Einsum", operands, concat(R"("equation": ")", equation, '"'))) == "a plan");
}

TEST_CASE("oneDNN is not asked about sizes that it would search for long") {
  for (const std::string& model : {graph_of("ConvTranspose", {{{1, 1, 1 << 15, 1 << 15}}, {{1, 4, 1, 1}}}),
                                   graph_of("ConvTranspose", {{{1, 7, 3, 60'000}}, {{7, 16, 1, 60'000}}}),
                                   graph_of("ConvTranspose", {{{4, 1, 2}}, {{1, 4, 3}}}, R"("strides": [2000001])"),
                                   graph_of("Conv", {{{1, 32, 1024, 1024, 2048}}, {{32, 32, 1, 1, 1}}}),
                                   graph_of("Transpose", {{{2, 2'147'483'647}}})}) {
    CAPTURE(model);
    CHECK(outcome_of(model) == "a plan");
  }
}

TEST_CASE("a TVM graph is planned without memory for the weights that it lacks") {
  const Shape vast{1LL << 37};
  CHECK(outcome_of(test::tvm_graph({{"p0", "", {}, {{vast, 0}}}, {"y", "f", {0}, {{{1}, 1}}}}, {1})) == "a plan");
}

TEST_CASE("a TVM graph cannot grow as it is read") {
  const std::vector<int> reads(20'000, 0);
  check_refused(test::tvm_graph({{std::string(16'000, 'x'), "", {}, {{{1}, 0}}}, {"y", "f", reads, {{{1}, 1}}}}, {1}),
                "bytes of names, counted at each use");
  const std::string sound = test::tvm_graph({{"x", "", {}, {{{1}, 0}}}, {"y", "f", {0}, {{{1}, 1}}}}, {1});
  check_refused(test::replaced(sound, R"("num_outputs": "1")", R"("num_outputs": "2")"),
                "more outputs than the graph has shapes");
}

TEST_CASE("a library's symbols cannot multiply its names or its modules") {
  const auto outcome = [](const std::string& function, std::size_t aliases) {
    return outcome_of(library_around(blob_seeds().front(), function, aliases), "blob");
  };
  CHECK_THAT(outcome(std::string(100'000, 'f'), 3000), ContainsSubstring("bytes of names, counted at each use"));
  CHECK(outcome("second__tvm_dev_mblob", 1) == "a plan");
}

}  // namespace tandem::fuzz
