#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "formats/model_file.h"
#include "tests/onnx/splits.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

TEST_CASE("each pitfall is avoided under every split, and when it is folded", "[pitfalls][device]") {
  const OnnxCase test = GENERATE(from_range(OnnxCase::all_in(TANDEM_TEST_DATA "/pitfalls")));
  CAPTURE(test.name());
  const Graph graph = load_graph(test.model());
  check_splits(graph, test.inputs(), test.outputs(), false);
  // A fused activation need not keep NaN.
  if (test.name() != "nan_through_relu") check_splits(graph, test.inputs(), test.outputs(), true);
  check_splits(with_constant_inputs(graph, test.inputs()), {}, test.outputs(), true);
}

}  // namespace
}  // namespace tandem::test
