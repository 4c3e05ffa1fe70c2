#include "planner/verify/verifier.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "tests/support/reachability.h"

namespace tandem {
namespace {

using Kind = Step::Kind;
constexpr DeviceId sim{DeviceType::sim, 0};
constexpr std::size_t slot = buffer_alignment;
enum : int { host, compute, upload, download };

TensorType of_bytes(std::size_t bytes) { return {DType::uint8, {static_cast<std::int64_t>(bytes)}}; }

ByteRange in_arena(int arena, std::size_t first_slot, int content, std::size_t slots = 1) {
  return {.index = arena, .offset = first_slot * slot, .bytes = slots * slot, .content = content};
}

Plan empty_plan(std::size_t slots) {
  Plan plan;
  plan.arenas = {{host_device, slots * slot}, {sim, slots * slot}};
  plan.queues = {{}, {sim}, {sim, QueueRole::upload}, {sim, QueueRole::download}};
  plan.transfers = {{"value"}};
  return plan;
}

Step& launch(Plan& plan, int queue, std::vector<ByteRange> reads, const ByteRange& write) {
  plan.kernels.push_back({.name = "kernel", .results = {Result{"y", of_bytes(write.bytes)}}});
  const int index = static_cast<int>(plan.kernels.size()) - 1;
  return plan.steps.emplace_back(Step{Kind::launch, queue, index, std::move(reads), {write}});
}

void order(Plan& plan, int first_queue, int then_queue) {
  plan.steps.push_back({Kind::record, first_queue, plan.event_count});
  plan.steps.push_back({Kind::wait, then_queue, plan.event_count++});
}

// Stages an input, uploads it, computes twice (the second time in place), downloads, and writes the output.
enum : int { stage = 0, up = 1, first = 4, second = 5, down = 8, finish = 11 };
Plan round_trip() {
  Plan plan = empty_plan(4);
  plan.inputs = plan.outputs = {{of_bytes(slot)}};
  plan.weights = {{.name = "w", .device = sim, .packing = {.bytes = slot}}};
  launch(plan, host, {{.space = Space::input, .bytes = slot}}, in_arena(0, 0, 0));
  plan.steps.push_back({Kind::copy, upload, 0, {in_arena(0, 0, 0)}, {in_arena(1, 0, 1)}});
  order(plan, upload, compute);
  launch(plan, compute, {in_arena(1, 0, 1), {.space = Space::weight, .bytes = slot}}, in_arena(1, 1, 2)).workspace =
      in_arena(1, 2, -1);
  launch(plan, compute, {in_arena(1, 1, 2)}, in_arena(1, 1, 3)).reads[0].may_overwrite = true;
  order(plan, compute, download);
  plan.steps.push_back({Kind::copy, download, 0, {in_arena(1, 1, 3)}, {in_arena(0, 0, 4)}});
  order(plan, download, host);
  launch(plan, host, {in_arena(0, 0, 4)}, {.space = Space::output, .bytes = slot, .content = 5});
  plan.segments = {{first, 2}};
  return plan;
}

// Empty if the verifier accepts the plan.
std::string objection_to(const Plan& plan) {
  try {
    verify(plan);
  } catch (const Error& error) {
    CHECK(error.code() == ErrorCode::internal);
    return error.what();
  }
  return "";
}

// A few launches on random queues and bytes, with events here and there. Every read names what is there in list order.
Plan random_plan(std::mt19937& random) {
  constexpr std::size_t slots = 12;
  Plan plan = empty_plan(slots);
  std::vector<ByteRange> live;
  const auto pick = [&](std::size_t count) { return static_cast<int>(random() % count); };
  for (int content = 0; content < 6; ++content) {
    for (int events = pick(4); events > 0; --events) order(plan, pick(4), pick(4));
    const int queue = pick(4);
    const int arena = queue == host ? 0 : 1;
    std::vector<ByteRange> reads;
    for (ByteRange read : live) {
      if (read.index != arena || pick(3) != 0) continue;
      if (pick(2) == 0) read.bytes /= 2;
      if (read.bytes < slot && pick(2) == 0) read.offset += read.bytes;
      read.may_overwrite = pick(2) == 0;
      reads.push_back(read);
    }
    const ByteRange write = in_arena(arena, pick(slots - 1), content, 1 + pick(2));
    Step& step = launch(plan, queue, reads, write);
    if (pick(4) == 0) step.workspace = in_arena(arena, pick(slots), -1);
    std::erase_if(live, [&](const ByteRange& region) { return test::overlap(region, write); });
    live.push_back(write);
  }
  for (const int queue : {compute, upload, download}) {
    if (pick(20) != 0) order(plan, queue, host);
  }
  return plan;
}

}  // namespace

TEST_CASE("a state is updated in place only if nothing else needs its old value", "[verifier]") {
  Plan plan = empty_plan(1);
  plan.inputs = {{.type = of_bytes(slot), .is_state = true}};
  plan.outputs = {{.type = of_bytes(2 * slot), .is_state = true, .updates = 0}};
  CHECK_THAT(objection_to(plan), Catch::Matchers::ContainsSubstring("nothing updates input 0"));
  const ByteRange past{.space = Space::input, .bytes = slot};
  launch(plan, host, {past}, {.space = Space::output, .bytes = 2 * slot, .content = 0});
  CHECK(objection_to(plan).empty());
  plan.inputs[0].is_state = false;
  CHECK_THAT(objection_to(plan), Catch::Matchers::ContainsSubstring("is the caller's"));
  plan.inputs[0].is_state = true;
  launch(plan, host, {past}, in_arena(0, 0, 1));
  CHECK_THAT(objection_to(plan), Catch::Matchers::ContainsSubstring("another step needs it"));
}

TEST_CASE("the verifier accepts a sound plan") {
  Plan plan = round_trip();
  CHECK(objection_to(plan).empty());

  // A region of no bytes touches nothing, wherever it points.
  plan.steps[first].reads.push_back({.offset = 99 * slot + 1});
  plan.outputs.push_back({of_bytes(0)});
  CHECK(objection_to(plan).empty());
}

TEST_CASE("the verifier names each kind of damage") {
  const auto refused = [](const std::string& words, const std::function<void(Plan&)>& damage) {
    Plan plan = round_trip();
    damage(plan);
    CHECK_THAT(objection_to(plan), Catch::Matchers::ContainsSubstring(words));
  };
  const auto drop = [](int step) { return [step](Plan& p) { p.steps.erase(p.steps.begin() + step); }; };

  refused("step 3 (kernel for \"y\"): it may read byte 0 before step 1 has written it", drop(first - 1));
  refused("may read byte 256 before step 5", drop(down - 1));
  refused("may read byte 0 before step 8", drop(finish - 1));
  refused("before that is recorded", [](Plan& p) { std::swap(p.steps[2], p.steps[3]); });
  refused("recorded twice", [](Plan& p) { p.steps[6].index = 0; });
  refused("nothing writes output 0", drop(finish));
  refused("output 0 is written twice", [](Plan& p) { p.steps.push_back(p.steps[finish]); });
  refused("only a part of output", [](Plan& p) { p.outputs[0].type = of_bytes(2 * slot); });
  refused("the host never waits for step 12", [](Plan& p) { launch(p, compute, {}, in_arena(1, 3, 9)); });
  refused("while step 1 still uses it", [](Plan& p) {
    p.steps.resize(up + 1);
    launch(p, host, {}, in_arena(0, 0, 9));
  });

  refused("nothing has written", [](Plan& p) { p.steps[first].reads[0].offset = 3 * slot; });
  refused("has put something else there", [](Plan& p) { p.steps[down].reads[0].content = 2; });
  refused("has put something else there", [](Plan& p) { p.steps[second].reads[0] = in_arena(1, 2, -1); });
  refused("content 1 is written twice", [](Plan& p) { p.steps[first].writes[0].content = 1; });
  refused("regions overlap", [](Plan& p) { p.steps[second].reads[0].may_overwrite = false; });
  refused("regions overlap", [](Plan& p) { p.steps[second].reads[0].bytes /= 2; });
  refused("regions overlap", [](Plan& p) { p.steps[second].reads.push_back(in_arena(1, 1, 2)); });
  refused("regions overlap", [](Plan& p) { p.steps[first].workspace.offset = 0; });
  refused("regions overlap", [](Plan& p) { p.steps[first].workspace.offset = slot; });

  refused("an operand is on cpu:0", [](Plan& p) { p.steps[first].reads[0] = in_arena(0, 0, 0); });
  refused("an operand is on cpu:0", [](Plan& p) { p.weights[0].device = host_device; });
  refused("an input or a weight", [](Plan& p) { p.steps[stage].writes[0].space = Space::input; });
  refused("an input or a weight", [](Plan& p) { p.steps[first].writes[0] = p.steps[first].reads[1]; });
  refused("not aligned", [](Plan& p) { p.steps[first].workspace.offset += 64; });
  refused("does not fit", [](Plan& p) { p.arenas[1].bytes = 3 * slot - 1; });
  refused("does not fit", [](Plan& p) { p.steps[first].reads[1].offset = ~std::size_t{0}; });
  refused("first element", [](Plan& p) { p.steps[first].reads[0].first_element = slot; });
  refused("128 bytes for a result", [](Plan& p) { p.steps[first].writes[0].bytes = 128; });

  refused("host's queue cannot copy", [](Plan& p) { p.steps[up].queue = host; });
  refused("outside the arena", [](Plan& p) { p.steps[up].reads[0].space = Space::input; });
  refused("neither of its ends", [](Plan& p) { p.steps[up].writes[0] = in_arena(0, 1, 1); });
  refused("copies 256 bytes into 512", [](Plan& p) { p.steps[up].writes[0].bytes *= 2; });

  refused("no queue 4", [](Plan& p) { p.steps[up].queue = 4; });
  refused("no kernel -1", [](Plan& p) { p.steps[first].index = -1; });
  refused("no transfer 1", [](Plan& p) { p.steps[up].index = 1; });
  refused("no event 2", [](Plan& p) { p.event_count = 2; });
  refused("memory 2 of 2", [](Plan& p) { p.steps[first].reads[0].index = 2; });
  refused("first arena", [](Plan& p) { std::swap(p.arenas[0], p.arenas[1]); });
  refused("first queue", [](Plan& p) { p.queues.clear(); });

  refused("step 6 is in a segment", [](Plan& p) { p.segments[0].step_count = 3; });
  refused("step 0 is in a segment", [](Plan& p) { p.segments = {{stage, 1}}; });
  refused("two segments", [](Plan& p) { p.segments.push_back({second, 1}); });
  refused("past the end", [](Plan& p) { p.segments = {{finish, 2}}; });
  refused("the caller's memory", [](Plan& p) {
    p.inputs.push_back({of_bytes(slot), sim});
    p.steps[first].reads[1] = {.space = Space::input, .index = 1, .bytes = slot};
  });
}

TEST_CASE("the verifier agrees with plain reachability on random schedules") {
  constexpr int plans = 3000;
  int safe = 0;
  for (int seed = 0; seed < plans; ++seed) {
    std::mt19937 random(seed);
    const Plan plan = random_plan(random);
    const std::string objection = objection_to(plan);
    CAPTURE(seed, objection);
    REQUIRE(objection.empty() == test::is_safe_by_reachability(plan));
    safe += objection.empty() ? 1 : 0;
  }
  CHECK(safe > plans / 20);
  CHECK(safe < plans - plans / 20);
}

}  // namespace tandem
