// What holds for a state on any device: its pairs, its memory, its pieces and its threads.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "base/text.h"
#include "formats/model_file.h"
#include "runtime/state/run.h"
#include "runtime/state/state_store.h"
#include "tests/support/decoders.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

Model model_of(const GraphBuilder& file, const Options& options) {
  const Scratch scratch;
  save_graph(file.build(), scratch.path("model.json"));
  return Model::load(scratch.path("model.json"), options);
}

// y = x + h, and the next h is 2 y. Its batch has no name in h.
GraphBuilder recurrence() {
  return {.inputs = {{"h", DType::float32, {{1}, {}, {2}}}, float_input("x", {-1, 2})},
          .nodes = {{"y", "Add", {"x", "h"}}, {"hn", "Add", {"y", "y"}}},
          .outputs = {"hn", "y"}};
}

// A decoder with its Program in sight.
struct Loaded {
  Loaded(const ToyDecoder& decoder, const Options& options)
      : toy(decoder), program(std::make_shared<const Program>(toy.graph(options), options)) {}

  Tensor run(const std::vector<Ints>& rows, const Ints& held, const RunExtras& extras = {}) {
    const std::map<std::string, Tensor> named = toy.inputs(rows, held);
    std::vector<Tensor> inputs;
    for (const InputSpec& spec : program->inputs()) inputs.push_back(named.at(spec.name));
    std::vector<Tensor> outputs(1);
    run_model(executor, inputs, outputs, {.state = &state}, extras);
    return outputs[0];
  }

  const ToyDecoder& toy;
  std::shared_ptr<const Program> program;
  Executor executor{program};
  State state = StateStore::wrap(std::make_unique<StateStore>(program));
};

TEST_CASE("a state that does not grow starts as zeros, and is replaced only by a run that succeeds", "[state]") {
  const Model model = model_of(recurrence(), {.device = GENERATE(host_device, sim0), .state = {{"h", "hn"}}});
  Session session(model);
  State state = model.new_state();
  const std::map<std::string, Tensor> inputs{{"x", Tensor::of<float>({2, 2}, {1, 2, 3, 4})}};
  const auto step = [&](State& of) { return floats_of(session.run(inputs, {.state = &of})[0]); };
  CHECK(step(state) == Floats{1, 2, 3, 4});
  State copy = state.copy();
  CHECK(step(state) == Floats{3, 6, 9, 12});
  const Cancellation cancellation;
  error_from([&] {
    session.run(inputs, {.cancellation = cancellation,
                         .check_output = [&](const auto&...) { cancellation.cancel(); },
                         .state = &state});
  });
  CHECK(step(state) == Floats{7, 14, 21, 28});
  CHECK(step(copy) == Floats{3, 6, 9, 12});
  CHECK(state.length() == 3);
  CHECK(error_from([&] { state.truncate(2); }).code() == ErrorCode::invalid_argument);
  state.truncate(0);
  CHECK(step(state) == Floats{1, 2, 3, 4});
}

TEST_CASE("a sliding window keeps its last positions, and a cache beside it cannot be cut back", "[state]") {
  const std::vector<Dim> growing{{1}, {-1, "old"}};
  const GraphBuilder file{.inputs = {{"x", DType::float32, {{1}, {-1, "new"}}},
                                     {"past_all", DType::float32, growing},
                                     {"past_few", DType::float32, growing}},
                          .constants = {{"from", Tensor::of({1}, Ints{-2})},
                                        {"to", Tensor::of({1}, Ints{99})},
                                        {"axis", Tensor::of({1}, Ints{1})}},
                          .nodes = {{"present_all", "Concat", {"past_all", "x"}, {{"axis", 1}}},
                                    {"y", "Concat", {"past_few", "x"}, {{"axis", 1}}},
                                    {"present_few", "Slice", {"y", "from", "to", "axis"}},
                                    {"old_sum", "ReduceSum", {"past_all"}}},
                          .outputs = {"y", "present_all", "present_few", "old_sum"}};
  const Model model = model_of(file, {.device = GENERATE(host_device, sim0), .state_auto = true});
  Session session(model);
  State state = model.new_state();
  const auto step = [&](const Floats& x) {
    return session.run({{"x", Tensor::of({1, std::ssize(x)}, x)}}, {.state = &state});
  };
  step({1});
  CHECK(floats_of(step({2, 3})[0]) == Floats{1, 2, 3});
  const std::vector<Tensor> last = step({4});
  CHECK(floats_of(last[0]) == Floats{2, 3, 4});
  CHECK(floats_of(last[1]) == Floats{6});
  CHECK(state.length() == 4);
  CHECK_THAT(error_from([&] { state.truncate(3); }).what(), ContainsSubstring("keep at least 4 or none"));
}

