#include "runtime/compile/cost_model.h"

#include <tandem/model.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "formats/costs_file.h"
#include "kernels/estimates.h"

namespace tandem {
namespace {

Costs costs_in_file(const Options& options) {
  if (options.costs.empty()) return {};
  return load_costs(options.costs, [&](DeviceId id) { return estimate_costs(id, options); });
}

const DeviceCosts* closest_in_file(const Costs& file, DeviceId id, const std::vector<Remap>& remaps) {
  const auto first = [&](const auto& suits) -> const DeviceCosts* {
    const auto found = std::ranges::find_if(file, suits, &DeviceCosts::device);
    return found == file.end() ? nullptr : &*found;
  };
  if (const auto* same = first([&](DeviceId other) { return other == id; })) return same;
  if (id.is_host()) return nullptr;
  const auto* renamed = first([&](DeviceId other) { return !other.is_host() && remapped(other, remaps) == id; });
  return renamed != nullptr ? renamed : first([&](DeviceId other) { return other.type == id.type; });
}

std::vector<DeviceId> devices_named_by(const Graph& graph) {
  std::vector<DeviceId> named;
  if (graph.fallback_device) named.push_back(*graph.fallback_device);
  for (const Node& node : graph.nodes) {
    if (node.pin) named.push_back(*node.pin);
    if (!node.is_copy()) continue;
    for (const char* end : {"from", "to"}) named.push_back(DeviceId::parse(node.attrs.text(end)));
  }
  return named;
}

std::vector<DeviceId> known_devices(const Graph& graph, const Options& options) {
  std::vector<DeviceId> known = devices_named_by(graph);
  for (const DeviceStatus& status : list_devices()) {
    if (status.available && status.device.type == DeviceType::cuda) known.push_back(status.device);
  }
  if (options.device) known.push_back(*options.device);
  for (const PlacementRule& rule : options.place) known.push_back(rule.device);
  for (const Remap& remap : options.remap) known.push_back(remap.from);
  for (const Budget& budget : options.budgets) known.push_back(budget.device);
  for (const DeviceCosts& costs : costs_in_file(options)) known.push_back(costs.device);
  return known;
}

}  // namespace

CostModel cost_model(const Options& options, const Targets& targets) {
  struct Known {
    Costs file;
    std::mutex mutex;
    std::map<DeviceId, DeviceCosts> estimates;
  };
  const auto known = std::make_shared<Known>();
  known->file = costs_in_file(options);
  return CostModel([known, options, targets](DeviceId id) -> const DeviceCosts& {
    if (const DeviceCosts* given = closest_in_file(known->file, id, options.remap)) return *given;
    const std::scoped_lock lock(known->mutex);
    if (const auto found = known->estimates.find(id); found != known->estimates.end()) return found->second;
    DeviceCosts estimate = estimate_costs(id, options);
    if (targets(id).estimated()) estimate.description = "absent, " + estimate.description;
    estimate.description += ", " + source_of_estimates(id, options);
    return known->estimates[id] = std::move(estimate);
  });
}

std::vector<DeviceId> candidate_devices(const Graph& graph, const Options& options) {
  std::set<DeviceId> devices;
  if (options.devices.empty()) devices.insert(host_device);
  for (const DeviceId id : options.devices.empty() ? known_devices(graph, options) : options.devices) {
    devices.insert(remapped(id, options.remap));
  }
  located([&] { return graph.source; }, [&] { limits::devices.require(devices.size()); });
  return {devices.begin(), devices.end()};
}

}  // namespace tandem
