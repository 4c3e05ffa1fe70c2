#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "runtime/compile/cost_model.h"
#include "runtime/measure/explain.h"
#include "runtime/measure/measure_costs.h"
#include "runtime/measure/sweep.h"
#include "tests/support/harness.h"

namespace tandem::test::costs_test {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using Devices = std::vector<DeviceId>;

constexpr DeviceId absent_gpu{DeviceType::cuda, 99};
constexpr std::int64_t width = 64;
constexpr std::size_t row_bytes = 4 * width;

// Each block adds two products' result to its input.
GraphBuilder residual_blocks(int count) {
  std::mt19937 random;
  GraphBuilder file{.source = "blocks", .inputs = {float_input("y0", {1, width})}, .outputs = {concat('y', count)}};
  for (int block = 0; block < count; ++block) {
    const auto name = [&](char letter) { return concat(letter, block); };
    for (const char weight : {'v', 'w'})
      file.constants.emplace_back(name(weight), random_floats({width, width}, random));
    file.nodes.push_back({name('a'), "MatMul", {name('y'), name('v')}});
    file.nodes.push_back({name('r'), "Relu", {name('a')}});
    file.nodes.push_back({name('b'), "MatMul", {name('r'), name('w')}});
    file.nodes.push_back({concat('y', block + 1), "Add", {name('b'), name('y')}});
  }
  return file;
}

std::vector<Tensor> one_row() {
  std::mt19937 random;
  return {random_floats({1, width}, random)};
}

std::string write_costs(const Scratch& scratch, const std::string& devices) {
  return scratch.write("costs.json", R"({"format": "tandem-costs", "version": 1, "devices": {)" + devices + "}}");
}

// A kernel takes 1 ms, an upload 2 ms and a download 5 ms.
const std::string flat_rates = R"({"gflop_per_s": 1e9, "gb_per_s": 1e9, "launch_us": 1000, "issue_us": 0, "wake_us": 0,
    "upload": {"latency_us": 2000, "gb_per_s": 1e9}, "download": {"latency_us": 5000, "gb_per_s": 1e9}})";

Sweep sweep_of(const Graph& graph, const Options& options) {
  return sweep(graph, Compiler(graph, options), one_row(), {},
               [](double fraction, const std::string&) { CHECK((fraction >= 0 && fraction <= 1)); });
}

std::vector<SweepPoint> points_of(const Sweep& swept, SweepPoint::Kind kind) {
  std::vector<SweepPoint> points = swept.points;
  std::erase_if(points, [&](const SweepPoint& point) { return point.kind != kind; });
  return points;
}

}  // namespace

TEST_CASE("sim is a candidate only when something names it", "[costs]") {
  const auto sims = [](const GraphBuilder& file, const Options& options) {
    Devices devices = candidate_devices(file.build(), options);
    std::erase_if(devices, [](DeviceId id) { return id.type != DeviceType::sim; });
    return devices;
  };
  const Scratch scratch;
  GraphBuilder file = residual_blocks(1);
  CHECK(sims(file, {}).empty());
  CHECK(sims(file, {.place = {{"a0", sim1}}}) == Devices{sim1});
  CHECK(sims(file, {.remap = {Remap::parse("cuda:0=sim:1")}}) == Devices{sim1});
  CHECK(sims(file, {.budgets = {{sim0, 1 << 20}}}) == Devices{sim0});
  CHECK(sims(file, {.costs = write_costs(scratch, R"("sim:1": {})")}) == Devices{sim1});
  file.nodes[0].pin = sim1;
  CHECK(sims(file, {}) == Devices{sim1});
  CHECK(candidate_devices(file.build(), {.devices = {sim0, host_device, sim0}}) == Devices{host_device, sim0});
}

TEST_CASE("a plan for an absent GPU is priced from a cost file", "[costs]") {
  const Scratch scratch;
  const Graph graph =
      GraphBuilder{.inputs = {float_input("x", {1, width})}, .nodes = {{"y", "Relu", {"x"}}}, .outputs = {"y"}}.build();
  const std::string free_cpu = R"("cpu": {"basis": "measured", "speed": 1e9}, )";
  const Options options{.device = absent_gpu, .costs = write_costs(scratch, free_cpu + "\"cuda\": " + flat_rates)};
  const PlanSummary plan = explain(Compiler(graph, options));
  CHECK(plan.predicted_ms == Approx(2 + 1 + 5));
  REQUIRE(plan.copies.size() == 2);
  CHECK(plan.copies[0].predicted_ms == Approx(2));
  CHECK(plan.copies[1].predicted_ms == Approx(5));
  CHECK_THAT(to_text(plan), ContainsSubstring("Predicted latency: 8.00 ms, with 7.00 ms of copies") &&
                                ContainsSubstring("cpu:0 measured") && ContainsSubstring("speed set to") &&
                                ContainsSubstring("cuda:99 estimated") && ContainsSubstring("figures of cuda:0"));

  const Options remapped{.device = cuda0, .remap = {Remap::parse("cuda=sim")}, .costs = options.costs};
  CHECK(explain(Compiler(graph, remapped)).predicted_ms == Approx(8));
}

