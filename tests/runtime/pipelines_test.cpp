#include <array>
#include <bit>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <set>

#include "base/text.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/measure/explain.h"
#include "runtime/serve/dispatcher.h"
#include "tests/support/budgets.h"

namespace tandem::test::pipelines_test {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

constexpr std::size_t layer_bytes = sizeof(float) * 64 * 64;  // Of a weight, and of a value.

// Each product takes 1 ms on the CPU, and each copy the link's latency.
struct FlatMachine {
  FlatMachine(double speed, double link_ms) {
    const std::string rates = R"("gflop_per_s": 0.524288, "gb_per_s": 1e9, "launch_us": 0)";
    const std::string link = concat(R"({"latency_us": )", 1e3 * link_ms, R"(, "gb_per_s": 1e9})");
    options.costs =
        scratch.write("costs.json", concat(R"({"format": "tandem-costs", "version": 1, "devices": {"cpu": {)", rates,
                                           R"(}, "sim": {)", rates, R"(, "issue_us": 0, "wake_us": 0, "speed": )",
                                           speed, R"(, "upload": )", link, R"(, "download": )", link, "}}}"));
  }

  Scratch scratch;
  Options options{.place_auto = true, .devices = {host_device, sim0}, .objective = Objective::throughput};
};

GraphBuilder chain_of(int length) {
  std::mt19937 random(1);
  GraphBuilder file{.inputs = {float_input("n0", {64, 64})}, .outputs = {concat('n', length)}};
  for (int layer = 1; layer <= length; ++layer) {
    file.constants.emplace_back(concat('w', layer), random_floats({64, 64}, random, -0.2F, 0.2F));
    file.nodes.push_back({concat('n', layer), "MatMul", {concat('n', layer - 1), concat('w', layer)}});
  }
  return file;
}

// Products of any two earlier values. Those that nothing reads are the outputs.
GraphBuilder tangle(int count, unsigned seed) {
  std::mt19937 random(seed);
  GraphBuilder file{.inputs = {float_input("n0", {64, 64})}};
  for (int node = 1; node <= count; ++node) {
    const std::vector inputs{concat('n', random() % node), concat('n', node - 1 - random() % std::min(node, 2))};
    for (const std::string& input : inputs) std::erase(file.outputs, input);
    file.nodes.push_back({file.outputs.emplace_back(concat('n', node)), "MatMul", inputs});
  }
  return file;
}

// Counted on the file, for a FlatMachine. Bit k of `on_sim` places the node "nk".
double period_ms(const GraphBuilder& file, unsigned on_sim, double speed, double link_ms) {
  const auto side = [&](const std::string& name) { return on_sim >> std::stoi(name.substr(1)) & 1; };
  std::array<double, 2> kernels{};
  std::array<std::set<std::string>, 2> arrivals;
  for (const NodeSpec& node : file.nodes) {
    ++kernels[side(node.name)];
    for (const std::string& input : node.inputs) {
      if (side(input) != side(node.name)) arrivals[side(node.name)].insert(input);
    }
  }
  for (const std::string& output : file.outputs) {
    if (side(output) == 1) arrivals[0].insert(output);
  }
  const auto copies = static_cast<double>(std::max(arrivals[0].size(), arrivals[1].size()));
  return std::max({kernels[0], kernels[1] / speed, link_ms * copies});
}

unsigned nodes_on_sim(const PlanSummary& plan) {
  unsigned bits = 0;
  for (const PlanSummary::Node& node : plan.nodes)
    bits |= (node.device == sim0 ? 1U : 0U) << std::stoi(node.name.substr(1));
  return bits;
}

PlanSummary plan_of(const GraphBuilder& file, const Options& options) {
  return explain(compile(file.build(), options));
}

}  // namespace

TEST_CASE("for throughput, auto cuts a chain once, by the devices' speeds", "[auto][pipeline]") {
  FlatMachine machine(3, 0.5);
  const PlanSummary plan = plan_of(chain_of(12), machine.options);
  CHECK(std::popcount(nodes_on_sim(plan)) == 9);
  CHECK(std::ranges::count_if(plan.copies, [](const auto& copy) { return copy.predicted_ms > 0; }) == 2);
  CHECK(plan.predicted_requests_per_s == Approx(1e3 / 3).epsilon(1e-4));
  for (const PlanSummary::Node& node : plan.nodes) CHECK_THAT(node.reason, ContainsSubstring("throughput would fall"));
  CHECK_THAT(to_text(plan), ContainsSubstring("Predicted throughput: 333.3 requests a second"));

  SECTION("the default objective leaves it whole") {
    machine.options.objective = Objective::latency;
    const PlanSummary whole = plan_of(chain_of(12), machine.options);
    CHECK(std::popcount(nodes_on_sim(whole)) == 12);
    CHECK(whole.predicted_requests_per_s == Approx(250).epsilon(1e-4));
    CHECK(whole.bottleneck == "sim:0");
  }
  SECTION("pins are kept") {
    machine.options.place = {{"n1", host_device}, {"n12", host_device}};
    const PlanSummary pinned = plan_of(chain_of(12), machine.options);
    CHECK((nodes_on_sim(pinned) & (1U << 1 | 1U << 12)) == 0);
    CHECK(pinned.predicted_requests_per_s == Approx(1e3 / 3).epsilon(1e-4));
  }
  SECTION("a placement is judged by its throughput") {
    const Options given{.costs = machine.options.costs, .objective = Objective::throughput};
    CHECK(placement_warnings(compile(compile(chain_of(12).build(), machine.options).precompiled(), given)).empty());
    machine.options.place_auto = false;
    CHECK_THAT(placement_warnings(compile(chain_of(12).build(), machine.options)).at(0),
               ContainsSubstring("serve 83.3 requests a second, against 333.3"));
  }
}

