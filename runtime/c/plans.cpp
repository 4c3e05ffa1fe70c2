#include <tandem/plan_summary.h>

#include "runtime/c/boundary.h"
#include "runtime/c/dl_tensor.h"
#include "runtime/c/handles.h"

using namespace tandem;
using namespace tandem::c;

namespace {

const char* name_of(PlanSummary::CopyKind kind) {
  using enum PlanSummary::CopyKind;
  if (kind == input) return "input";
  if (kind == output) return "output";
  return kind == weight ? "weight" : "internal";
}

}  // namespace

struct tandem_plan {
  explicit tandem_plan(PlanSummary planned) : summary(std::move(planned)) {
    for (const PlanSummary::Node& node : summary.nodes) {
      nodes.push_back({node.name.c_str(), node.op.c_str(), to_dl(node.device), node.reason.c_str()});
    }
    for (const PlanSummary::Copy& copy : summary.copies) {
      copies.push_back({copy.value.c_str(), to_dl(copy.from), to_dl(copy.to), copy.bytes, name_of(copy.kind)});
    }
    for (const PlanSummary::Device& device : summary.devices) {
      memories.push_back({to_dl(device.device), device.weight_bytes, device.arena_bytes, device.output_bytes});
    }
  }
  tandem_plan(const tandem_plan&) = delete;

  PlanSummary summary;
  std::string text = to_text(summary);
  std::string json = to_json(summary);
  std::vector<tandem_node> nodes;
  std::vector<tandem_copy> copies;
  std::vector<tandem_memory> memories;
};

tandem_status tandem_plan_create(const tandem_model* model, const tandem_input_shape* shapes, size_t count,
                                 tandem_plan** out) {
  return created(out, [&] {
    std::map<std::string, Shape> by_name;
    for (const tandem_input_shape& input : required(shapes, count, "shapes")) {
      by_name[required(input.name, "name")] = from_dl(input.ndim, input.shape);
    }
    return new tandem_plan(required(model, "model")->model.plan(by_name));
  });
}

void tandem_plan_destroy(tandem_plan* plan) { delete plan; }

const tandem_node* tandem_plan_node(const tandem_plan* plan, size_t index) {
  return plan != nullptr ? item_or_null(plan->nodes, index) : nullptr;
}

const tandem_copy* tandem_plan_copy(const tandem_plan* plan, size_t index) {
  return plan != nullptr ? item_or_null(plan->copies, index) : nullptr;
}

const tandem_memory* tandem_plan_memory(const tandem_plan* plan, size_t index) {
  return plan != nullptr ? item_or_null(plan->memories, index) : nullptr;
}

const char* tandem_plan_text(const tandem_plan* plan) { return plan != nullptr ? plan->text.c_str() : nullptr; }
const char* tandem_plan_json(const tandem_plan* plan) { return plan != nullptr ? plan->json.c_str() : nullptr; }
