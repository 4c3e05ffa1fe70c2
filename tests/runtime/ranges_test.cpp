// Plans that serve a range of shapes.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <set>

#include "base/reals.h"
#include "planner/verify/verifier.h"
#include "tests/support/free_sizes.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<Tensor> run_in(Executor& session, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs(session.program().output_names().size());
  session.run(inputs, outputs);
  return outputs;
}

TEST_CASE("random graphs on random sequences of shapes match plans that are made for each shape alone") {
#ifdef __SANITIZE_ADDRESS__
  const unsigned seeds = std::stoul(setting("TANDEM_TEST_SEEDS", "40"));  // Each takes seconds there.
#else
  const unsigned seeds = std::stoul(setting("TANDEM_TEST_SEEDS", "150"));
#endif
  double planned = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) planned += check_random_shapes(seed, {host_device, sim0, sim1}) / seeds;
  CHECK(planned < 0.4);
}

TEST_CASE("a decoder is planned a few times, whatever its lengths") {
  const GraphBuilder model = transformer(3, GENERATE(1, 2, 4), true);
  const Options options{.device = GENERATE(host_device, sim0), .threads = 2};
  const auto program = std::make_shared<const Program>(model.build(), options);
  Executor session(program);
  std::mt19937 random;
  for (std::int64_t past = 0; past < 150; ++past) {
    const std::vector<Tensor> inputs = transformer_inputs(model, 1, past % 10 == 0 ? 2 + past / 10 : 1, past, random);
    const std::vector<Tensor> actual = run_in(session, inputs);
    if (past % 7 != 0) continue;
    const std::vector<Tensor> expected = run_fixed(model, {.threads = 1, .fuse = false}, inputs);
    for (std::size_t output = 0; output < actual.size(); ++output)
      CHECK(error_between(actual[output], expected[output]) <= 1e-5);
  }
  CHECK(program->plans_made <= 10);
}

TEST_CASE("a gather on data of a free size needs no plan for each, and its error tells the size of the run") {
  const GraphBuilder model{.inputs = {float_input("x", {-1}), {"at", DType::int64, {{1}}}},
                           .nodes = {{"y", "Gather", {"x", "at"}}},
                           .outputs = {"y"}};
  const auto program = std::make_shared<const Program>(model.build(), Options{.threads = 1});
  Executor session(program);
  std::mt19937 random;
  const auto pick = [&](std::int64_t size) {
    run_in(session, {random_floats({size}, random), Tensor::of({1}, Ints{20})});
  };
  for (std::int64_t size = 21; size < 40; ++size) pick(size);
  CHECK_THAT(error_from([&] { pick(17); }).what(), ContainsSubstring("node \"y\"") && ContainsSubstring("[17]"));
  CHECK(program->plans_made == 1);
}

TEST_CASE("a float16 answer does not depend on the shapes that ran before") {
  const GraphBuilder model{.inputs = {{"a", DType::float16, {{-1, "n"}}}, {"b", DType::float16, {{-1, "m"}}}},
                           .nodes = {{"square", "Mul", {"a", "a"}},
                                     {"both", "Concat", {"square", "b"}, {{"axis", 0}}},
                                     {"root", "Sqrt", {"both"}},
                                     {"y", "Cast", {"root"}, {{"to", 1}}}},
                           .outputs = {"y"}};
  const auto halves = [](std::int64_t size) {
    return convert_reals(Tensor::of({size}, std::vector<float>(size, 300)), DType::float16);
  };
  Executor session(std::make_shared<const Program>(model.build(), Options{.threads = 1}));
  run_in(session, {halves(3), halves(10)});
  CHECK(floats_of(run_in(session, {halves(9), halves(4)}).at(0)).at(0) == 300);
}

