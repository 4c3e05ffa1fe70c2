#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "base/text.h"
#include "runtime/measure/explain.h"
#include "runtime/serve/dispatcher.h"
#include "tests/support/budgets.h"
#include "tests/support/child.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;

void wait_for(const std::function<bool()>& condition) {
  const auto patience = RunOptions::Clock::now() + 60s;
  while (!condition() && RunOptions::Clock::now() < patience) std::this_thread::sleep_for(200us);
}

// y = -x. A run passes the first gate, goes through a sim, and passes the second.
class GatedModel {
 public:
  std::function<void(float x)> at_first = [](float /*x*/) {};
  std::function<void()> at_inference = [] {};
  std::atomic<int> passed_second = 0;

  Model load(int threads = 1, const std::vector<Budget>& budgets = {}) {
    return Model::from_memory(R"({"format": "tandem-graph", "version": 1, "opset": 21,
      "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}],
      "nodes": [{"name": "a", "op": "First", "inputs": ["x"]},
                {"name": "b", "op": "Neg", "inputs": ["a"], "device_type": "sim"},
                {"name": "y", "op": "Second", "inputs": ["b"]}],
      "outputs": ["y"]})",
                              {},
                              {.threads = threads,
                               .budgets = budgets,
                               .operators = {gate("First", [this](float x) { at_first(x); }),
                                             gate("Second", [this](float /*x*/) { ++passed_second; })}});
  }

 private:
  CustomOperator gate(const std::string& name, const std::function<void(float)>& visit) {
    return {name,
            [this](auto inputs, auto&) {
              at_inference();
              return std::vector{inputs[0]};
            },
            [visit](std::span<const Tensor> inputs, std::span<const Tensor> outputs, auto&) {
              visit(outputs[0].values<float>()[0] = inputs[0].values<float>()[0]);
            }};
  }
};

template <class Runner>
float negated(Runner& runner, float x, const RunOptions& options = {}) {
  return runner.run({{"x", Tensor::of<float>({1}, {x})}}, options).at(0).template values<float>()[0];
}

// The failure is looked at on the thread that met it.
std::future<std::optional<ErrorCode>> start_call(SessionPool& pool, float x, const RunOptions& options = {}) {
  return std::async(std::launch::async, [&pool, x, options]() -> std::optional<ErrorCode> {
    try {
      return negated(pool, x, options) == -x ? std::nullopt : std::optional(ErrorCode::internal);
    } catch (const Error& error) {
      return error.code();
    }
  });
}

TEST_CASE("a run ends before its next kernel when it is cancelled or late, and its Session goes on", "[executor]") {
  GatedModel gated;
  Session session(gated.load());
  if (GENERATE(false, true)) CHECK(negated(session, 1) == -1);
  gated.passed_second = 0;

  const Cancellation cancellation;
  gated.at_first = [&](float /*x*/) { cancellation.cancel(); };
  CHECK(error_from([&] { negated(session, 2, {.cancellation = cancellation}); }).code() == ErrorCode::cancelled);

  const auto deadline = RunOptions::Clock::now() + 20ms;
  gated.at_first = [&](float /*x*/) { std::this_thread::sleep_until(deadline); };
  CHECK(error_from([&] { negated(session, 3, {.deadline = deadline}); }).code() == ErrorCode::deadline_exceeded);

  gated.at_first = [](float /*x*/) { FAIL("a run started that had to end"); };
  CHECK(error_from([&] { negated(session, 4, {.cancellation = cancellation}); }).code() == ErrorCode::cancelled);
  CHECK(error_from([&] { negated(session, 5, {.deadline = deadline}); }).code() == ErrorCode::deadline_exceeded);
  CHECK(gated.passed_second == 0);

  gated.at_first = [](float /*x*/) {};
  CHECK(negated(session, 6, {RunOptions::Clock::time_point::max(), Cancellation()}) == -6);
}

