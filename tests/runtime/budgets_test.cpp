#include "tests/support/budgets.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "base/text.h"
#include "planner/verify/verifier.h"
#include "runtime/measure/explain.h"
#include "tests/support/reachability.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::int64_t tower_width = 128;
constexpr std::size_t storey_bytes = tower_width * tower_width * sizeof(float);
const Options all_on_sim{.device = sim0, .threads = 1, .sim = {.awkward_seed = 7}};

// Products with the weights of these numbers, one after another.
GraphBuilder tower(const std::vector<int>& weights) {
  std::mt19937 random;
  GraphBuilder file{.inputs = {float_input("y0", {2, tower_width})}, .outputs = {concat('y', weights.size())}};
  for (int weight = 0; weight <= std::ranges::max(weights); ++weight) {
    file.constants.emplace_back(concat('w', weight), random_floats({tower_width, tower_width}, random, -0.15F, 0.15F));
  }
  for (std::size_t index = 0; index < weights.size(); ++index) {
    file.nodes.push_back({concat('y', index + 1), "MatMul", {concat('y', index), concat('w', weights[index])}});
  }
  return file;
}

// Room for so many weights, and half of one for all else.
Options room_for(std::size_t weights) {
  return with_budget(all_on_sim, sim0, weights * storey_bytes + storey_bytes / 2);
}

std::vector<std::string> streamed_by(const Compiler& compiler) {
  std::vector<std::string> names;
  for (const PlanSummary::Copy& copy : explain(compiler).copies) {
    if (copy.streamed) names.push_back(copy.value);
  }
  return names;
}

// For each streamed copy, how many launches are issued after it and before its first reader.
std::vector<int> head_starts(const Plan& plan) {
  std::vector<int> launches;
  for (auto copy = plan.steps.begin(); copy != plan.steps.end(); ++copy) {
    if (copy->kind != Step::Kind::copy || !plan.transfers[copy->index].of_weight) continue;
    const auto reader = std::find_if(copy, plan.steps.end(), [&](const Step& step) {
      return std::ranges::count(step.reads, copy->writes[0].content, &ByteRange::content) > 0;
    });
    launches.push_back(static_cast<int>(std::count_if(
        copy, reader, [](const Step& step) { return step.kind == Step::Kind::launch && step.queue != 0; })));
  }
  return launches;
}

std::size_t least_for(const Graph& graph, const Options& options, DeviceId device, const Shapes& shapes = {}) {
  return budget_asked_for([&] { Compiler(graph, with_budget(options, device, 0)).plan_from_host(shapes); });
}

TEST_CASE("random graphs keep falling budgets, and their results", "[budget]") {
  int streaming = 0;
  for (unsigned seed = 3000; seed < 3070; ++seed) {
    CAPTURE(seed);
    RandomCase random(seed,
                      seed % 3 == 0 ? std::vector{host_device, sim0, sim1} : std::vector{host_device, sim0, sim0});
    if (seed % 10 == 0) random.options.sim = {};
    streaming += check_falling_budgets(random, seed % 8 == 7 ? host_device : sim0);
  }
  CHECK(streaming >= 25);  // Many of these graphs have no weight whose streaming would save a byte.
}

TEST_CASE("the smallest budgets of several devices work together", "[budget]") {
  for (unsigned seed = 3200; seed < 3230; ++seed) {
    CAPTURE(seed);
    const std::vector devices{host_device, sim0, sim1};
    check_smallest_budgets(RandomCase(seed, devices), devices);
  }
}

TEST_CASE("an encoder with its products pinned to sim runs in a quarter of its weights' size", "[budget][executor]") {
  const auto seed = GENERATE(values<std::optional<std::uint64_t>>({std::nullopt, 1, 2}));
  check_encoder_in_a_quarter(sim0, {.threads = 1, .sim = {.awkward_seed = seed}});
}

TEST_CASE("no more is streamed than must be", "[budget]") {
  const Graph graph = tower({0, 1, 2, 3, 4, 5, 6, 7}).build();
  CHECK(streamed_by(Compiler(graph, room_for(8))).empty());
  for (std::size_t weights = 1; weights < 8; ++weights) {
    CHECK(streamed_by(Compiler(graph, room_for(weights))).size() == 8 - (weights - 1));  // One place is for them all.
  }
}

TEST_CASE("the weights of nodes that a search marked are streamed first", "[budget]") {
  const Graph graph = tower({0, 1, 2, 3, 4, 5, 6, 7}).build();
  AutoChoices choices(8, NodePlacement{sim0, "chosen"});
  const int marked = GENERATE(0, 1, 2, 3, 4, 5, 6);
  choices[marked]->streams = choices[7]->streams = true;
  CHECK(streamed_by(Compiler(graph, room_for(7), choices)) == std::vector<std::string>{concat('w', marked), "w7"});
}