TEST_CASE("mistakes about state are named", "[state]") {
  const auto refusal = [](const Options& options) {
    return std::string(error_from([&] { model_of(recurrence(), options); }).what());
  };
  CHECK_THAT(refusal({.state_auto = true}), ContainsSubstring("finds no input and output"));
  CHECK_THAT(refusal({.state = {{"h", "hm"}}}), ContainsSubstring("use one of \"hn\""));
  CHECK_THAT(refusal({.state = {{"g", "hn"}}}), ContainsSubstring("no input \"g\""));
  CHECK_THAT(refusal({.state = {{"x", "hn"}}}), ContainsSubstring("another element type or rank"));
  CHECK_THAT(refusal({.state = {{"h", "hn"}, {"x", "hn"}}}), ContainsSubstring("paired with two inputs"));
  CHECK_THAT(refusal({.capacity = 8}), ContainsSubstring("add --state auto"));
  CHECK_THAT(error_from([] { model_of(recurrence(), {}).new_state(); }).what(),
             ContainsSubstring("loaded without state"));

  const Options options{.state = {{"h", "hn"}}};
  Session session(model_of(recurrence(), options));
  State foreign = model_of(recurrence(), options).new_state();
  const std::map<std::string, Tensor> inputs{{"x", Tensor::of<float>({1, 2}, {1, 2})}};
  CHECK_THAT(error_from([&] { session.run(inputs); }).what(), ContainsSubstring("new_state"));
  CHECK_THAT(error_from([&] { session.run(inputs, {.state = &foreign}); }).what(),
             ContainsSubstring("another model's"));
}

TEST_CASE("a token makes no plan, and moves nothing of the cache but its own part", "[state]") {
  using enum CacheForm;
  const ToyDecoder toy(GENERATE(group_query, attention, spelled_out, scatter));
  Loaded loaded(toy, {.state_auto = true, .capacity = 64});
  loaded.run({random_tokens(20, 0)}, {0});
  for (const std::int64_t held : {20, 21}) loaded.run({{1}}, {held});
  const int plans = loaded.program->plans_made;
  for (std::int64_t held = 22; held < 31; ++held) loaded.run({{1}}, {held});
  CHECK(loaded.program->plans_made == plans);

  std::vector<std::string> readers;
  const auto note_readers = [&](const Plan& plan, const Step& step, double /*ms*/) {
    if (std::ranges::any_of(step.reads, [&](const ByteRange& read) { return plan.is_state(read); }))
      readers.push_back(plan.kernels[step.index].ops);
  };
  loaded.run({{1}}, {31}, {.on_step_time = note_readers});
  CHECK(std::ranges::count(readers, "AppendRows") + std::ranges::count(readers, "UpdateRows") == 4);
  CHECK(std::ranges::count(readers, "RangedAttention") == 2);
  CHECK(readers.size() == 6);
}

