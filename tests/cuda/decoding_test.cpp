#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/cuda/support.h"
#include "tests/support/decoders.h"

namespace tandem::test {

TEST_CASE("a token is one replayed graph for each state", "[standin]") {
  standin::Controls& controls = standins();
  const auto [form, copies] = GENERATE(std::pair(CacheForm::group_query, 3), std::pair(CacheForm::scatter, 4));
  const ToyDecoder toy(form);
  const Model model = toy.load({.device = cuda0, .threads = 1, .cuda_graphs = true, .capacity = 16});
  Session session(model);
  std::array states{model.new_state(), model.new_state()};
  std::array<Ints, 2> tokens;
  const auto step = [&](std::size_t turn) {
    Ints& own = tokens[turn % 2];
    own.push_back(static_cast<std::int64_t>(turn));
    const Tensor y = session.run(toy.inputs({{own.back()}}, {std::ssize(own) - 1}), {.state = &states[turn % 2]})[0];
    CHECK(error_between(y, toy.expected(own, own.size() - 1)) < 1e-5);
  };
  for (std::size_t turn = 0; turn < 4; ++turn) step(turn);
  const standin::Counters before = controls.counters();
  const int captured = model.captured_graphs();
  for (std::size_t turn = 4; turn < 14; ++turn) step(turn);
  const standin::Counters after = controls.counters();
  CHECK(after.graph_launches - before.graph_launches == 10);
  CHECK(after.launches == before.launches);
  CHECK(after.host_copies - before.host_copies == 10 * copies);  // The token, its positions and the result.
  CHECK(after.live_objects == before.live_objects);
  CHECK(model.captured_graphs() == captured);
}

}  // namespace tandem::test