TEST_CASE("callers wait in order, up to a limit, and no longer than they may", "[pool][executor]") {
  GatedModel gated;
  std::atomic<bool> open = false;
  std::vector<float> served;
  gated.at_first = [&](float x) {
    wait_for([&] { return open.load(); });
    served.push_back(x);
  };
  SessionPool pool(gated.load(GENERATE(1, 2)), {.sessions = 1, .max_waiting = 3});
  const auto join = [&](float x, const RunOptions& options = {}) {
    const auto callers = [&] { return pool.status().running + pool.status().waiting; };
    const int before = callers();
    auto call = start_call(pool, x, options);
    wait_for([&] { return callers() > before; });
    return call;
  };

  auto first = join(1);
  auto second = join(2, {.deadline = RunOptions::Clock::time_point::max()});
  CHECK(start_call(pool, 3, {.deadline = RunOptions::Clock::now() + 10ms}).get() == ErrorCode::deadline_exceeded);
  const Cancellation cancellation;
  auto cancelled = join(4, {.cancellation = cancellation});
  auto third = join(5);
  CHECK(pool.status().running == 1);
  CHECK(pool.status().waiting == 3);
  CHECK(start_call(pool, 6).get() == ErrorCode::busy);
  cancellation.cancel();
  CHECK(cancelled.get() == ErrorCode::cancelled);
  auto fourth = join(7);
  pool.release_memory();  // The Session that runs keeps its own.

  open = true;
  for (auto* call : {&first, &second, &third, &fourth}) CHECK(call->get() == std::nullopt);
  CHECK(served == std::vector<float>{1, 2, 5, 7});
  CHECK(pool.status().running + pool.status().waiting == 0);
}

TEST_CASE("a pool fills the cores, and no more", "[pool][executor]") {
  GatedModel gated;
  const int cores = thread_count({});
  CHECK(SessionPool(gated.load(1)).status().sessions == cores);
  CHECK(SessionPool(gated.load(0)).status().sessions == 1);
  CHECK(SessionPool(gated.load(cores + 1)).status().sessions == 1);
  CHECK(error_from([&] { SessionPool(gated.load(), {.sessions = -1}); }).code() == ErrorCode::invalid_argument);
  CHECK(error_from([&] { SessionPool(gated.load(), {.max_waiting = -1}); }).code() == ErrorCode::invalid_argument);

  std::atomic<int> arrived = 0;
  std::atomic<int> inside = 0;
  gated.at_first = [&](float /*x*/) {
    if (++inside > 2) throw std::runtime_error("too many");
    ++arrived;
    wait_for([&] { return arrived >= 2; });
    --inside;
  };
  SessionPool pool(gated.load(2), {.sessions = 2});
  std::vector<std::future<std::optional<ErrorCode>>> calls;
  for (int caller = 0; caller < 12; ++caller) calls.push_back(start_call(pool, static_cast<float>(caller)));
  for (auto& call : calls) CHECK(call.get() == std::nullopt);

  gated.at_first = [](float /*x*/) { throw std::runtime_error("no"); };
  CHECK(start_call(pool, 1).get() == ErrorCode::custom_operator);
}

