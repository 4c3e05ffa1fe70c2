#include "planner/rewrite/attention_guards.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/reals.h"
#include "graph/ops/composer.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// In float32, adding a mask of this size leaves nothing of an ordinary score.
constexpr float absorbing_mask = 0x1p26F;

// float16 holds a mask up to this size to within a thousandth.
constexpr float harmless_mask = 4;

bool is_16_bit_attention(const TypedNode& node) {
  const Call& call = node.calls.front();
  return call.is("DotProductAttention") && is_16_bit_real(call.outputs[0].dtype());
}

// Whether each row of a constant mask leaves some key all but unmasked. Its other entries may then become infinite.
bool needs_no_shift(const Tensor& mask) {
  const Tensor single = convert_reals(mask, DType::float32);
  const auto keys = static_cast<std::size_t>(mask.shape().back());
  for (std::span<const float> rest = single.values<float>(); !rest.empty(); rest = rest.subspan(keys)) {
    if (!(std::abs(std::ranges::max(rest.first(keys))) <= harmless_mask)) return false;
  }
  return true;
}

class AttentionGuards final : Expansion {
 public:
  explicit AttentionGuards(TypedGraph& graph) : graph_(graph) {}

  void run() {
    for (TypedNode& node : std::exchange(graph_.nodes, {})) {
      if (is_16_bit_attention(node)) {
        guard(std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
  }

 private:
  struct SafeMask {
    Operand mask;
    Operand keeps_scores;  // For each row: 0 where the original would absorb them, and otherwise 1. May be left out.
  };

  void guard(TypedNode node) {
    Call& call = node.calls.front();
    const Operand result = call.outputs[0];
    origin_ = {.origins = node.origins, .device = node.device};
    name_ = graph_.values[result.value].name;
    const DType dtype = result.dtype();
    for (Operand& input : std::span(call.inputs).first(3)) {
      if (!input.constant) input = make_.cast(input, dtype);  // It may be the mask too, and so have kept its type.
    }
    const bool zeroes_nan = call.attrs.flag("zero_nan_rows");
    if (graph_.tracer && call.has_input(3) && call.inputs[3].constant) graph_.tracer->assume_unchanged(call.inputs[3]);
    if (call.has_input(3) && !(call.inputs[3].constant && needs_no_shift(call.inputs[3].constant))) {
      const SafeMask& safe = make_safe(call.inputs[3], dtype);
      if (safe.keeps_scores) call.inputs[0] = make_("Mul", {make_.cast(call.inputs[0], dtype), safe.keeps_scores});
      call.inputs[3] = safe.mask;
    }
    if (!zeroes_nan) return graph_.nodes.push_back(std::move(node));

    // A row of shares that is NaN counts as zeros, whose product with the values is 0 unless one is not finite.
    call.attrs.set("zero_nan_rows", std::int64_t{0});
    const Operand unguarded = call.outputs[0] = add_value(result.type);
    const Operand values = make_.cast(call.inputs[2], dtype);
    graph_.nodes.push_back(std::move(node));
    const Operand zeros =
        make_("ReduceSum", {make_("Mul", {values, make_.scalar(0, values.dtype())}), make_.list({2})});
    make_("Where", {make_("IsNaN", {unguarded}), zeros, unguarded});
    graph_.nodes.back().calls.front().outputs = {result};
  }

  // A softmax ignores a shift. A row of minus infinity becomes NaN, as its softmax is; cuDNN would give zeros for it.
  // Layers that share a mask share the result.
  const SafeMask& make_safe(const Operand& mask, DType dtype) {
    SafeMask& safe = safe_masks_[{mask.value, origin_.device}];
    if (safe.mask) return safe;
    const Operand greatest = make_("ReduceMax", {mask, make_.list({-1})});
    if (mask.dtype() == DType::float16) {  // It absorbs nothing, and a shift would round it.
      return safe = {make_("Add", {mask, make_("Mul", {greatest, make_.scalar(0, DType::float16)})}), {}};
    }
    const Operand shift = make_.cast(greatest, DType::float32);
    const Operand is_small = make_("Less", {make_("Abs", {shift}), make_.scalar(absorbing_mask, DType::float32)});
    return safe = {make_.cast(make_("Sub", {make_.cast(mask, DType::float32), shift}), dtype),
                   make_.cast(is_small, dtype)};
  }

  Operand add_value(const TensorType& type, Tensor constant = {}) {
    const Operand operand{
        .value = static_cast<ValueId>(graph_.values.size()), .type = type, .constant = std::move(constant)};
    return graph_.values.emplace_back(TypedValue{.name = name_, .operand = operand}).operand;
  }

  Operand constant(Tensor tensor) override { return add_value(tensor.type(), tensor); }

  // Only for operators that have a kernel and one output.
  std::vector<Operand> add(std::string_view name, std::vector<Operand> inputs, Attributes attrs,
                           std::size_t /*output_count*/) override {
    const Operator* op = find_operator(name);
    Call call{op, complete_attributes(*op, attrs), std::move(inputs)};
    call.outputs = {add_value(op->infer(call).front())};
    if (graph_.tracer) graph_.tracer->infer(call);
    return graph_.nodes.emplace_back(origin_).calls.emplace_back(std::move(call)).outputs;
  }

  TypedGraph& graph_;
  ops::Composer make_{*this};
  TypedNode origin_;  // Of the attention at hand, without its call.
  std::string name_;
  std::map<std::pair<ValueId, DeviceId>, SafeMask> safe_masks_;
};

}  // namespace

void guard_attention(TypedGraph& graph) {
  if (std::ranges::any_of(graph.nodes, is_16_bit_attention)) AttentionGuards(graph).run();
}

}  // namespace tandem