TEST_CASE("a copy starts as soon as there is room, and so overlaps resident layers", "[budget]") {
  AutoChoices choices(8, NodePlacement{sim0, "chosen"});
  choices[2]->streams = choices[7]->streams = true;
  const Plan plan = Compiler(tower({0, 1, 2, 3, 4, 5, 6, 7}).build(), room_for(7), choices).plan_from_host();
  CHECK(head_starts(plan) == std::vector{2, 4});
  CHECK(is_safe_by_reachability(plan));
}

TEST_CASE("a weight with several readers is copied again only if it cannot stay", "[budget]") {
  const auto streamed = [](const std::vector<int>& weights, std::size_t room) {
    const Graph graph = tower(weights).build();
    std::mt19937 random;
    const std::vector inputs{random_floats({2, tower_width}, random)};
    CHECK(error_between(run_once(graph, room_for(room), inputs)[0], run_once(graph, {.fuse = false}, inputs)[0]) <=
          1e-4);
    return join(streamed_by(Compiler(graph, room_for(room))), " ");
  };
  CHECK(streamed({0, 1, 0, 0, 2, 1}, 1) == "w0 w1 w0 w2 w1");
  CHECK(streamed({0, 1, 0, 2, 0}, 2) == "w1 w2");
  CHECK(streamed({0, 1, 0, 2, 0, 1, 0, 2}, 2) == "w1 w2 w1 w2");
  CHECK(streamed({0, 1, 0, 1, 1, 2, 1, 2}, 2) == "w0 w2");
}

TEST_CASE("the verifier checks streamed weights and budgets", "[budget]") {
  const Plan good = Compiler(tower({0, 1, 2}).build(), room_for(1)).plan_from_host();
  const auto objection = [](const Plan& plan, const DeviceBytes& budgets = {}) {
    return error_from([&] { verify(plan, budgets); }).cause();
  };
  const std::size_t on_host = good.arenas[0].bytes + 3 * storey_bytes + 2 * tower_width * sizeof(float);
  verify(good, {{host_device, on_host}, {sim0, good.arenas[1].bytes}});
  CHECK_THAT(objection(good, {{sim0, good.arenas[1].bytes - 1}}), ContainsSubstring("more than the budget"));
  CHECK_THAT(objection(good, {{host_device, on_host - 1}}), ContainsSubstring("more than the budget"));

  Plan damaged = good;
  damaged.weights[1].device = sim1;
  CHECK_THAT(objection(damaged), ContainsSubstring("not pinned for sim:0"));
  damaged = Compiler(tower({0}).build(), all_on_sim).plan_from_host();
  damaged.weights[0].streamed = true;
  CHECK_THAT(objection(damaged), ContainsSubstring("an operand is on cpu:0"));
  damaged = Compiler(tower({0}).build(), {}).plan_from_host();
  damaged.weights[0].streamed = true;
  CHECK_THAT(objection(damaged), ContainsSubstring("reads a streamed weight"));

  for (std::size_t index = 0; index < good.steps.size(); ++index) {
    if (good.steps[index].kind != Step::Kind::wait) continue;
    damaged = good;
    damaged.segments.clear();
    damaged.steps.erase(damaged.steps.begin() + static_cast<std::ptrdiff_t>(index));
    CHECK_FALSE(objection(damaged).empty());
  }
}

TEST_CASE("a budget follows the remaps, the last one decides, and one for an unused device is idle", "[budget]") {
  const Graph graph = tower({0, 1, 2}).build();
  const Options options{.device = cuda0,
                        .remap = {Remap::parse("cuda=sim")},
                        .budgets = {{sim0, 0}, {cuda0, 2 * storey_bytes}, {sim1, 0}}};
  const PlanSummary::Device memory = memory_on(sim0, explain(Program(graph, options).compiler()));
  CHECK(memory.budget_bytes == 2 * storey_bytes);
  CHECK(memory.streamed_bytes == 3 * storey_bytes);
}

TEST_CASE("a budget is planned for without the device", "[budget]") {
  const DeviceId absent{DeviceType::cuda, 63};
  const Graph graph = encoder(2, 8).build();
  const Options options{.device = absent};
  const std::size_t least = least_for(graph, options, absent);
  const PlanSummary::Device memory = memory_on(absent, explain(Compiler(graph, with_budget(options, absent, least))));
  CHECK(memory.estimated);
  CHECK(memory.streamed_bytes > 0);
  CHECK(memory.weight_bytes + memory.arena_bytes <= least);
}