TEST_CASE("a run that is cancelled leaves most of an accelerator's kernels undone", "[executor]") {
  constexpr int length = 50;
  const Cancellation cancellation;
  std::atomic<int> launches = 0;
  const auto choose = [&](const Call& call, DeviceId /*device*/) {
    KernelChoice choice{.name = "count", .operands = {Read{call.inputs[0].value, {1}}}, .outputs = {{1}}};
    choice.kernel = [&](Queue& /*queue*/) -> Launch {
      return [&](Addresses /*addresses*/) {
        std::this_thread::sleep_for(1ms);
        if (++launches == 10) cancellation.cancel();
      };
    };
    return choice;
  };
  const auto count =
      std::make_shared<Operator>(Operator{.name = "Count",
                                          .inputs = {1, 1},
                                          .outputs = {1, 1},
                                          .infer = [](const Call& call) { return std::vector{call.inputs[0].type}; },
                                          .own_kernel = choose});
  GraphBuilder file{.inputs = {float_input("y0", {1})}, .outputs = {"last"}};
  const DeviceId second = GENERATE(sim0, sim1);
  for (int link = 0; link < length; ++link) {
    file.nodes.push_back({.name = concat('y', link + 1),
                          .inputs = {concat('y', link)},
                          .pin = link < length / 2 ? sim0 : second,
                          .own_operator = count});
  }
  file.nodes.push_back({"last", "Neg", {concat('y', length)}});
  Executor executor(std::make_shared<Program>(file.build(), Options{.threads = 1}));
  const std::vector inputs{Tensor::of<float>({1}, {1})};
  std::vector<Tensor> outputs(1);
  CHECK(error_from([&] { executor.run(inputs, outputs, {.cancellation = cancellation}); }).code() ==
        ErrorCode::cancelled);
  CHECK(launches <= 11);
}

TEST_CASE("what a poll throws ends a wait or a run, and the pool goes on", "[pool][executor]") {
  struct Interrupt {};
  const RunOptions interrupted{.poll = [] { throw Interrupt(); }};
  GatedModel gated;
  SessionPool pool(gated.load(), {.sessions = 1});
  std::atomic<bool> open = false;
  gated.at_first = [&](float /*x*/) { wait_for([&] { return open.load(); }); };
  auto other = start_call(pool, 1);
  wait_for([&] { return pool.status().running == 1; });
  CHECK_THROWS_AS(negated(pool, 2, interrupted), Interrupt);
  CHECK(pool.status().waiting == 0);
  open = true;
  CHECK(other.get() == std::nullopt);

  gated.at_first = [](float /*x*/) { std::this_thread::sleep_for(2 * Interrupts::poll_interval); };
  CHECK_THROWS_AS(negated(pool, 3, interrupted), Interrupt);
  CHECK(gated.passed_second == 1);
  CHECK(negated(pool, 4) == -4);
}

TEST_CASE("a child uses a Session and a pool of its parent's, however their other callers are caught", "[fork]") {
  enum class Caught { never_run, idle, in_kernel, planning };
  const auto caught = GENERATE(Caught::never_run, Caught::idle, Caught::in_kernel, Caught::planning);
  GatedModel gated;
  std::optional model = gated.load(2, GENERATE(std::vector<Budget>{}, std::vector<Budget>{{host_device, 1 << 20}}));
  std::optional<Session> session(*model);
  std::optional<SessionPool> pool(std::in_place, *model, PoolOptions{.sessions = 1});
  const Cancellation cancellation;
  if (caught == Caught::idle || caught == Caught::in_kernel) CHECK(negated(*session, 1) + negated(*pool, 2) == -3);

  std::atomic<bool> open = false;
  std::atomic<bool> is_held = false;
  const auto hold = [&] {
    is_held = true;
    wait_for([&] { return open.load(); });
  };
  if (caught == Caught::in_kernel) gated.at_first = [&](float /*x*/) { hold(); };
  if (caught == Caught::planning) gated.at_inference = hold;
  std::vector<std::future<std::optional<ErrorCode>>> calls;
  if (caught >= Caught::in_kernel) {
    for (const float x : {3.0F, 4.0F}) calls.push_back(start_call(*pool, x, {.cancellation = cancellation}));
    wait_for([&] { return is_held && pool->status().waiting == 1; });
  }

  const auto works = [&] { return negated(*session, 5) == -5 && negated(*pool, 6) == -6; };
  CHECK(holds_in_child([&] {
    open = true;
    cancellation.cancel();
    // It is too large for the budget, so it waits for all who hold a plan.
    try {
      pool->run({{"x", Tensor::of({1 << 18}, std::vector<float>(1 << 18))}});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) return false;
    }
    const bool all_work = works() && holds_in_child(works);
    session.reset();
    pool.reset();
    model.reset();
    return all_work;
  }));
  open = true;
  for (auto& call : calls) CHECK(call.get() == std::nullopt);
  CHECK(works());
}

