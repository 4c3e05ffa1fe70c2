#include "planner/schedule/task_tracer.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"

namespace tandem {
namespace {

using SharedChoice = std::shared_ptr<const KernelChoice>;

// A group's inputs by their values, each with its place among them all.
class Inputs {
 public:
  explicit Inputs(const Group& group) {
    for (const Call& call : group) {
      for (const Operand& input : call.inputs) places_.try_emplace(input.value, places_.size(), &input);
    }
  }

  std::size_t place(ValueId value) const { return places_.at(value).first; }
  const Operand& operator[](ValueId value) const { return *places_.at(value).second; }

 private:
  std::unordered_map<ValueId, std::pair<std::size_t, const Operand*>> places_;
};

// The constants that an operand of a kernel is made of.
std::vector<ValueId> sources_of(const std::variant<Read, Packed>& operand, const Inputs& inputs) {
  if (const auto* packed = std::get_if<Packed>(&operand)) return packed->sources;
  const ValueId value = std::get<Read>(operand).value;
  return inputs[value].constant ? std::vector{value} : std::vector<ValueId>();
}

// First the decisions, then the kernel and its workspace, and then the spacing of each value that it reads or writes.
// `varies` says which operands are weights with rules of their own.
Facts facts_of(const Group& group, Support support, const std::vector<bool>& varies) {
  auto* choice = std::get_if<KernelChoice>(&support);
  if (choice == nullptr) return {Fingerprint::of(std::get<Refusal>(support).note)};
  if (choice->operands.size() != varies.size()) return {};
  const Inputs inputs(group);
  Fingerprint decisions = Fingerprint::of(choice->name, choice->note, choice->workspace_bytes > 0,
                                          choice->shares_workspace, bool(choice->fault));
  Facts facts(3);
  for (std::size_t index = 0; index < choice->operands.size(); ++index) {
    const auto& operand = choice->operands[index];
    decisions << operand.index() << bool(varies[index]);
    if (const auto* packed = std::get_if<Packed>(&operand)) {
      for (const ValueId source : packed->sources) decisions << inputs.place(source);
      if (!varies[index]) decisions << packed->form << packed->bytes;
      continue;
    }
    const Read& read = std::get<Read>(operand);
    decisions << inputs.place(read.value) << read.alignment << read.may_overwrite;
    if (!inputs[read.value].constant) {
      facts.emplace_back(Spacing{inputs[read.value].shape(), read.strides});
    } else if (!varies[index]) {
      const Shape& shape = inputs[read.value].shape();
      for (std::size_t axis = 0; axis < shape.size(); ++axis) decisions << (shape[axis] > 1 ? read.strides[axis] : 0);
    }
  }
  const std::vector<Operand>& outputs = group.back().outputs;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index]) facts.emplace_back(Spacing{outputs[index].shape(), choice->outputs.at(index)});
  }
  facts[0] = std::move(decisions);
  facts[2] = Extent{.bytes = choice->workspace_bytes};
  facts[1] = std::make_shared<const KernelChoice>(std::move(*choice));
  return facts;
}

Facts facts_of(std::vector<Tensor> sources, Packed packing) {
  const Extent extent{.bytes = packing.bytes};
  return {std::make_shared<const Weight>(Weight{.sources = std::move(sources), .packing = std::move(packing)}), extent};
}

Facts facts_of(const Shape& shape, const std::optional<Layout>& layout) {
  return layout ? Facts{Spacing{shape, layout->strides}, layout->offset} : Facts();
}

}  // namespace