TEST_CASE("a long prompt runs in pieces, which shrink to fit a budget", "[state]") {
  const ToyDecoder toy(CacheForm::group_query, {.layers = 1, .inner = 64});
  Options options{.device = sim0, .state_auto = true, .capacity = 640};
  const bool has_budget = GENERATE(false, true);
  if (has_budget) options.budgets = {{sim0, 100'000}};
  Loaded loaded(toy, options);
  std::vector<Ints> rows{random_tokens(600, 1)};
  if (!has_budget) rows.push_back(random_tokens(70, 2));
  std::int64_t most_tokens = 0;
  const auto note_tokens = [&](const Plan& plan, const Step&, double) {
    most_tokens = std::max(most_tokens, plan.inputs[0].type.shape[1]);
  };
  const Tensor y = loaded.run(rows, Ints(rows.size()), {.on_step_time = has_budget ? StepTimeCallback() : note_tokens});
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const Tensor expected = toy.expected(rows[row]);
    CHECK(error_between({expected.type(), y.data() + row * y.bytes() / rows.size()}, expected) < 1e-5);
  }
  CHECK((has_budget ? loaded.program->most_piece_tokens < piece_tokens : most_tokens == piece_tokens));
  CHECK(loaded.state.length() == 600);
}

TEST_CASE("a prompt is not cut where its tokens meet outside causal attention", "[state]") {
  ToyDecoder toy(CacheForm::group_query, {.layers = 1});
  const auto is_cut_with = [&](const std::vector<NodeSpec>& nodes) {
    ToyDecoder changed = toy;
    changed.file.constants.insert(
        changed.file.constants.end(),
        {{"first", Tensor::of({}, Ints{0})}, {"final", Tensor::of({}, Ints{-1})}, {"one", Tensor::of({}, Ints{1})}});
    changed.file.nodes.insert(changed.file.nodes.end(), nodes.begin(), nodes.end());
    changed.file.outputs[0] = "z";
    return changed.graph({.state_auto = true}).state->piecewise.has_value();
  };
  CHECK(is_cut_with({{"z", "Softmax", {"y"}}}));
  CHECK(is_cut_with({{"z", "Gather", {"y", "final"}, {{"axis", 1}}}}));
  CHECK_FALSE(is_cut_with({{"z", "Gather", {"y", "first"}, {{"axis", 1}}}}));
  CHECK_FALSE(is_cut_with({{"z", "Softmax", {"y"}, {{"axis", 1}}}}));
  CHECK_FALSE(is_cut_with({{"z", "CumSum", {"y", "one"}}}));
  CHECK_FALSE(is_cut_with({{"n", "Size", {"y"}}, {"real", "CastLike", {"n", "y"}}, {"z", "Mul", {"y", "real"}}}));
  CHECK_FALSE(is_cut_with({{"end", "Gather", {"y", "final"}, {{"axis", 1}}}, {"z", "Add", {"y", "end"}}}));
}

TEST_CASE("states count in a budget, and never take the room that a run needs", "[state]") {
  const ToyDecoder toy(CacheForm::group_query);
  const DeviceId device = GENERATE(host_device, sim0);
  constexpr std::size_t state_bytes = 4 * 2 * 1024 * 4 * sizeof(float);
  const Model model = toy.load({.device = device, .budgets = {{device, 3 * state_bytes + 100}}, .capacity = 1024});
  CHECK(model.plan().devices.back().state_bytes == state_bytes);
  State first = model.new_state();
  std::optional second = first.copy();
  const Error error = error_from([&] { model.new_state(); });
  CHECK(error.code() == ErrorCode::out_of_memory);
  CHECK_THAT(error.what(), ContainsSubstring("no room for another state"));
  CHECK(error_between(Session(model).run(toy.inputs({{1, 2}}, {0}), {.state = &first})[0], toy.expected({1, 2})) <
        1e-5);
  second.reset();
  CHECK(first.copy().length() == 2);
}

TEST_CASE("threads share a model and a prompt, each with a state of its own", "[state][executor]") {
  const ToyDecoder toy(CacheForm::group_query);
  const Model model = toy.load({.place = {{"layer1/*", sim0}}, .threads = 1, .capacity = 16});
  SessionPool pool(model, {.sessions = 2});
  State prompt = model.new_state();
  pool.run(toy.inputs({{1, 2, 3}}, {0}), {.state = &prompt});
  const auto talk = [&](unsigned seed) {
    State state = prompt.copy();
    Ints tokens{1, 2, 3};
    Tensor y;
    for (const std::int64_t token : random_tokens(10, seed)) {
      y = pool.run(toy.inputs({{token}}, {std::ssize(tokens)}), {.state = &state})[0];
      tokens.push_back(token);
    }
    return error_between(y, toy.expected(tokens, tokens.size() - 1));
  };
  std::vector<std::future<double>> errors;
  for (unsigned seed = 0; seed < 4; ++seed) errors.push_back(std::async(std::launch::async, talk, seed));
  for (std::future<double>& error : errors) CHECK(error.get() < 1e-5);

  const auto intrude = [&](const auto&...) {
    CHECK(error_from([&] { prompt.truncate(0); }).code() == ErrorCode::busy);
  };
  pool.run(toy.inputs({{4}}, {3}), {.check_output = intrude, .state = &prompt});
  CHECK(prompt.length() == 4);
}

}  // namespace
}  // namespace tandem::test
