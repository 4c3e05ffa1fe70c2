#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "formats/model_file.h"
#include "planner/verify/verifier.h"
#include "tests/support/harness.h"
#include "tests/support/random_case.h"
#include "tests/support/reachability.h"

namespace tandem::test {
namespace {

using Catch::Generators::range;

RandomCase make_case(unsigned seed) { return {seed, {host_device, sim0, sim1}}; }

Plan good_plan(unsigned seed) {
  const RandomCase random = make_case(seed);
  const Compiler compiler(random.file.build(), random.options);
  Plan plan = compiler.plan(compiler.host_inputs());
  plan.segments.clear();  // They count steps, which damage moves.
  return plan;
}

bool is_accepted(const Plan& plan) {
  try {
    verify(plan);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Damage may be harmless, so reachability says what the verifier must answer. Returns 1 if the plan is unsafe.
int judge(const Plan& damaged) {
  const bool safe = is_safe_by_reachability(damaged);
  REQUIRE(is_accepted(damaged) == safe);
  return safe ? 0 : 1;
}

std::vector<ByteRange> arena_writes(const Plan& plan) {
  std::vector<ByteRange> writes;
  for (const Access& access : accesses_of(plan)) {
    if (access.writes && access.region.space == Space::arena && access.region.content >= 0) {
      writes.push_back(access.region);
    }
  }
  return writes;
}

// Moves a buffer, with all its readers.
Plan with_buffer_at(Plan plan, const ByteRange& buffer, std::size_t offset) {
  for (Step& step : plan.steps) {
    for (std::vector<ByteRange>* regions : {&step.reads, &step.writes}) {
      for (ByteRange& region : *regions) {
        if (region.space != Space::arena || region.index != buffer.index || region.content != buffer.content) continue;
        region.offset = region.offset - buffer.offset + offset;
      }
    }
  }
  plan.arenas[buffer.index].bytes += buffer.bytes;
  return plan;
}

}  // namespace

TEST_CASE("random graphs, split at random, match the unfused CPU run under awkward orders") {
  const unsigned seed = GENERATE(range(0U, 1000U));
  CAPTURE(seed);
  make_case(seed).check();
}

TEST_CASE("random graphs, split at random, match the unfused CPU run on real threads", "[executor]") {
  const unsigned seed = GENERATE(range(1000U, 1150U));
  CAPTURE(seed);
  RandomCase random = make_case(seed);
  random.options.sim = {};
  random.check();
}

TEST_CASE("random graphs give the same outputs after they are compiled") {
  const unsigned seed = GENERATE(range(2000U, 2100U));
  const RandomCase random = make_case(seed);
  INFO("seed " << seed << '\n' << random.describe());
  const Graph graph = random.file.build();
  const Scratch scratch;
  save_graph(Compiler(graph, random.options).precompiled(), scratch.path("compiled.json"));

  const auto expected = run_once(graph, random.options, random.inputs);
  const auto actual =
      run_once(load_graph(scratch.path("compiled.json")), {.threads = 1, .sim = random.options.sim}, random.inputs);
  REQUIRE(actual.size() == expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index)
    CHECK(error_between(actual[index], expected[index]) <= 1e-4);
}

TEST_CASE("the verifier catches a needed wait that is dropped") {
  int caught = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Plan good = good_plan(seed);
    CAPTURE(seed);
    REQUIRE(is_safe_by_reachability(good));
    for (int index = 0; index < std::ssize(good.steps); ++index) {
      if (good.steps[index].kind != Step::Kind::wait) continue;
      CAPTURE(index);
      Plan damaged = good;
      damaged.steps.erase(damaged.steps.begin() + index);
      caught += judge(damaged);
    }
  }
  CHECK(caught >= 80);
}

TEST_CASE("the verifier catches two live buffers that overlap") {
  int caught = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Plan good = good_plan(seed);
    const std::vector<ByteRange> buffers = arena_writes(good);
    std::mt19937 random(seed);
    for (const ByteRange& buffer : buffers) {
      const ByteRange& other = buffers[random() % buffers.size()];
      CAPTURE(seed, buffer.content, other.content);
      if (other.index == buffer.index) caught += judge(with_buffer_at(good, buffer, other.offset));
    }
  }
  CHECK(caught >= 20);
}

TEST_CASE("the verifier catches a launch that reads the source of a copy, on another device") {
  int caught = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Plan good = good_plan(seed);
    for (const Step& copy : good.steps) {
      if (copy.kind != Step::Kind::copy || copy.reads[0].bytes == 0) continue;
      Plan damaged = good;
      bool misplaced = false;
      for (Step& step : damaged.steps) {
        for (ByteRange& read : step.reads) {
          if (step.kind != Step::Kind::launch || !overlap(read, copy.writes[0])) continue;
          if (read.content != copy.writes[0].content) continue;
          read = copy.reads[0];
          misplaced = true;
        }
      }
      CAPTURE(seed, copy.index);
      REQUIRE(is_accepted(damaged) != misplaced);
      caught += misplaced ? 1 : 0;
    }
  }
  CHECK(caught >= 40);
}

}  // namespace tandem::test
