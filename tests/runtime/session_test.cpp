#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/support/harness.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// y = relu(x W) + z, with the product on sim.
Model load_model(const Options& options = {}) {
  const Scratch scratch;
  return Model::load(scratch.write("model.json", R"({
    "format": "tandem-graph", "version": 1, "opset": 21,
    "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 2]},
               {"name": "z", "dtype": "float32", "shape": ["batch", 3]}],
    "constants": [{"name": "w", "dtype": "float32", "shape": [2, 3], "values": [1, -2, 3, 4, 5, -6]}],
    "nodes": [{"name": "product", "op": "MatMul", "inputs": ["x", "w"], "device_type": "sim"},
              {"name": "relu", "op": "Relu", "inputs": ["product"], "device_type": "sim"},
              {"name": "y", "op": "Add", "inputs": ["relu", "z"]}],
    "outputs": ["y"]})"),
                     options);
}

struct Problem {
  Tensor x;
  Tensor z;
  Tensor y;

  Problem(std::int64_t batch, std::mt19937& random)
      : x(random_floats({batch, 2}, random)), z(random_floats({batch, 3}, random)), y(z.type()) {
    const double w[2][3] = {{1, -2, 3}, {4, 5, -6}};
    for (std::int64_t i = 0; i < y.count(); ++i) {
      const double product =
          x.values<float>()[i / 3 * 2] * w[0][i % 3] + x.values<float>()[i / 3 * 2 + 1] * w[1][i % 3];
      y.values<float>()[i] = static_cast<float>(std::max(product, 0.0) + z.values<float>()[i]);
    }
  }

  bool is_solved_by(Session& session) const { return error_between(session.run({{"x", x}, {"z", z}}).at(0), y) < 1e-5; }
};

}  // namespace

TEST_CASE("one Session serves any batch size, in any order", "[executor]") {
  Session session(load_model());
  std::mt19937 random;
  for (int round = 0; round < 2; ++round) {
    for (std::int64_t step = 0; step < 70; ++step) {
      const std::int64_t batch = step * 37 % 70;
      CAPTURE(round, batch);
      REQUIRE(Problem(batch, random).is_solved_by(session));
    }
  }
}

TEST_CASE("a plan needs every size, from the call or from the options") {
  const Model model = load_model();
  CHECK(to_string(model.inputs().at(0)) == "float32[batch,2]");
  CHECK(model.outputs().at(0).name == "y");
  CHECK_THAT(error_from([&] { model.plan(); }).what(), ContainsSubstring("\"x\""));

  const std::map<std::string, Shape> shapes{{"x", {100, 2}}, {"z", {100, 3}}};
  for (const PlanSummary& plan : {model.plan(shapes), load_model({.shapes = shapes}).plan()}) {
    const auto copy = std::ranges::find(plan.copies, "relu", &PlanSummary::Copy::value);
    REQUIRE(copy != plan.copies.end());
    CHECK(copy->bytes == 1200);
  }
  CHECK_THAT(error_from([] { load_model({.shapes = {{"xx", {1, 2}}}}); }).what(), ContainsSubstring("\"xx\""));
  CHECK(error_from([] { load_model({.shapes = {{"x", {1, 5}}}}); }).code() == ErrorCode::invalid_argument);
}

TEST_CASE("a Session refuses misuse, and still works afterwards", "[executor]") {
  Session session(load_model());
  std::mt19937 random;
  const Problem good(4, random);
  const auto refusal = [&](const std::function<void()>& misuse) -> std::string {
    const Error error = error_from(misuse);
    CHECK(error.code() == ErrorCode::invalid_argument);
    CHECK_FALSE(error.mend().empty());
    CHECK(good.is_solved_by(session));
    return error.what();
  };
  const auto by_name = [&](const std::map<std::string, Tensor>& inputs) {
    return refusal([&] { session.run(inputs); });
  };
  const auto by_order = [&](const std::vector<Tensor>& inputs, std::vector<Tensor> outputs) {
    return refusal([&] { session.run(inputs, outputs); });
  };

  CHECK_THAT(by_name({{"x", good.x}}), ContainsSubstring("\"z\""));
  CHECK_THAT(by_name({{"x", good.x}, {"z", good.z}, {"zz", good.z}}), ContainsSubstring("\"zz\""));
  CHECK_THAT(by_name({{"x", Tensor()}, {"z", good.z}}), ContainsSubstring("\"x\""));
  CHECK_THAT(by_name({{"x", good.z}, {"z", good.z}}), ContainsSubstring("[4,3]"));
  CHECK_THAT(by_name({{"x", Tensor({DType::float32, {8}})}, {"z", good.z}}), ContainsSubstring("[8]"));
  CHECK_THAT(by_name({{"x", Tensor({DType::int32, {4, 2}})}, {"z", good.z}}), ContainsSubstring("int32"));
  CHECK_THAT(by_name({{"x", Problem(3, random).x}, {"z", good.z}}), ContainsSubstring("batch"));

  CHECK_THAT(by_order({good.x}, {Tensor()}), ContainsSubstring("input"));
  CHECK_THAT(by_order({good.x, good.z}, {}), ContainsSubstring("output"));
  CHECK_THAT(by_order({good.x, good.z}, {Tensor({DType::float32, {3, 4}})}), ContainsSubstring("[3,4]"));
  CHECK_THAT(by_order({good.x, good.z}, {good.z}), ContainsSubstring("output"));  // Inputs are never written to.

  const Tensor spare({DType::float32, {16}});
  CHECK_THAT(by_order({Tensor(good.x.type(), spare.data() + 2), good.z}, {Tensor()}),
             ContainsSubstring("input \"x\": its memory is misaligned") && ContainsSubstring("a multiple of 4"));
  CHECK_THAT(by_order({good.x, good.z}, {Tensor(good.y.type(), spare.data() + 1)}),
             ContainsSubstring("output \"y\": its memory is misaligned"));
}

TEST_CASE("an output is written where the caller put it, and results outlive later runs") {
  std::mt19937 random;
  const Problem first(5, random);
  Session original(load_model());
  const Tensor kept = original.run({{"x", first.x}, {"z", first.z}}).at(0);
  Session session = std::move(original);

  const Problem second(5, random);
  std::vector<float> memory(17, 42);
  std::vector outputs{Tensor(second.y.type(), &memory[1])};
  session.run(std::vector{second.x, second.z}, outputs);

  CHECK(error_between(Tensor(second.y.type(), &memory[1]), second.y) < 1e-5);
  CHECK(memory.front() == 42);
  CHECK(memory.back() == 42);
  CHECK(error_between(kept, first.y) < 1e-5);
}

TEST_CASE("many Sessions share one Model from many threads", "[executor]") {
  const Model model = load_model({.threads = 1});
  std::atomic<int> solved = 0;
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 6; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int life = 0; life < 3; ++life) {
        Session session(model);
        for (int run = 0; run < 20; ++run) solved += Problem(random() % 40, random).is_solved_by(session) ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(solved == 6 * 3 * 20);
}

}  // namespace tandem::test
