#include <tandem/plan_summary.h>

#include "graph/text.h"
#include "report/words.h"

namespace tandem {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string describe_kernel(const PlanSummary::Node& node) {
  if (node.stage > 0) return concat("chosen in stage ", node.stage);
  if (!node.fused_into.empty()) return "fused into " + node.fused_into;
  return node.kernel.empty() ? "-" : node.kernel;
}

std::string node_section(const PlanSummary& plan) {
  if (plan.nodes.empty()) return "Nodes: none\n";
  Rows rows{{"node", "op", "device", "reason", "kernel"}};
  for (const auto& node : plan.nodes) {
    rows.push_back({node.name, node.op, to_string(node.device), node.reason, describe_kernel(node)});
  }
  return "Nodes\n" + format_table(rows);
}

std::string copy_section(const PlanSummary& plan) {
  Rows rows{{"value", "kind", "from", "to", "size"}};
  for (const auto& copy : plan.copies) {
    if (copy.kind == PlanSummary::CopyKind::weight) continue;
    rows.push_back(
        {copy.value, to_string(copy.kind), to_string(copy.from), to_string(copy.to), describe_bytes(copy.bytes)});
  }
  std::string text = rows.size() == 1 ? "Copies in each run: none\n" : "Copies in each run\n" + format_table(rows);
  for (const auto& device : plan.devices) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    for (const auto& copy : plan.copies) {
      if (copy.kind != PlanSummary::CopyKind::weight || copy.to != device.device) continue;
      ++count;
      bytes += copy.bytes;
    }
    if (count == 0) continue;
    text += concat("Copied to ", device.device, " once, at load: ", count, count == 1 ? " weight, " : " weights, ",
                   describe_bytes(bytes), '\n');
  }
  return text;
}

std::string describe_replanning(const PlanSummary::Device& device) {
  const std::size_t replanned = *device.replanned_arena_bytes;
  const std::string saving =
      replanned < device.arena_bytes ? describe_bytes(device.arena_bytes - replanned) : "nothing";
  return concat("Storage ids are kept on ", device.device, ": replanning would save ", saving, '\n');
}

std::string memory_section(const PlanSummary& plan) {
  Rows rows{{"device", "weights", "arena", "lower bound"}};
  std::string replanning;
  for (const auto& device : plan.devices) {
    rows.push_back({describe(device.device), describe_bytes(device.weight_bytes), describe_bytes(device.arena_bytes),
                    describe_bytes(device.lower_bound_bytes),
                    device.estimated ? "estimated: the device is absent" : ""});
    if (device.replanned_arena_bytes) replanning += describe_replanning(device);
  }
  return "Memory\n" + format_table(rows) + replanning;
}

std::string stage_note(const PlanSummary& plan) {
  if (plan.stage_count == 1) return "";
  return concat("\nSome shapes are known only in a run, so there are ", plan.stage_count,
                " stages. The copies and memory above are those of stage 0.\n");
}

}  // namespace

std::string to_text(const PlanSummary& plan) {
  return concat(node_section(plan), '\n', copy_section(plan), '\n', memory_section(plan), stage_note(plan),
                is_simulated(plan) ? "\nsim is a simulated accelerator, not a GPU.\n" : "");
}

}  // namespace tandem
