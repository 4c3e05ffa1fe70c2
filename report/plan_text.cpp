#include <tandem/plan_summary.h>

#include <algorithm>

#include "base/text.h"
#include "report/format.h"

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

bool is_predicted(const PlanSummary& plan) { return !plan.prediction_basis.empty(); }

std::string weight_line(const PlanSummary& plan, DeviceId device, bool streamed) {
  std::size_t count = 0;
  std::size_t bytes = 0;
  double ms = 0;
  for (const auto& copy : plan.copies) {
    if (copy.kind != PlanSummary::CopyKind::weight || copy.to != device || copy.streamed != streamed) continue;
    ++count;
    bytes += copy.bytes;
    ms += copy.predicted_ms;
  }
  if (count == 0) return "";
  const std::string amount = concat(count, count == 1 ? " weight, " : " weights, ", describe_bytes(bytes));
  if (!streamed) return concat("Copied to ", device, " once, at load: ", amount, '\n');
  return concat("Streamed to ", device, " in each run: ", amount,
                is_predicted(plan) ? ", predicted to take " + describe_time(ms) : "", '\n');
}

std::string copy_section(const PlanSummary& plan) {
  Rows rows{{"value", "kind", "from", "to", "size", is_predicted(plan) ? "predicted" : ""}};
  for (const auto& copy : plan.copies) {
    if (copy.kind == PlanSummary::CopyKind::weight) continue;
    rows.push_back({copy.value, to_string(copy.kind), to_string(copy.from), to_string(copy.to),
                    describe_bytes(copy.bytes), is_predicted(plan) ? describe_time(copy.predicted_ms) : ""});
  }
  std::string text = rows.size() == 1 ? "Copies in each run: none\n" : "Copies in each run\n" + format_table(rows);
  for (const auto& device : plan.devices) {
    text += weight_line(plan, device.device, true) + weight_line(plan, device.device, false);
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
  const bool budgeted = std::ranges::any_of(plan.devices, [](auto& device) { return device.budget_bytes.has_value(); });
  Rows rows{{"device", "weights", "arena", "lower bound"}};
  if (budgeted) rows.front().insert(rows.front().end(), {"budget", "streamed"});
  std::string remarks;
  for (const auto& device : plan.devices) {
    rows.push_back({describe(device.device), describe_bytes(device.weight_bytes), describe_bytes(device.arena_bytes),
                    describe_bytes(device.lower_bound_bytes)});
    if (budgeted) {
      rows.back().push_back(device.budget_bytes ? describe_bytes(*device.budget_bytes) : "-");
      rows.back().push_back(describe_bytes(device.streamed_bytes));
    }
    if (device.estimated) rows.back().emplace_back("estimated: the device is absent");
    if (device.budget_bytes && device.output_bytes > 0) {
      remarks += concat("Outputs take ", describe_bytes(device.output_bytes), " of the budget on ", device.device,
                        " in each run, unless the caller gives buffers\n");
    }
    if (device.replanned_arena_bytes) remarks += describe_replanning(device);
  }
  return "Memory\n" + format_table(rows) + remarks;
}

std::string time_section(const PlanSummary& plan) {
  if (!is_predicted(plan)) return "";
  double copy_ms = 0;
  for (const auto& copy : plan.copies) copy_ms += copy.predicted_ms;
  return concat("\nPredicted latency: ", describe_time(plan.predicted_ms),
                copy_ms > 0 ? concat(", with ", describe_time(copy_ms), " of copies") : "",
                "\nPredictions rest on: ", printable(plan.prediction_basis), '\n');
}

std::string stage_note(const PlanSummary& plan) {
  if (plan.stage_count == 1) return "";
  return concat("\nSome shapes are known only in a run, so there are ", plan.stage_count,
                " stages. The copies, memory and times above are those of stage 0.\n");
}

}  // namespace

std::string to_text(const PlanSummary& plan) {
  return concat(node_section(plan), '\n', copy_section(plan), '\n', memory_section(plan), time_section(plan),
                stage_note(plan), is_simulated(plan) ? "\nsim is a simulated accelerator, not a GPU.\n" : "");
}

}  // namespace tandem
