#include "planner/rewrite/recognize.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/reals.h"
#include "planner/rewrite/attention_padding.h"
#include "planner/rewrite/patterns.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// Names the inputs by their places among those of the parts, so that it is the same in each layer.
Fingerprint describe(const Whole& whole, const Group& parts) {
  std::vector<ValueId> values;
  for (const Call& part : parts) std::ranges::transform(part.inputs, std::back_inserter(values), &Operand::value);
  Fingerprint print = Fingerprint::of(whole.op, whole.attrs);
  for (const Operand& input : whole.inputs) print << std::ranges::find(values, input.value) - values.begin();
  return print << std::ranges::find(values, whole.second_mask.value) - values.begin();
}

class Recognizer {
 public:
  Recognizer(TypedGraph& graph, const Targets& targets)
      : graph_(graph), targets_(targets), nodes_(graph.nodes), writers_(graph.values.size(), no_node) {}

  void run() {
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      const std::vector<Operand>& outputs = nodes_[index].calls.front().outputs;
      for (const Operand& output : outputs) {
        if (output) writers_[output.value] = index;
      }
      if (outputs.size() == 1 && is_floating(outputs[0].dtype())) recognize(index);
    }
    replace_nodes(graph_, std::move(replacements_));
  }

 private:
  void recognize(int index) {
    const Operand& result = nodes_[index].calls.front().outputs[0];
    const Writers writers = [this, device = nodes_[index].device](ValueId value) {
      const int writer = writers_[value];
      return writer == no_node || nodes_[writer].device != device ? nullptr : &nodes_[writer].calls.front();
    };
    for (int pattern = 0; pattern < pattern_count(); ++pattern) {
      std::optional<Whole> whole = match_pattern(pattern, result, writers);
      if (!whole) continue;
      if (graph_.tracer) assume_match(pattern, *whole);
      if (add_whole(std::move(*whole), index)) return;
    }
  }

  void assume_match(int pattern, const Whole& whole) const {
    Group parts;
    for (const ValueId part : whole.parts) parts.push_back(nodes_[writers_[part]].calls.front());
    graph_.tracer->assume(
        Fingerprint::of("pattern", pattern), parts, describe(whole, parts), [pattern](const Group& calls) {
          const std::optional<Whole> again = match_pattern(pattern, calls.front().outputs[0], [&](ValueId value) {
            const auto writer = std::ranges::find(calls, value, [](const Call& call) { return call.outputs[0].value; });
            return writer == calls.end() ? nullptr : &*writer;
          });
          return again ? describe(*again, calls) : Fingerprint();
        });
  }

  bool is_kept_whole(const Call& call, const Target& target) const {
    const bool answer = keeps_whole(graph_, target, call);
    if (!graph_.tracer) return answer;
    graph_.tracer->assume(Fingerprint::of("whole", &target), {&call, 1}, Fingerprint::of(answer),
                          [&target, vary = graph_.lengths_vary](const Group& again) {
                            return Fingerprint::of(keeps_whole({.lengths_vary = vary}, target, again.front()));
                          });
    return answer;
  }

  // The parts stay in the graph, and are dropped if nothing else reads them.
  bool add_whole(Whole whole, int index) {
    const TypedNode& last = nodes_[index];
    Group before;
    if (whole.has_transposed_keys)
      whole.inputs[1] = add_call(before, "Transpose", {whole.inputs[1]}, {{"perm", Ints{0, 1, 3, 2}}});
    // The sum is made in each run, since it would be stored for each head and window.
    if (const Operand& mask = whole.second_mask) {
      const Operand axes = add_constant(graph_, Tensor::of<std::int64_t>({1}, {0}), mask);
      whole.inputs[3] = add_call(before, "Add", {add_call(before, "Squeeze", {mask, axes}), whole.inputs[3]});
    }
    if (whole.op.ends_with("Normalization") && whole.inputs.size() == 1)
      whole.inputs.push_back(ones_for(whole.inputs[0]));
    const Operator* op = find_operator(whole.op);
    Call call{op, complete_attributes(*op, whole.attrs), std::move(whole.inputs), last.calls.front().outputs};
    if (op->infer(call).front() != call.outputs[0].type) return false;
    if (graph_.tracer) graph_.tracer->infer(call);
    if (op->decompose && !is_kept_whole(call, targets_(last.device))) {
      graph_.fallbacks.add(note_on_parts(graph_, targets_(last.device), call), last.origins.front());
      return false;
    }
    std::vector<TypedNode>& added = replacements_[index];
    for (Call& step : before) added.push_back({{std::move(step)}, last.origins, last.device});
    added.push_back({{std::move(call)}, last.origins, last.device});
    for (const ValueId part : whole.parts) added.back().absorbed.push_back(nodes_[writers_[part]].origins.front());
    return true;
  }

  // The scale of a normalisation that has none.
  Operand ones_for(const Operand& rows) {
    const TensorType type{rows.dtype(), {rows.shape().back()}};
    Operand& ones = ones_[{type.dtype, type.count()}];
    if (ones) return ones;
    const Tensor values = type.dtype == DType::float64
                              ? Tensor::of(type.shape, std::vector<double>(type.count(), 1))
                              : convert_reals(Tensor::of(type.shape, std::vector<float>(type.count(), 1)), type.dtype);
    return ones = add_constant(graph_, values, rows);
  }

  Operand add_call(Group& calls, std::string_view name, std::vector<Operand> inputs, const Attributes& attrs = {}) {
    return calls.emplace_back(new_call(graph_, name, std::move(inputs), attrs)).outputs[0];
  }

  TypedGraph& graph_;
  const Targets& targets_;
  const std::vector<TypedNode>& nodes_;
  std::vector<int> writers_;
  std::map<std::pair<DType, std::int64_t>, Operand> ones_;
  Replacements replacements_;  // By the node that is a pattern's last.
};

}  // namespace

void recognize_operators(TypedGraph& graph, const Targets& targets) { Recognizer(graph, targets).run(); }

}  // namespace tandem
