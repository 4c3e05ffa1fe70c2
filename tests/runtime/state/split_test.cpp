// Decoders that --place auto splits under a budget.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "base/text.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/measure/explain.h"
#include "runtime/state/run.h"
#include "runtime/state/state_store.h"
#include "tests/support/decoders.h"

namespace tandem::test {
namespace {

// A GPU ten times as fast as the CPU at reading and fifty times at arithmetic, on a link about half as fast as the CPU
// reads. All rates are scaled down, so that these small models behave as large ones do.
std::string write_decoder_costs(const Scratch& scratch) {
  return scratch.write("costs.json", R"({"format": "tandem-costs", "version": 1, "devices": {
    "cpu": {"gflop_per_s": 0.3, "gb_per_s": 0.04, "launch_us": 0.3},
    "sim": {"gflop_per_s": 15, "gb_per_s": 0.4, "launch_us": 3, "issue_us": 3, "wake_us": 5,
            "upload": {"latency_us": 10, "gb_per_s": 0.02}, "download": {"latency_us": 10, "gb_per_s": 0.02}}}})");
}

Options within_half_of(const ToyDecoder& toy, const Scratch& scratch) {
  std::size_t bytes = 0;
  for (const auto& [name, weight] : toy.file.constants) bytes += weight.bytes();
  return {.threads = 1,
          .budgets = {{sim0, bytes / 2}},
          .costs = write_decoder_costs(scratch),
          .state_auto = true,
          .capacity = 64};
}

Options searching(Options options) {
  options.place_auto = true;
  options.devices = {host_device, sim0};
  return options;
}

PlanSummary plan_of(const ToyDecoder& toy, const Options& options) {
  return explain(compile(toy.graph(options), options));
}

// The first `layers` go to the accelerator.
Options by_layers(Options options, int layers) {
  for (int layer = 0; layer < layers; ++layer) options.place.push_back({concat("layer", layer, "/*"), sim0});
  return options;
}

TEST_CASE("with half the memory, a token makes few copies and none of the cache", "[state][auto]") {
  const Scratch scratch;
  const ToyDecoder toy(GENERATE(CacheForm::group_query, CacheForm::attention),
                       {.layers = 4, .depth = 16, .inner = 256});
  const Options options = within_half_of(toy, scratch);
  const PlanSummary plan = plan_of(toy, searching(options));
  int copies = 0;
  for (const PlanSummary::Copy& copy : plan.copies) {
    if (copy.kind == PlanSummary::CopyKind::weight && !copy.streamed) continue;
    ++copies;
    CHECK(copy.bytes <= 256 * sizeof(float));
  }
  CHECK((copies >= 2 && copies <= 4));
  CHECK(plan.devices[1].state_bytes > 0);
  for (const int layers : {0, 1, 2}) CHECK(plan.predicted_ms <= plan_of(toy, by_layers(options, layers)).predicted_ms);
}

TEST_CASE("a single device that is a little faster wins, however many inputs it needs", "[state][auto]") {
  const Scratch scratch;
  ToyDecoder toy(CacheForm::scatter);
  toy.file.outputs.insert(toy.file.outputs.begin(), "layer0/MatMul3");  // A fifth copy.
  toy.file.declared_outputs.insert(toy.file.declared_outputs.begin(), {"layer0/MatMul3"});
  const std::string costs = scratch.write("costs.json", R"({"format": "tandem-costs", "version": 1, "devices": {
    "cpu": {"gflop_per_s": 0.001, "gb_per_s": 0.001}, "sim": {"gflop_per_s": 0.0012, "gb_per_s": 0.0012}}})");
  Options options{.threads = 1, .costs = costs, .state_auto = true, .capacity = 16};
  const double searched = plan_of(toy, searching(options)).predicted_ms;
  const double on_cpu = plan_of(toy, options).predicted_ms;
  options.device = sim0;
  const double on_sim = plan_of(toy, options).predicted_ms;
  REQUIRE((on_sim < on_cpu && on_cpu < 1.3 * on_sim));
  CHECK(searched <= on_sim);
}

TEST_CASE("dense parts come before experts, and beat both kinds of split by hand", "[state][auto]") {
  const Scratch scratch;
  const ToyDecoder toy(CacheForm::group_query, {.layers = 4, .depth = 16, .inner = 32, .experts = 16});
  const Options options = within_half_of(toy, scratch);
  const PlanSummary plan = plan_of(toy, searching(options));
  for (const PlanSummary::Node& node : plan.nodes) CHECK((!node.op.ends_with("Attention") || node.device == sim0));
  for (int count = 0; count <= 4; ++count) {
    Options by_experts = by_layers(options, 4);
    for (int layer = 0; layer < count; ++layer)
      by_experts.place.push_back({concat("layer", layer, "/*MoE*"), host_device});
    CHECK(plan.predicted_ms <= plan_of(toy, by_experts).predicted_ms);
    CHECK(plan.predicted_ms <= plan_of(toy, by_layers(options, count)).predicted_ms);
  }
}

TEST_CASE("a long prompt streams the weights that tokens use on the CPU, and tokens go on as before", "[state][auto]") {
  const Scratch scratch;
  const ToyDecoder toy(CacheForm::group_query, {.layers = 4, .depth = 16, .inner = 256});
  Options unplaced = within_half_of(toy, scratch);
  unplaced.capacity = 192;
  const Options options = searching(unplaced);
  const Model model = toy.load(options);
  const TokenRates rates = model.plan().token_rates.value();
  REQUIRE(rates.prompt_tokens == 96);
  CHECK(rates.prompt_streamed_bytes > 0);
  CHECK((rates.long_prompt_tokens > 1 && rates.long_prompt_tokens <= 96));
  CHECK(rates.prompt_tokens_per_s > 1.5 * plan_of(toy, by_layers(unplaced, 1)).token_rates.value().prompt_tokens_per_s);

  const auto program = std::make_shared<const Program>(toy.graph(options), options);
  Executor executor(program);
  State state = StateStore::wrap(std::make_unique<StateStore>(program));
  const Ints tokens = random_tokens(124, 3);
  const Tensor expected = toy.expected(tokens);
  for (const std::int64_t count : {96, 1, 1, 3, 1, 21, 1}) {
    const std::int64_t held = state.length();
    const std::map<std::string, Tensor> named =
        toy.inputs({{tokens.begin() + held, tokens.begin() + held + count}}, {held});
    std::vector<Tensor> y(1);
    bool streams = false;
    const auto watch = [&](const Plan& plan, const Step&, double) {
      streams |= std::ranges::any_of(plan.weights, &Weight::streamed);
    };
    run_model(executor, std::array{named.at("ids"), named.at("mask")}, y, {.state = &state}, {.on_step_time = watch});
    CHECK(error_between(y[0], {y[0].type(), expected.data() + held * y[0].bytes() / count}) < 1e-5);
    if (count == 1 || count == 96) CHECK(streams == (count == 96));
  }
}

}  // namespace
}  // namespace tandem::test
