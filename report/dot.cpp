#include "report/dot.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "report/format.h"

namespace tandem {
namespace {

// Graphviz limits the width of a box and the length of a string.
constexpr std::size_t longest_line = 160;

// One line of a label. Graphviz reads both backslashes and HTML's entities there.
std::string label_line(std::string_view text) {
  std::string line = "\"";
  std::size_t length = 0;
  for (const char byte : printable(text)) {
    const bool starts_character = !continues_character(byte);
    if (starts_character && ++length > longest_line) {
      line += "...";
      break;
    }
    if (byte == '"' || byte == '\\') line += '\\';
    line += byte;
    if (byte == '&') line += "amp;";
  }
  return line + "\\n\"";
}

std::vector<std::string> describe_box(const Box& box, const PlanSummary& summary, const Plan& plan) {
  std::vector<std::string> lines;
  for (const int index : box.views) {
    const PlanSummary::Node& node = summary.nodes[index];
    lines.push_back(concat("via ", node.name, " (", node.op, " on ", node.device, ')'));
  }
  if (box.kind == Box::Kind::input || box.kind == Box::Kind::output) {
    lines.insert(lines.end(), {box.name, concat(box.kind == Box::Kind::input ? "input " : "output ", box.type)});
    return lines;
  }
  if (box.kind == Box::Kind::copy) {
    const ByteRange& read = plan.steps[box.step].reads.front();
    return {box.name, concat("copy ", describe_bytes(read.bytes)),
            concat(describe(plan.device_of(read)), " to ", describe(box.device))};
  }
  std::vector<std::string> reasons;
  for (const int index : box.nodes) {
    const PlanSummary::Node& node = summary.nodes[index];
    lines.push_back(concat(node.name, " (", node.op, ')'));
    if (std::ranges::count(reasons, node.reason) == 0) reasons.push_back(node.reason);
  }
  lines.push_back(concat(describe(box.device), ": ",
                         box.kind == Box::Kind::kernel
                             ? plan.kernels[plan.steps[box.step].index].name
                             : concat("chosen in stage ", summary.nodes[box.nodes.front()].stage)));
  lines.insert(lines.end(), reasons.begin(), reasons.end());
  return lines;
}

std::string box_style(const Box& box, const PlanSummary& summary) {
  constexpr std::array accelerator_colours{"#ffd9b8", "#c4ecd9", "#ecd3f2", "#f3ebb0"};
  if (box.kind == Box::Kind::input || box.kind == Box::Kind::output) return "shape=ellipse";
  if (box.kind == Box::Kind::copy) return "style=\"rounded,dashed\"";
  const auto index =
      std::ranges::find(summary.devices, box.device, &PlanSummary::Device::device) - summary.devices.begin();
  return concat("style=filled, fillcolor=\"",
                box.device.is_host() ? "#d5e5fb" : accelerator_colours.at((index - 1) % accelerator_colours.size()),
                '"');
}

}  // namespace

std::string to_dot(const std::vector<Box>& boxes, const PlanSummary& summary, const Plan& plan) {
  std::string dot = "digraph plan {\n  node [shape=box, fontname=\"Helvetica\", fontsize=11];\n";
  for (std::size_t index = 0; index < boxes.size(); ++index) {
    const Box& box = boxes[index];
    std::vector<std::string> lines = describe_box(box, summary, plan);
    std::ranges::transform(lines, lines.begin(), label_line);
    dot += concat("  b", index, " [", box_style(box, summary), ", label=", join(lines, " + "), "];\n");
    for (const int source : box.sources) dot += concat("  b", source, " -> b", index, ";\n");
  }
  return dot + "}\n";
}

}  // namespace tandem