Extent extent_of(const Shape& shape, std::size_t element_bytes, const Layout& layout) {
  if (std::ranges::count(shape, 0) > 0) return {};
  std::int64_t lowest = layout.offset;
  std::int64_t highest = lowest;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = (shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  const auto bytes = [&](std::int64_t elements) { return static_cast<std::size_t>(elements) * element_bytes; };
  return {bytes(lowest), bytes(highest - lowest + 1), bytes(layout.offset - lowest)};
}

Packed packing_of(const TensorType& type, const Read& read, DeviceId device) {
  Packed packing{.sources = {read.value}, .form = "as given", .bytes = type.bytes(), .ignores_shapes = true};
  // The host reads a constant where it was loaded, which is aligned only for its elements.
  if (!same_layout(type.shape, read.strides, row_major(type.shape)) || (device.is_host() && read.alignment > 1)) {
    packing.form = concat("strides ", read.strides);
    packing.ignores_shapes = false;
    packing.fill = [strides = read.strides](std::span<const Tensor> sources, std::byte* packed) {
      copy_strided(sources[0].type(), sources[0].data(), row_major(sources[0].shape()), packed, strides);
    };
  }
  return packing;
}

void TaskTracer::view(const Call& call, std::size_t output, const Layout& input, const Layout& result) const {
  if (tracer_ == nullptr) return;
  Call laid_out = call;
  laid_out.inputs.front().layout = input;
  tracer_->trace({.key = Fingerprint::of("view", output), .sees_layouts = true}, {&laid_out, 1},
                 facts_of(call.outputs[output].shape(), result), [output](const Group& group) {
                   const Call& view = group.front();
                   return facts_of(view.outputs[output].shape(), view.op->view(view, output, view.inputs[0].layout));
                 });
}

ChoiceVariables TaskTracer::choice(const Group& group, const Target& target, const Support& support) const {
  const auto* choice = std::get_if<KernelChoice>(&support);
  ChoiceVariables variables{.operands = std::vector<WeightVariables>(choice != nullptr ? choice->operands.size() : 0)};
  if (tracer_ == nullptr) return variables;
  const Inputs inputs(group);
  std::vector<bool> varies;
  for (std::size_t index = 0; index < variables.operands.size(); ++index) {
    varies.push_back(!std::ranges::all_of(sources_of(choice->operands[index], inputs),
                                          [&](ValueId source) { return tracer_->is_literal(inputs[source]); }));
  }
  const bool is_own = bool(group.front().op->own_kernel);
  Fingerprint key = Fingerprint::of("choose", &target);
  if (is_own) key << group.back().outputs.front().value;
  const auto choose = [&target, varies](Group again) {
    Call& first = again.front();
    if (first.is("Reorder"))
      first.attrs.set("strides", dense_like(first.inputs[0].shape(), first.attrs.integers("strides")));
    return facts_of(again, target.choose(again), varies);
  };
  const std::span<const Variable> outputs = tracer_->trace({.key = key, .sees_layouts = true, .sees_weights = is_own},
                                                           group, facts_of(group, support, varies), choose);
  if (choice == nullptr) return variables;
  variables.choice = outputs[1];
  variables.workspace = outputs[2];
  for (std::size_t index = 0; index < varies.size(); ++index) {
    if (varies[index]) variables.operands[index] = weight(group, variables.choice, index, *choice, target.id());
  }
  return variables;
}

WeightVariables TaskTracer::weight(const Group& group, Variable choice, std::size_t operand, const KernelChoice& traced,
                                   DeviceId device) const {
  const Inputs inputs(group);
  std::vector<Tensor> tensors;
  std::vector<Variable> sources;
  for (const ValueId source : sources_of(traced.operands[operand], inputs)) {
    tensors.push_back(inputs[source].constant);
    sources.push_back(tracer_->constant_variable(inputs[source]));
  }
  const auto facts = [operand, device](const KernelChoice& kernel, std::vector<Tensor> constants) {
    const auto* read = std::get_if<Read>(&kernel.operands[operand]);
    Packed packing =
        read != nullptr ? packing_of(constants[0].type(), *read, device) : std::get<Packed>(kernel.operands[operand]);
    return facts_of(std::move(constants), std::move(packing));
  };
  std::vector<Variable> all = sources;
  all.push_back(choice);
  const std::span<const Variable> outputs = tracer_->trace(
      Fingerprint::of("weight", operand), all, facts(traced, std::move(tensors)), [=](const Evaluation& now) {
        std::vector<Tensor> constants;
        for (const Variable source : sources) constants.push_back(now.get<Tensor>(source));
        return facts(*now.get<SharedChoice>(choice), std::move(constants));
      });
  return {outputs[0], outputs[1]};
}

WeightVariables TaskTracer::constant(const Operand& constant, DeviceId device) const {
  if (tracer_ == nullptr) return {};
  tracer_->shape_variable(constant);
  if (tracer_->is_literal(constant)) return {};
  const auto facts = [device](const Tensor& tensor) {
    return facts_of({tensor}, packing_of(tensor.type(), {.strides = row_major(tensor.shape())}, device));
  };
  const Variable source = tracer_->constant_variable(constant);
  const std::span<const Variable> outputs =
      tracer_->trace(Fingerprint::of("constant"), {source}, facts(constant.constant),
                     [=](const Evaluation& now) { return facts(now.get<Tensor>(source)); });
  return {outputs[0], outputs[1]};
}

Variable TaskTracer::extent(const Operand& operand, const Layout& layout) const {
  if (tracer_ == nullptr) return no_variable;
  const std::size_t element_bytes = size_of(operand.dtype());
  const Variable shape = tracer_->shape_variable(operand);
  const Variable offset = tracer_->offset_variable(layout.offset);
  // All dense spacings cover the same bytes.
  const bool is_compact = is_dense(operand.shape(), layout.strides);
  const Variable spacing =
      tracer_->spacing_variable(operand.shape(), is_compact ? row_major(operand.shape()) : layout.strides);
  return tracer_->trace(Fingerprint::of("extent", element_bytes), {shape, spacing, offset},
                        {extent_of(operand.shape(), element_bytes, layout)}, [=](const Evaluation& now) {
                          const auto& [sizes, strides] = now.get<Spacing>(spacing);
                          return Facts{extent_of(sizes, element_bytes, {strides, now.get<Offset>(offset)})};
                        })[0];
}

Variable TaskTracer::largest(const std::vector<Variable>& extents, std::size_t bytes) const {
  if (tracer_ == nullptr) return no_variable;
  return tracer_->trace(Fingerprint::of("largest"), extents, {Extent{.bytes = bytes}}, [=](const Evaluation& now) {
    Extent most;
    for (const Variable extent : extents) most.bytes = std::max(most.bytes, now.get<Extent>(extent).bytes);
    return Facts{most};
  })[0];
}

}  // namespace tandem