TEST_CASE("heads of keys that serve several heads of queries are not repeated in memory") {
  const Compiler compiler(transformer(1, 2, true).build(), {});
  const Plan plan = compiler.plan_from_host({{"batch", {1}}, {"new", {1}}, {"past", {4096}}});
  constexpr std::size_t cache_bytes = std::size_t{2} * 4096 * 8 * sizeof(float);
  CHECK(plan.arenas.front().bytes < cache_bytes);
}

TEST_CASE("the weights of products are packed at load") {
  const GraphBuilder model = transformer(2, 4, false);
  const auto program = std::make_shared<const Program>(model.build(), Options{.device = sim0, .threads = 1});
  const std::size_t at_load = program->weight_bytes(sim0);
  Executor session(program);
  std::mt19937 random;
  run_in(session, transformer_inputs(model, 2, 9, 0, random));
  CHECK(program->weight_bytes(sim0) == at_load);
}

TEST_CASE("after 5,000 shapes, no more is stored than for the largest alone") {
  const GraphBuilder model = transformer(1, 2, true);
  const auto bytes_after = [&](const std::vector<std::pair<std::int64_t, std::int64_t>>& lengths) {
    const auto program = std::make_shared<const Program>(model.build(), Options{.threads = 1});
    Executor session(program);
    std::mt19937 random;
    for (const auto& [fresh, past] : lengths) run_in(session, transformer_inputs(model, 1, fresh, past, random));
    return std::pair(program->weight_bytes(host_device), program->counted_device(host_device)->used());
  };
  std::vector<std::pair<std::int64_t, std::int64_t>> lengths;
  for (std::int64_t fresh = 1; fresh <= 50; ++fresh) {
    for (std::int64_t past = 0; past < 100; ++past) lengths.emplace_back(fresh, past);
  }
  for (std::int64_t fresh = 51; fresh <= 700; fresh += 59) lengths.emplace_back(fresh, 99);
  const auto [weights, all] = bytes_after(lengths);
  const auto [weights_alone, all_alone] = bytes_after({lengths.back()});
  constexpr std::size_t scalars = 1024;  // Each plan that is kept has a few numbers of its own.
  CHECK(weights <= weights_alone + scalars);
  CHECK(static_cast<double>(all) <= 1.1 * static_cast<double>(all_alone));
}

TEST_CASE("a weight that an operator derives from another is stored once for all shapes") {
  std::mt19937 random;
  const GraphBuilder model{.inputs = {float_input("x", {-1, 16, 24})},
                           .constants = {{"w", random_floats({24, 32, 16}, random)}},
                           .nodes = {{"y", "Einsum", {"x", "w"}, {{"equation", "nij,jki->nk"}}}},
                           .outputs = {"y"}};
  const auto program = std::make_shared<const Program>(model.build(), Options{.device = sim0, .threads = 1});
  Executor session(program);
  for (const std::int64_t rows : {1, 2, 16, 24, 40}) run_in(session, {random_floats({rows, 16, 24}, random)});
  REQUIRE(program->plans_made > 1);
  CHECK(program->weight_bytes(sim0) == model.constants.front().second.bytes());
}

TEST_CASE("an arena that keeps growing is replaced ever more seldom, and stays within its budget") {
  const GraphBuilder model{.inputs = {float_input("x", {-1, 64})}, .nodes = {{"y", "Relu", {"x"}}}, .outputs = {"y"}};
  constexpr std::int64_t most_rows = 1000;
  const Options options{.device = sim0, .threads = 1, .budgets = {{sim0, most_rows * 64 * sizeof(float)}}};
  const auto program = std::make_shared<const Program>(model.build(), options);
  Executor session(program);
  const Tensor zeros = Tensor::of({most_rows, 64}, std::vector<float>(most_rows * 64));
  std::set<std::size_t> sizes;
  for (std::int64_t rows = 1; rows <= most_rows; ++rows) {
    run_in(session, {Tensor({DType::float32, {rows, 64}}, zeros.data())});
    sizes.insert(program->counted_device(sim0)->used());
  }
  CHECK(sizes.size() < 100);
}

