#include "runtime/auto_place/reasons.h"

#include <algorithm>

#include "base/text.h"
#include "planner/placement/search/incremental_cost.h"
#include "report/format.h"

namespace tandem::auto_place {
namespace {

class Explainer {
 public:
  Explainer(const SearchInput& input, const NodeCosts& node_costs, const FusedGroups& groups,
            const search::Assignments& assignments)
      : objective_(input.options.objective),
        graph_(input.sorted),
        node_costs_(node_costs),
        groups_(groups),
        cost_(groups.problem, assignments) {}

  AutoChoices run(DeviceId fallback) {
    const Dependencies producers = graph_.dependencies();
    AutoChoices choices(node_costs_.nodes.size());
    std::vector<DeviceId> devices;
    for (int index = 0; index < std::ssize(node_costs_.nodes); ++index) {
      const NodeCosts::Node& node = node_costs_.nodes[index];
      NodePlacement placed{node.home};
      if (node.active) {
        const search::Assignment assignment = cost_.assignments()[groups_.of_node[index]];
        placed = {node_costs_.devices[assignment.device], node.open ? "auto: " + reason_for(index) : "", false, false,
                  assignment.streams};
      } else if (node.open && node.late) {
        placed = {fallback, "auto: the fallback device, as only a run can tell its sizes"};
      } else if (node.open) {
        placed = {host_device, "auto: it has no work, and stays with its input"};
        for (const int producer : producers[index]) placed.device = std::max(placed.device, devices[producer]);
      }
      devices.push_back(placed.device);
      if (node.open || placed.streams) choices[index] = std::move(placed);
    }
    return choices;
  }

 private:
  std::string reason_for(int node) {
    const int group = groups_.of_node[node];
    if (groups_.heads[group] != node)
      return concat("goes with ", quote(graph_.nodes[groups_.heads[group]].name), " to fuse");
    const std::vector<search::NodeCost>& work = groups_.problem.nodes[group];
    const int here = cost_.assignments()[group].device;
    int rival = here == search::host ? 1 : search::host;
    for (int device = 0; device < std::ssize(work); ++device) {
      if (device != here && work[device].ms < work[rival].ms) rival = device;
    }
    const std::string& refusal = node_costs_.nodes[node].refusal;
    if (work[rival].ms == search::forbidden) return refusal.empty() ? "the only device that it may use" : refusal;
    if (work[here].ms == 0 && work[rival].ms == 0) return "a view, placed for the cheapest copies";
    const std::string times = concat("predicted ", describe_time(work[here].ms), " here, ",
                                     describe_time(work[rival].ms), " on ", node_costs_.devices[rival]);
    if (objective_ == Objective::throughput) return concat(times, ", ", effect_on_throughput(group, rival));
    return work[here].ms < work[rival].ms ? times : concat(times, ", ", obstacle(group, rival));
  }

  // What a figure would be if the group alone moved.
  struct Move {
    double before;
    double after;
    bool overflows;
  };

  Move try_move(int group, int device, double (search::IncrementalCost::*figure)() const) {
    const search::Assignment assignment = cost_.assignments()[group];
    const std::size_t excess = cost_.excess_bytes(device);
    const double before = (cost_.*figure)();
    cost_.move(group, {device});
    const Move move{before, (cost_.*figure)(), cost_.excess_bytes(device) > excess};
    cost_.move(group, assignment);
    return move;
  }

  // Why the group alone does not move to a device that is as fast.
  std::string obstacle(int group, int device) {
    const auto [before, after, overflows] = try_move(group, device, &search::IncrementalCost::serial_ms);
    const double loss = after - before;
    const std::vector<search::NodeCost>& work = groups_.problem.nodes[group];
    if (overflows) return "whose budget has no room for it";
    if (loss > 1e-9)
      return concat("but copies would add ",
                    describe_time(loss + work[cost_.assignments()[group].device].ms - work[device].ms));
    return cost_.busy_ms(device) > 0 ? "which has other work meanwhile" : "but the whole run would gain nothing";
  }

  std::string effect_on_throughput(int group, int device) {
    const auto [before, after, overflows] = try_move(group, device, &search::IncrementalCost::period_ms);
    if (overflows) return "whose budget has no room for it in a pipeline";
    if (after <= before * (1 + 1e-9)) return "where the throughput would gain little or nothing";
    return concat("where the throughput would fall by ", fixed_decimal(100 * (1 - before / after), 1), '%');
  }

  Objective objective_;
  const Graph& graph_;
  const NodeCosts& node_costs_;
  const FusedGroups& groups_;
  search::IncrementalCost cost_;
};

}  // namespace

AutoChoices explain_assignments(const SearchInput& input, const NodeCosts& node_costs, const FusedGroups& groups,
                                const search::Assignments& assignments, DeviceId fallback) {
  return Explainer(input, node_costs, groups, assignments).run(fallback);
}

}  // namespace tandem::auto_place