TEST_CASE("a Session that does not fit is refused, and the others go on", "[budget]") {
  const DeviceId device = GENERATE(host_device, sim0);
  const GraphBuilder file = encoder(1, 8);
  const Options options{.device = device, .threads = 1};
  const PlanSummary::Device memory = memory_on(device, explain(Compiler(file.build(), options)));
  const std::size_t budget = memory.weight_bytes + 2 * memory.arena_bytes + memory.output_bytes;
  const Meter meter;
  const auto program = meter.load(file.build(), with_budget(options, device, budget));

  Executor first(program);
  auto second = std::make_unique<Executor>(program);
  const Error error = error_from([&] { Executor third(program); });
  CHECK(error.code() == ErrorCode::out_of_memory);
  CHECK_THAT(error.cause(), ContainsSubstring(concat("budget of ", budget, " bytes on ", device)));
  CHECK(solves_encoder(first, file, 8));
  CHECK(solves_encoder(*second, file, 8));
  second.reset();
  Executor third(program);
  CHECK(solves_encoder(third, file, 8));
  CHECK(meter.peak(device) <= budget);
}

TEST_CASE("a shape that fits by itself fits after any others, and then they settle", "[budget]") {
  const GraphBuilder file = encoder(2, -1, GENERATE(false, true));
  const std::size_t budget = least_for(file.build(), all_on_sim, sim0, {{"x", {96, 64}}});
  const Meter meter;
  Executor executor(meter.load(file.build(), with_budget(all_on_sim, sim0, budget)));
  for (const std::int64_t length : {1, 40, 96, 1, 40}) CHECK(solves_encoder(executor, file, length));
  const std::size_t allocations = meter.allocations();
  for (const std::int64_t length : {96, 1, 40}) CHECK(solves_encoder(executor, file, length));
  CHECK(meter.allocations() == allocations);

  CHECK(budget_asked_for([&] { solves_encoder(executor, file, 200); }) ==
        least_for(file.build(), all_on_sim, sim0, {{"x", {200, 64}}}));
  for (const std::int64_t length : {1, 96}) CHECK(solves_encoder(executor, file, length));
  CHECK(meter.peak(sim0) <= budget);
}

TEST_CASE("the weights of another Session's shapes give way, also while it runs", "[budget][executor]") {
  const GraphBuilder file = encoder(2, -1);
  const Options options{.device = sim0, .threads = 1};
  const PlanSummary::Device small = memory_on(sim0, explain(Compiler(file.build(), options), {{"x", {1, 64}}}));
  const std::size_t budget = small.weight_bytes + small.arena_bytes;
  const Meter meter;
  const auto program = meter.load(file.build(), with_budget(options, sim0, budget));
  Executor steady(program);
  REQUIRE(solves_encoder(steady, file, 1));
  REQUIRE(meter.peak(sim0) == budget);

  // While the other Session has the room, a refusal is in order, but a wrong result never is.
  auto meanwhile = std::async(std::launch::async, [&] {
    bool right = true;
    for (int run = 0; run < 4; ++run) {
      try {
        right &= solves_encoder(steady, file, 1);
      } catch (const Error& error) {
        right &= error.code() == ErrorCode::out_of_memory;
      }
    }
    return right;
  });
  {
    Executor growing(program);
    CHECK(solves_encoder(growing, file, 24));
    CHECK(meanwhile.get());
  }
  CHECK(solves_encoder(steady, file, 1));
  CHECK(meter.peak(sim0) <= budget);
}

TEST_CASE("stages share a budget with each other and with the values that they carry", "[budget]") {
  GraphBuilder file = tower({0, 1, 2, 3, 4, 5});
  file.inputs.push_back({"repeats", DType::int64, {{2}}});
  file.nodes.push_back({"tiled", "Tile", {"y3", "repeats"}});
  file.nodes[3].inputs[0] = "tiled";
  const Graph graph = file.build();
  std::mt19937 random;
  const auto solves = [&](Executor& executor, std::int64_t repeats) {
    const std::vector inputs{random_floats({2, tower_width}, random), Tensor::of({2}, Ints{repeats, 1})};
    std::vector<Tensor> outputs(1);
    executor.run(inputs, outputs);
    return error_between(outputs[0], run_once(graph, {.fuse = false}, inputs)[0]) <= 1e-4;
  };
  const auto solves_under = [&](std::size_t budget) {
    Executor executor(std::make_shared<Program>(graph, with_budget(all_on_sim, sim0, budget)));
    return solves(executor, 100);
  };
  const std::size_t least = budget_asked_for([&] { solves_under(2 * storey_bytes); });
  CHECK(budget_asked_for([&] { solves_under(least - 1); }) == least);

  const std::size_t budget = least + GENERATE(0, 1, 3) * storey_bytes;
  const Meter meter;
  Executor executor(meter.load(graph, with_budget(all_on_sim, sim0, budget)));
  for (const std::int64_t repeats : {1, 100, 1, 100}) CHECK(solves(executor, repeats));
  const std::size_t allocations = meter.allocations();
  for (const std::int64_t repeats : {1, 100}) CHECK(solves(executor, repeats));
  CHECK(meter.allocations() == allocations);
  CHECK(meter.peak(sim0) <= budget);
}

}  // namespace
}  // namespace tandem::test
