#include "tests/support/faults.h"

#include <catch2/catch_test_macros.hpp>

#include "runtime/serve/dispatcher.h"

namespace tandem::test {
namespace {

constexpr std::int64_t course_width = 128;

// The budget on `first` holds two of its three weights.
constexpr std::size_t course_budget = 5 * course_width * course_width * sizeof(float) / 2;

Graph obstacle_course(DeviceId first, DeviceId second) {
  std::mt19937 random;
  const auto weight = [&] { return random_floats({course_width, course_width}, random, -0.15F, 0.15F); };
  return GraphBuilder{
      .inputs = {float_input("x", {-1, course_width}), {"shape", DType::int64, {{4}}}},
      .constants = {{"u", weight()}, {"v", weight()}, {"w", weight()}, {"filter", random_floats({4, 4, 3, 3}, random)}},
      .nodes = {{"a", "MatMul", {"x", "u"}, {}, {}, first},
                {"b", "MatMul", {"a", "v"}, {}, {}, first},
                {"c", "MatMul", {"b", "w"}, {}, {}, first},
                {"d", "Cos", {"c"}, {}, {}, host_device},
                {"e", "Softmax", {"d"}, {}, {}, second},
                {"f", "Add", {"e", "c"}, {}, {}, second},
                {"g", "Reshape", {"f", "shape"}, {}, {}, second},
                {"h", "Conv", {"g", "filter"}, {}, {}, second},
                {"y", "Sin", {"h"}, {}, {}, second}},
      .outputs = {"y"}}
      .build();
}

struct Lap {
  std::vector<Tensor> inputs;
  Tensor expected;

  Lap(std::int64_t batch, std::mt19937& random)
      : inputs{random_floats({batch, course_width}, random), Tensor::of({4}, Ints{batch, 4, 4, 8})},
        expected(run_once(obstacle_course(host_device, host_device), {.threads = 1, .fuse = false}, inputs).front()) {}
};

// Only the one injected failure may get in the way.
void persist(const Tripwire& tripwire, const std::function<void()>& step) {
  const bool had_tripped = tripwire.has_tripped();
  try {
    step();
  } catch (const Error& error) {
    INFO(error.what());
    REQUIRE((!had_tripped && tripwire.has_tripped()));
    step();
  }
}

template <class Runner, class... Arguments>
void run_laps(const Tripwire& tripwire, const std::vector<Lap>& laps, const Arguments&... arguments) {
  std::optional<Runner> runner;
  persist(tripwire, [&] { runner.emplace(arguments...); });
  for (const Lap& lap : laps) {
    if (&lap == &laps.back()) runner->release_memory();
    std::vector<Tensor> outputs(1);
    persist(tripwire, [&] { runner->run(lap.inputs, outputs, RunOptions{}); });
    REQUIRE(error_between(outputs.front(), lap.expected) <= 1e-4);
  }
}

}  // namespace

int sweep_faults(const FaultyMachine& machine, Tripwire& tripwire, Options options, bool pooled) {
  const Graph graph = obstacle_course(machine.first, machine.second);
  options.budgets = {{machine.first, course_budget}};
  std::mt19937 random;
  const std::vector<Lap> laps{{1, random}, {1, random}, {2, random}, {2, random}};
  const long objects = machine.live_objects();
  for (int place = 0;; ++place) {
    CAPTURE(place);
    tripwire.arm(place);
    std::shared_ptr<const Program> program;
    persist(tripwire, [&] { program = machine.load(graph, options); });
    if (pooled) {
      run_laps<Dispatcher>(tripwire, laps, program, PoolOptions{.sessions = 2});
    } else {
      run_laps<Executor>(tripwire, laps, program);
    }
    program.reset();
    const bool has_tripped = tripwire.has_tripped();
    tripwire.disarm();
    REQUIRE(machine.live_objects() == objects);
    if (!has_tripped) return place;
  }
}

}  // namespace tandem::test