TEST_CASE("for throughput, auto is near the best of all placements, in any order of the nodes", "[auto][pipeline]") {
  constexpr int count = 8;
  const unsigned seed = GENERATE(Catch::Generators::range(0U, 24U));
  CAPTURE(seed);
  const double speed = std::array{0.5, 1.0, 2.5}[seed % 3];
  const double link_ms = std::array{0.1, 1.3, 3.1, 9.0}[seed % 4];
  const FlatMachine machine(speed, link_ms);
  GraphBuilder file = tangle(count, seed);
  double least = count;
  for (unsigned bits = 0; bits < 1U << count; ++bits)
    least = std::min(least, period_ms(file, bits << 1, speed, link_ms));

  const PlanSummary plan = plan_of(file, machine.options);
  const double ms = period_ms(file, nodes_on_sim(plan), speed, link_ms);
  CHECK(plan.predicted_requests_per_s == Approx(1e3 / ms).epsilon(0.02));  // A factor that is no weight costs more.
  CHECK(ms <= 1.1 * least);
  CHECK(ms <= std::min<double>(count, period_ms(file, ~1U, speed, link_ms)));
  std::ranges::reverse(file.nodes);
  CHECK(nodes_on_sim(plan_of(file, machine.options)) == nodes_on_sim(plan));
}

TEST_CASE("under a budget, a pipeline leaves room for two Sessions, which give right answers", "[auto][pipeline]") {
  const bool streams = GENERATE(false, true);
  const FlatMachine machine(1, streams ? 0.1 : 2.5);
  const GraphBuilder file = chain_of(12);
  const PlanSummary::Device unbounded = memory_on(sim0, plan_of(file, machine.options));
  REQUIRE(unbounded.weight_bytes == 6 * layer_bytes);
  const std::size_t budget = 4 * layer_bytes + 2 * unbounded.arena_bytes;
  const auto program = std::make_shared<const Program>(file.build(), with_budget(machine.options, sim0, budget));
  const PlanSummary plan = explain(program->compiler());
  CHECK(std::popcount(nodes_on_sim(plan)) == (streams ? 6 : 4));
  CHECK((memory_on(sim0, plan).streamed_bytes > 0) == streams);
  // Two in flight, each for 12 products and its copies. Streamed weights partly hide behind the products.
  CHECK(plan.predicted_requests_per_s == Approx(2e3 / (streams ? 12.4 : 17)).epsilon(0.02));

  Dispatcher pool(program, {});
  std::vector<std::future<double>> errors;
  for (unsigned caller = 0; caller < 4; ++caller) {
    std::mt19937 random(caller);
    const std::vector<Tensor> inputs{random_floats({64, 64}, random)};
    errors.push_back(std::async(std::launch::async, [&pool, inputs, expected = run_once(file.build(), {}, inputs)] {
      double worst = 0;
      for (int run = 0; run < 20; ++run) {
        std::vector<Tensor> outputs(1);
        pool.run(inputs, outputs, {});
        worst = std::max(worst, error_between(outputs[0], expected[0]));
      }
      return worst;
    }));
  }
  for (std::future<double>& error : errors) CHECK(error.get() < 1e-4);
  CHECK(pool.status().sessions == 2);
}

TEST_CASE("a pipeline has a Session for each core, of which sim takes one", "[pipeline]") {
  const Options options{.place = {{"n1", sim0}}, .threads = 1, .objective = Objective::throughput};
  const Dispatcher pool(std::make_shared<const Program>(chain_of(2).build(), options), {});
  CHECK(pool.status().sessions == std::max(2, thread_count({})));
}

TEST_CASE("a budget with room for one Session is the bottleneck", "[pipeline]") {
  const FlatMachine machine(1, 0.5);
  const Options pinned{.place = {{"n1", sim0}, {"n2", sim0}}, .costs = machine.options.costs};
  const PlanSummary::Device memory = memory_on(sim0, plan_of(chain_of(4), pinned));
  const std::size_t for_two = memory.weight_bytes + 2 * memory.arena_bytes;
  CHECK(plan_of(chain_of(4), with_budget(pinned, sim0, for_two)).predicted_requests_per_s == Approx(400).epsilon(1e-4));
  const PlanSummary tight = plan_of(chain_of(4), with_budget(pinned, sim0, for_two - 1));
  CHECK(tight.predicted_requests_per_s == Approx(200).epsilon(1e-4));
  CHECK(tight.bottleneck == "the budget on sim:0");
}

}  // namespace tandem::test::pipelines_test