TEST_CASE("a profile has every kernel of each device that is present, whatever the pins", "[costs]") {
  GraphBuilder file = residual_blocks(2);
  file.nodes[0].pin = host_device;
  const Options options{.threads = 1, .devices = {host_device, absent_gpu, sim0, sim1}, .budgets = {{sim0, 1 << 17}}};
  const MeasuredCosts measured = measure_costs(file.build(), options, one_row(), {}, [](double, const std::string&) {});
  REQUIRE(measured.costs.size() == 4);
  CHECK((measured.costs[1].basis == Basis::estimated && measured.costs[1].kernels.all().empty()));
  CHECK_THAT(join(measured.notes), ContainsSubstring("cuda:99 is absent"));
  CHECK(measured.costs[3].from_peers.contains(sim0));

  const CostModel costs(measured.costs);
  const auto basis_on = [&](DeviceId device, bool fuse) {
    const Options placed{.place = {{"*", device}}, .threads = 1, .fuse = fuse};
    return costs.basis(Compiler(file.build(), placed).plan_from_host());
  };
  CHECK(basis_on(host_device, true) == "cpu:0 measured (1 thread)");
  CHECK(basis_on(sim0, true).ends_with("sim:0 simulated (CPU kernels on 1 thread)"));
  CHECK(basis_on(host_device, false) == "cpu:0 measured (1 thread, 8 kernels estimated from others)");
}

TEST_CASE("a sweep cuts between residual blocks, and only predicts for an absent GPU", "[costs]") {
  using Kind = SweepPoint::Kind;
  const Scratch scratch;
  GraphBuilder file = residual_blocks(10);
  file.nodes[0].pin = host_device;
  const Sweep swept =
      sweep_of(file.build(), {.threads = 1, .costs = write_costs(scratch, "\"cuda:99\": " + flat_rates)});

  std::vector<SweepPoint> cuts = points_of(swept, Kind::cut);
  std::erase_if(cuts, [](const SweepPoint& point) { return !point.memory_bytes.contains(absent_gpu); });
  REQUIRE(cuts.size() == 10);
  CHECK(cuts.front().label == "cuda:99 before b0");  // The first block's shortcut is the input, which the host has.
  cuts.erase(cuts.begin());
  for (std::size_t blocks = 1; blocks <= cuts.size(); ++blocks) {
    const SweepPoint& cut = cuts[blocks - 1];
    CHECK(cut.label == concat("cuda:99 before a", blocks));
    CHECK(cut.copied_bytes == 2 * row_bytes);
    CHECK(cut.predicted_copy_ms == Approx(7));
    CHECK(cut.memory_bytes.at(absent_gpu) / (2 * width * row_bytes) == blocks);
    CHECK(!cut.measured_ms);
  }
  const SweepPoint given = points_of(swept, Kind::as_given).at(0);
  CHECK((given.measured_ms > 0 && !given.simulated && given.copied_bytes == 0));
  CHECK_THAT(to_text(swept), ContainsSubstring("measured") && ContainsSubstring("absent"));
}

TEST_CASE("a sweep times each different placement once in every turn", "[costs]") {
  const Graph graph = residual_blocks(1).build();
  std::vector<std::string> visits;
  const Sweep swept =
      sweep(graph, Compiler(graph, {.threads = 1, .devices = {host_device, sim0}}), one_row(), {.least = 3, .most = 3},
            [&](double, const std::string& label) { visits.push_back(label); });
  const std::vector<std::string> turn{"all on cpu:0", "all on sim:0", "sim:0 before b0"};
  CHECK(join(visits).ends_with(concat(join(turn), ", ", join(turn))));
  CHECK(std::ranges::count(visits, "as given") == 1);
  CHECK(points_of(swept, SweepPoint::Kind::as_given).at(0).measured_ms == swept.points.front().measured_ms.value());
}

TEST_CASE("turns share out the calls and the patience", "[costs]") {
  const std::vector<Repeats> turns = in_rounds({.least = 25, .most = 25, .patience_ms = 50});
  REQUIRE(turns.size() == 10);
  std::size_t calls = 0;
  for (const Repeats& turn : turns) calls += time_calls(turn, [] {}).size();
  CHECK(calls == 25);
  CHECK(turns.back().patience_ms == 5);
  CHECK(in_rounds({.least = 2, .most = 9}).size() == 2);
}

TEST_CASE("a sweep runs on sim, through explicit copies, and its budgets fall and hold", "[costs]") {
  const Scratch scratch;
  GraphBuilder file = residual_blocks(4);
  file.nodes.push_back(copy_node("out", "y4", sim0, host_device));
  file.outputs = {"out"};
  const Sweep swept = sweep_of(file.build(), {.threads = 1, .devices = {host_device, sim0}});
  const std::vector<SweepPoint> singles = points_of(swept, SweepPoint::Kind::single_device);
  REQUIRE(singles.size() == 2);
  CHECK((singles[0].copied_bytes == 0 && !singles[0].simulated));
  CHECK((singles[1].copied_bytes == 2 * row_bytes && singles[1].simulated && singles[1].measured_ms > 0));

  // The Copy holds every node on sim, so weights are streamed until not even one fits.
  const std::vector<SweepPoint> budgeted = points_of(swept, SweepPoint::Kind::budget);
  REQUIRE(budgeted.size() == 3);
  for (std::size_t index = 0; index < budgeted.size(); ++index) {
    CHECK(budgeted[index].memory_bytes.at(sim0) <= singles[1].memory_bytes.at(sim0) * (3 - index) / 4);
    CHECK(budgeted[index].copied_bytes > 2 * row_bytes);
  }
  CHECK_THAT(join(swept.notes), ContainsSubstring("is left out"));
}

}  // namespace tandem::test::costs_test
