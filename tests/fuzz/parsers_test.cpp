#include "tests/fuzz/parsers.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <set>

#include "formats/costs_file.h"
#include "formats/files/raw_bytes.h"
#include "formats/graph_file.h"
#include "formats/model_file.h"
#include "formats/safetensors.h"
#include "tests/fuzz/json_mutations.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/tvm_files.h"

namespace tandem::fuzz {
namespace {

std::string with_bytes_changed(std::string bytes, Random& random) {
  const std::size_t at = random() % bytes.size();
  const std::size_t length = std::size_t{1} << random() % 4;
  const std::string number = little_endian(any_integer(random), length);
  switch (random() % 4) {
    case 0:
      return bytes.erase(at, length);
    case 1:
      return bytes.insert(at, bytes.substr(random() % bytes.size(), length));
    case 2:
      return bytes.replace(at, 1, 1, static_cast<char>(bytes[at] ^ 1 << random() % 8));
    default:
      return bytes.replace(at, length, number);
  }
}

std::string mutant_of(const Parser& parser, const std::string& seed, Random& random) {
  if (!parser.mutate || one_in(4, random)) return with_bytes_changed(seed, random);
  return parser.mutate(seed, random).value();
}

Graph graph_in(std::string_view text, std::string_view weights = {}) {
  return std::get<GraphBuilder>(read_model({.memory = {{text, weights}}})).build();
}

std::string safetensors_of(const std::vector<std::pair<std::string, Tensor>>& tensors) {
  const SafetensorsContent content(tensors);
  std::string bytes;
  for (const std::string_view piece : content.pieces()) bytes += piece;
  return bytes;
}

Tensor any_tensor_of(DType dtype, Random& random) {
  Shape shape(random() % 5);
  for (std::int64_t& size : shape) size = static_cast<std::int64_t>(random() % 4);
  const Tensor tensor({dtype, shape});
  std::generate_n(tensor.data(), tensor.bytes(),
                  [&] { return std::byte(random() % (dtype == DType::boolean ? 2 : 256)); });
  return tensor;
}

void check_same(const Tensor& read, const Tensor& written) {
  CHECK(to_string(read.type()) == to_string(written.type()));
  CHECK(bytes_of(read) == bytes_of(written));
}

}  // namespace

TEST_CASE("every seed reaches a plan") {
  const Parser parser = GENERATE(from_range(parsers()));
  const std::vector<std::string> seeds = parser.seeds();
  REQUIRE_FALSE(seeds.empty());
  for (const std::string& seed : seeds) {
    CAPTURE(parser.name, printable(seed));
    CHECK(refusal_of(parser, seed, option_sets().front()).value_or("a plan") == "a plan");
  }
}

TEST_CASE("the seeds have every operator and attribute") {
  std::set<std::string> missing;
  for (const Operator& op : operators()) {
    if (op.internal) continue;
    missing.insert(op.name);
    for (const AttributeSpec& spec : op.attributes) missing.insert(concat(op.name, '.', spec.name));
  }
  for (const std::string& seed : graph_seeds()) {
    for (const Node& node : graph_in(seed).nodes) {
      missing.erase(node.op->name);
      for (const auto& [name, value] : node.attrs.entries()) missing.erase(concat(node.op->name, '.', name));
    }
  }
  CAPTURE(missing);
  CHECK(missing.empty());
}

TEST_CASE("a mutated file gives a plan or a refusal") {
  constexpr std::size_t rounds = 400;
  const Parser parser = GENERATE(from_range(parsers()));
  const std::vector<std::string> seeds = parser.seeds();
  Random random;
  std::size_t plans = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::string bytes = mutant_of(parser, pick(seeds, random), random);
    const std::size_t options = round % option_sets().size();
    CAPTURE(parser.name, options, printable(bytes));
    REQUIRE_NOTHROW(plans += refusal_of(parser, bytes, option_sets()[options]) ? 0 : 1);
  }
  CAPTURE(parser.name);
  CHECK(plans > rounds / 50);
  CHECK(plans < rounds);
}

TEST_CASE("a file that is cut short is refused") {
  const Parser parser = GENERATE(from_range(parsers()));
  const std::string seed = parser.seeds().front();
  const std::size_t whole = seed.ends_with("}\n") ? seed.size() - 1 : seed.size();
  for (std::size_t length = 0; length < whole; ++length) {
    CAPTURE(parser.name, length);
    REQUIRE(refusal_of(parser, seed.substr(0, length), option_sets().front()));
  }
}

TEST_CASE("a graph that is saved reads back as it was") {
  const Parser& parser = parser_named("graph");
  Random random;
  std::size_t compared = 0;
  for (const std::string& seed : graph_seeds()) {
    const std::string mutant = mutant_of(parser, seed, random);
    if (refusal_of(parser, mutant, option_sets().front())) continue;
    CAPTURE(mutant);
    const Graph graph = graph_in(mutant);
    const std::string text = graph_file_text(graph, "weights");
    const std::string weights = safetensors_of(weights_of(graph));
    const Graph again = graph_in(text, weights);
    CHECK(graph_file_text(again, "weights") == text);
    CHECK(safetensors_of(weights_of(again)) == weights);
    ++compared;
  }
  CHECK(compared > 50);
}

TEST_CASE("any tensor reads back from each format as it was written") {
  using enum DType;
  const test::Scratch scratch;
  Random random;
  for (int round = 0; round < 4; ++round) {
    for (const DType dtype :
         {float32, float16, bfloat16, float64, boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
      const Tensor tensor = any_tensor_of(dtype, random);
      const std::string file = safetensors_of({{"odd", any_tensor_of(uint8, random)}, {"t", tensor}});
      check_same(SafetensorsFile(MappedFile::borrow(file), "file").find("t"), tensor);
      if (dtype == float32 || dtype == int32) {
        check_same(tvm::read_params({test::tvm_params({{"t", tensor}})}).at("t"), tensor);
      }
      if (dtype == bfloat16) continue;  // NumPy has none.
      save_tensor(scratch.path("t.npy"), tensor);
      check_same(load_tensor(scratch.path("t.npy")), tensor);
    }
  }
}

TEST_CASE("a cost file that is saved reads back as it was") {
  const test::Scratch scratch;
  const auto saved_again = [&](const std::string& text) {
    return costs_text(load_costs(scratch.write("costs.json", text), [](DeviceId id) { return DeviceCosts{id}; }));
  };
  const Parser& parser = parser_named("costs");
  Random random;
  std::size_t compared = 0;
  for (int round = 0; round < 100; ++round) {
    const std::string mutant = mutant_of(parser, parser.seeds().front(), random);
    if (refusal_of(parser, mutant, option_sets().front())) continue;
    CAPTURE(mutant);
    const std::string text = saved_again(mutant);
    CHECK(saved_again(text) == text);
    ++compared;
  }
  CHECK(compared > 10);
}

}  // namespace tandem::fuzz