TEST_CASE("a child gets right answers while its parent's threads plan, run and evict", "[fork]") {
#ifdef __SANITIZE_ADDRESS__
  SKIP("a child hangs in AddressSanitizer's allocator if a caller was allocating at the fork");
#endif
  const GraphBuilder file = encoder(1, -1);
  Options options{.threads = 2};
  if (GENERATE(false, true)) options = with_budget({.place = {{"op:MatMul", sim0}}, .threads = 2}, sim0, 200'000);
  Dispatcher pool(std::make_shared<const Program>(file.build(), options), {.sessions = 2});
  std::mt19937 random;
  const std::vector inputs{random_floats({5, 64}, random)};
  const Tensor expected = run_once(file.build(), {.threads = 1, .fuse = false}, inputs)[0];

  std::atomic<bool> done = false;
  const auto keep_busy = [&](std::int64_t length) {
    for (std::mt19937 own; !done; length = length % 40 + 1) {
      std::vector<Tensor> outputs(1);
      pool.run(std::vector{random_floats({length, 64}, own)}, outputs, {});
    }
  };
  std::vector<std::future<void>> callers;
  for (const std::int64_t first : {1, 14, 27}) callers.push_back(std::async(std::launch::async, keep_busy, first));
  for (int child = 0; child < 15; ++child) {
    CHECK(holds_in_child([&] {
      std::vector<Tensor> outputs(1);
      pool.run(inputs, outputs, {});
      return error_between(outputs[0], expected) <= 1e-4;
    }));
  }
  done = true;
  for (auto& caller : callers) caller.get();
}

// Eight threads run an encoder on rows of their own, and each answer is compared with that of one thread alone.
void check_eight_callers(const GraphBuilder& file, const Options& options, const std::vector<std::int64_t>& lengths,
                         const std::function<void(std::span<const Tensor>, std::span<Tensor>, int caller)>& run) {
  constexpr int callers = 8;
  constexpr int rounds = 3;
  Executor alone(std::make_shared<const Program>(file.build(), options));
  std::mt19937 random;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected(callers * rounds);
  for (std::size_t index = 0; index < expected.size(); ++index) {
    inputs.push_back(random_floats({lengths[random() % lengths.size()], 64}, random));
    alone.run({&inputs[index], 1}, {&expected[index], 1});
  }
  std::vector<Tensor> actual(expected.size());
  std::vector<std::future<void>> calls;
  for (int caller = 0; caller < callers; ++caller) {
    calls.push_back(std::async(std::launch::async, [&, caller] {
      for (int at = caller * rounds; at < (caller + 1) * rounds; ++at) run({&inputs[at], 1}, {&actual[at], 1}, caller);
    }));
  }
  for (auto& call : calls) call.get();
  for (std::size_t index = 0; index < expected.size(); ++index)
    CHECK(floats_of(actual[index]) == floats_of(expected[index]));
}

TEST_CASE("eight threads with different inputs and shapes get the single-threaded answers", "[pool][executor]") {
  const GraphBuilder file = encoder(1, -1);
  Options options{.threads = 1};
  if (GENERATE(false, true)) options.place = {{"op:MatMul", sim0}};
  const auto program = std::make_shared<const Program>(file.build(), options);
  const std::vector<std::int64_t> lengths{1, 2, 3, 5, 8, 13, 21};

  SECTION("from a pool") {
    Dispatcher pool(program, {.sessions = 3});
    check_eight_callers(file, options, lengths, [&](auto inputs, auto outputs, int caller) {
      pool.run(inputs, outputs, {});
      if (caller == 0) pool.release_memory();
    });
  }
  SECTION("from Sessions of their own") {
    std::list<Executor> sessions;
    for (int caller = 0; caller < 8; ++caller) sessions.emplace_back(program);
    check_eight_callers(file, options, lengths, [&](auto inputs, auto outputs, int caller) {
      std::next(sessions.begin(), caller)->run(inputs, outputs);
    });
  }
}

TEST_CASE("a pool makes do with the Sessions that its budget holds", "[pool][budget][executor]") {
  const bool is_fixed = GENERATE(true, false);
  const int room = GENERATE(1, 2);
  const GraphBuilder file = encoder(1, is_fixed ? 24 : -1);
  const Options options{.threads = 1};
  const auto memory = memory_on(host_device, explain(Compiler(file.build(), options), {{"x", {24, 64}}}));
  const std::size_t budget = memory.weight_bytes + room * memory.arena_bytes + memory.output_bytes;
  const Meter meter;
  Dispatcher pool(meter.load(file.build(), with_budget(options, host_device, budget)), {.sessions = 4});
  CHECK(pool.status().sessions == (is_fixed ? room : 4));

  const auto run = [&](auto inputs, auto outputs, int /*caller*/) { pool.run(inputs, outputs, {}); };
  check_eight_callers(file, options, {24}, run);
  if (!is_fixed) {
    const int sessions = pool.status().sessions;
    const std::vector too_long{Tensor({DType::float32, {400, 64}})};
    std::vector<Tensor> outputs(1);
    CHECK_THAT(error_from([&] { pool.run(too_long, outputs, {}); }).cause(), ContainsSubstring("budget"));
    CHECK(pool.status().sessions == sessions);
    check_eight_callers(file, options, {24}, run);
  }
  CHECK(meter.peak(host_device) <= budget);
}

TEST_CASE("a run that finds no memory beside the others runs alone, and the pool shrinks", "[pool][executor]") {
  GatedModel gated;
  SessionPool pool(gated.load(), {.sessions = 3, .max_waiting = 0});
  std::atomic<int> attempts = 0;
  std::atomic<int> company = -1;
  gated.at_first = [&](float x) {
    if (x == 1) return wait_for([&] { return pool.status().waiting == 1; });
    if (++attempts == 1) throw Error({.code = ErrorCode::out_of_memory});
    company = pool.status().running - 1;
  };
  auto other = start_call(pool, 1);
  wait_for([&] { return pool.status().running == 1; });
  CHECK(negated(pool, 2) == -2);
  CHECK(other.get() == std::nullopt);
  CHECK(company == 0);
  CHECK(pool.status().sessions == 2);
  pool.release_memory();
  CHECK(pool.status().sessions == 3);
}

TEST_CASE("a Session gives back all its memory, and takes it again", "[executor]") {
  const Graph graph = GraphBuilder{.inputs = {float_input("x", {4096}), {"shape", DType::int64, {{2}}}},
                                   .nodes = {{"a", "Neg", {"x"}, {}, {}, sim0},
                                             {"b", "Reshape", {"a", "shape"}, {}, {}, sim0},
                                             {"y", "Neg", {"b"}}},
                                   .outputs = {"y"}}
                          .build();
  const auto program = std::make_shared<const Program>(graph, Options{.threads = 1});
  Executor executor(program);
  std::mt19937 random;
  for (int round = 0; round < 2; ++round) {
    const std::vector inputs{random_floats({4096}, random), Tensor::of({2}, Ints{64, 64})};
    std::vector<Tensor> outputs(1);
    executor.run(inputs, outputs);
    CHECK(floats_of(outputs[0]) == floats_of(inputs[0]));
    for (const DeviceId device : {host_device, sim0}) CHECK(program->counted_device(device)->used() > 0);
    executor.release_memory();
    for (const DeviceId device : {host_device, sim0}) CHECK(program->counted_device(device)->used() == 0);
  }
}

}  // namespace
}  // namespace tandem::test