TEST_CASE("planning for one caller does not stop another, whose shapes are new too", "[executor]") {
  std::promise<void> is_planning;
  std::promise<void> may_go_on;
  const auto infer = [&, released = may_go_on.get_future().share(), once = std::make_shared<std::once_flag>()](
                         std::span<const TensorType> inputs, const Attributes& /*attributes*/) {
    if (inputs[0].shape[0] == 5) {
      std::call_once(*once, [&] { is_planning.set_value(); });
      released.wait();
    }
    return std::vector{inputs[0]};
  };
  const auto copy = [](std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       const Attributes& /*attributes*/) {
    std::copy_n(inputs[0].data(), inputs[0].bytes(), outputs[0].data());
  };
  const Model model = Model::from_memory(R"({"format": "tandem-graph", "version": 1, "opset": 21, "outputs": ["y"],
      "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}],
      "nodes": [{"name": "y", "op": "Slow", "inputs": ["x"]}]})",
                                         {}, {.threads = 1, .operators = {{"Slow", infer, copy}}});
  const auto run = [&](std::int64_t length) {
    return floats_of(Session(model).run({{"x", Tensor::of({length}, std::vector<float>(length, 3))}}).at(0));
  };
  std::future<std::vector<float>> held_up = std::async(std::launch::async, run, 5);
  is_planning.get_future().wait();
  for (const std::int64_t length : {1, 2, 3}) CHECK(run(length) == std::vector<float>(length, 3));
  may_go_on.set_value();
  CHECK(held_up.get() == std::vector<float>(5, 3));
}

// Two values that are alive together. The plan is for x[20,64] and y[40,64].
struct TwoBuffers {
  Compiler compiler{
      GraphBuilder{.inputs = {{"x", DType::float32, {{-1, "n"}, {64}}}, {"y", DType::float32, {{-1, "m"}, {64}}}},
                   .nodes = {{"a", "Relu", {"x"}}, {"b", "Tanh", {"y"}}, {"c", "Gemm", {"a", "b"}, {{"transB", 1}}}},
                   .outputs = {"c"}}
          .build(),
      Options{.threads = 1}};
  Plan plan = compiler.plan_range(inputs(20, 40), {}, 0, {});

  static std::vector<Binding> inputs(std::int64_t n, std::int64_t m) {
    return {{{DType::float32, {n, 64}}, host_device}, {{DType::float32, {m, 64}}, host_device}};
  }

  RangeLayout::Slot& slot_of_step(int step) { return plan.range_layout.slots[plan.steps[step].writes[0].content]; }
};

TEST_CASE("the verifier catches a layout that is safe for one size of its range only") {
  TwoBuffers model;
  verify_range(model.plan);

  SECTION("two live buffers lie between the same cuts, though at the plan's own offsets they are apart") {
    model.slot_of_step(0).first_cut = model.slot_of_step(1).first_cut = 0;
    verify(model.plan);
    CHECK_THAT(error_from([&] { verify_range(model.plan); }).what(), ContainsSubstring("some sizes of its range"));
  }
  SECTION("the cuts stay where they were while a buffer grows") {
    Resizing larger = model.compiler.resize(model.plan, TwoBuffers::inputs(23, 47), 0, {}).value();
    Resizing same = model.compiler.resize(model.plan, TwoBuffers::inputs(20, 40), 0, {}).value();
    larger.cuts = same.cuts;
    verify(model.plan, same);
    CHECK_THAT(error_from([&] { verify(model.plan, larger); }).what(), ContainsSubstring("does not fit"));
  }
  SECTION("a read grows, but what was written does not") {
    model.plan.steps[0].writes[0].extent = no_variable;
    CHECK_THAT(error_from([&] { model.compiler.resize(model.plan, TwoBuffers::inputs(23, 47), 0, {}); }).what(),
               ContainsSubstring("nothing has written"));
  }
}

}  // namespace
}  // namespace tandem::test
