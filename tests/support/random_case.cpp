#include "tests/support/random_case.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <limits>
#include <map>
#include <set>

#include "base/text.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"
#include "tests/support/random_graph.h"

namespace tandem::test {
namespace {

// In stretches, so that there is something to fuse. With a Copy about, an unpinned node could get two answers.
void place_randomly(GraphBuilder& file, Options& options, const std::vector<DeviceId>& devices, bool by_rules,
                    std::mt19937& random) {
  const auto any_device = [&] { return devices[random() % devices.size()]; };
  const bool has_copy = std::ranges::any_of(file.nodes, [](const NodeSpec& node) { return node.op == "Copy"; });
  file.fallback_device = any_device();
  const unsigned stretch = 1 + random() % 5;
  DeviceId device = any_device();
  for (NodeSpec& node : file.nodes) {
    if (random() % stretch == 0) device = any_device();
    if (node.op == "Copy" || (!has_copy && random() % 8 == 0)) continue;
    if (by_rules) {
      options.place.push_back({node.name, device});
    } else {
      node.pin = device;
    }
  }
}

// For each value, the last node that reads it or a view of it. Outputs are needed to the end.
std::vector<std::size_t> last_uses(const Graph& graph) {
  std::vector<std::size_t> last(graph.values.size());
  for (const ValueId output : graph.outputs) last[output] = graph.nodes.size();
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (const ValueId input : node.inputs) {
      if (input != no_value) last[input] = std::max(last[input], index);
    }
    for (const ValueId output : node.outputs) {
      last[output] = std::max(last[output], index);
      if (is_alias(node.op->name)) last[node.inputs[0]] = std::max(last[node.inputs[0]], last[output]);
    }
  }
  return last;
}

// As a compiler that knows only the file's order would: a pool is free once all its readers have been passed.
void add_storage_ids(GraphBuilder& file, const Options& options, std::mt19937& random) {
  struct Pool {
    DeviceId device;
    std::size_t last_use;
  };
  const Graph graph = file.build();
  const Placement placement = Compiler(graph, options).placement();
  const std::vector<std::size_t> last = last_uses(graph);
  std::vector<Pool> pools;
  std::vector<std::optional<std::int64_t>> ids(graph.values.size());
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const DeviceId device = placement.nodes[index].device;
    if (placement.nodes[index].folded || random() % 8 == 0) continue;
    for (const ValueId output : node.outputs) {
      if (is_alias(node.op->name) && node.op->name != "Copy") {
        const auto source = ids[node.inputs[0]];
        if (source && pools[*source].device == device && node.outputs.size() == 1) ids[output] = source;
      } else {
        auto pool =
            std::ranges::find_if(pools, [&](const Pool& p) { return p.device == device && p.last_use < index; });
        if (pool == pools.end()) pool = pools.insert(pool, {device});
        pool->last_use = last[output];
        ids[output] = pool - pools.begin();
      }
      file.nodes[index].storage_ids.push_back(ids[output]);
    }
  }
}

void check_summary(const RandomCase& given, const PlanSummary& summary) {
  std::map<std::string, DeviceId> pins;
  for (const NodeSpec& node : given.file.nodes) {
    if (node.pin) pins[node.name] = *node.pin;
  }
  for (const PlacementRule& rule : given.options.place) pins[rule.pattern] = rule.device;
  REQUIRE(summary.nodes.size() == given.file.nodes.size());
  for (const auto& node : summary.nodes) {
    INFO("node " << node.name);
    REQUIRE_FALSE(node.reason.empty());
    if (pins.contains(node.name) && node.reason != "folded") REQUIRE(node.device == pins[node.name]);
  }

  std::set<std::pair<std::string, DeviceId>> arrivals;
  for (const auto& copy : summary.copies) {
    INFO("the copy of " << copy.value << " to " << to_string(copy.to));
    const bool is_carried_on = copy.from == copy.to;  // To the next stage.
    if (copy.kind != PlanSummary::CopyKind::weight && !is_carried_on)
      REQUIRE(arrivals.emplace(copy.value, copy.to).second);
  }
}

Graph on_the_cpu(GraphBuilder file) {
  file.fallback_device = {};
  for (NodeSpec& node : file.nodes) {
    if (node.op == "Copy") node = {node.name, "Identity", node.inputs};
    node.pin = {};
    node.storage_ids = {};
  }
  return file.build();
}

}  // namespace

RandomCase::RandomCase(unsigned seed, const std::vector<DeviceId>& devices)
    : options{.threads = 1, .fuse = seed / 2 % 4 != 0, .sim = {.awkward_seed = seed}} {
  std::mt19937 random(seed);
  RandomGraph graph = random_graph(random, devices);
  file = std::move(graph.file);
  inputs = std::move(graph.inputs);
  const bool with_ids = seed % 2 == 1;
  place_randomly(file, options, devices, !with_ids && random() % 2 == 0, random);
  if (with_ids) add_storage_ids(file, options, random);
}

std::string RandomCase::describe() const {
  std::string text = concat("fuse: ", options.fuse ? "yes" : "no", ", fallback: ", *file.fallback_device, '\n');
  for (const InputSpec& input : file.inputs) text += concat(input.name, ": ", input, '\n');
  for (const NodeSpec& node : file.nodes) {
    text += concat(node.name, '(', join(node.inputs), ')', node.pin ? concat(" on ", *node.pin) : "");
    if (node.op == "Copy") text += " to " + node.attrs.text("to");
    for (const PlacementRule& rule : options.place)
      text += rule.pattern == node.name ? concat(" on ", rule.device) : "";
    for (const auto& id : node.storage_ids) text += id ? concat(" #", *id) : "";
    text += '\n';
  }
  return text + "outputs: " + join(file.outputs);
}

void RandomCase::check(double tolerance) const {
  std::shared_ptr<const Program> program;
  {
    INFO(describe());
    program = std::make_shared<const Program>(file.build(), options);
  }
  check(program, tolerance);
}

void RandomCase::check(const std::shared_ptr<const Program>& program, double tolerance) const {
  INFO(describe());
  check_summary(*this, explain(program->compiler()));

  Executor executor(program);
  Executor reference(std::make_shared<const Program>(on_the_cpu(file), Options{.threads = 1, .fuse = false}));
  std::vector<Tensor> given = inputs;
  std::vector<Tensor> actual(file.outputs.size());
  std::mt19937 random;
  for (int run = 0; run < 2; ++run) {
    std::vector<std::vector<float>> before;
    for (const Tensor& input : given) before.push_back(floats_of(input));
    std::vector<Tensor> expected(file.outputs.size());
    reference.run(given, expected);
    executor.run(given, actual);

    for (std::size_t index = 0; index < given.size(); ++index) {
      REQUIRE((floats_of(given[index]) == before[index]));
      given[index] = random_floats(given[index].shape(), random);
    }
    for (std::size_t output = 0; output < actual.size(); ++output) {
      CAPTURE(run, output);
      REQUIRE(error_between(actual[output], expected[output]) <= tolerance);
      std::ranges::fill(actual[output].values<float>(), std::numeric_limits<float>::quiet_NaN());
    }
  }
}

}  // namespace tandem::test
