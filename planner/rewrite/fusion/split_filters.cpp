#include "planner/rewrite/fusion/split_filters.h"

#include <algorithm>

#include "graph/ops/nn/window.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

constexpr std::int64_t filter_multiple = 64;  // Products are fastest in whole panels.

// The first channel of each output of the `views` of a convolution's result. Empty unless each is a range of whole
// panels, and none overlap.
Ints first_channels(const Group& views) {
  const Shape& whole = views.front().inputs[0].shape();
  const Strides strides = row_major(whole);
  Ints firsts;
  std::map<std::int64_t, std::int64_t> ends;
  for (const Call& view : views) {
    for (std::size_t index = 0; index < view.outputs.size(); ++index) {
      if (!view.outputs[index] || view.outputs[index].type.count() == 0) return {};
      Shape shape = view.outputs[index].shape();
      const std::int64_t filters = std::exchange(shape[1], whole[1]);
      const Layout layout = view.op->view(view, index, {strides}).value();
      if (shape != whole || filters % filter_multiple != 0 || !same_layout(whole, layout.strides, strides)) return {};
      firsts.push_back(layout.offset / strides[1]);
      if (!ends.emplace(firsts.back(), firsts.back() + filters).second) return {};
    }
  }
  const auto overlap = [](const auto& part, const auto& next) { return part.second > next.first; };
  return std::ranges::adjacent_find(ends, overlap) == ends.end() ? firsts : Ints();
}

// A view of some filters' weights or biases.
Tensor filters_of(const Tensor& whole, std::int64_t first, std::int64_t count) {
  TensorType type = whole.type();
  const std::size_t filter_bytes = whole.bytes() / std::exchange(type.shape[0], count);
  return {type, whole.data() + first * filter_bytes, std::make_shared<Tensor>(whole)};
}

class FilterSplitter {
 public:
  FilterSplitter(TypedGraph& graph, const Target& target)
      : graph_(graph), target_(target), sole_readers_(sole_readers(graph)), readers_(all_readers(graph)) {}

  void run() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Call& call = call_at(index);
      // A weight that another node reads would be stored twice.
      const auto is_its_own = [&](const Operand& input) {
        return !input || (is_fixed_constant(graph_, input) && readers_[input.value].size() == 1);
      };
      if (call.is("Conv") && is_on_host(index) && call.attrs.integer("group") == 1 &&
          std::all_of(call.inputs.begin() + 1, call.inputs.end(), is_its_own) &&
          std::ranges::max(window_of(call).strides) == 1)
        split(index);
    }
    replace_nodes(graph_, std::move(replacements_));
  }

 private:
  const Call& call_at(int node) const { return graph_.nodes[node].calls.front(); }
  bool is_on_host(int node) const { return node >= 0 && graph_.nodes[node].device.is_host(); }

  // The convolution for one output of a view, if it can take in that output's reader.
  std::optional<Call> part_of(Call conv, const Operand& output, std::int64_t first) {
    if (output.shape()[1] < conv.inputs[1].shape()[1]) return std::nullopt;  // Each part reads the input again.
    const int reader = sole_readers_[output.value];
    if (!is_on_host(reader) || !call_at(reader).op->elementwise || graph_.values[output.value].storage_id)
      return std::nullopt;
    for (Operand& input : std::span(conv.inputs).subspan(1)) {
      if (input) input = add_constant(graph_, filters_of(input.constant, first, output.shape()[1]), input);
    }
    conv.outputs = {output};
    return target_.fuses({conv, call_at(reader)}) ? std::optional(conv) : std::nullopt;
  }

  void split(int index) {
    const ValueId result = call_at(index).outputs[0].value;
    Group views;
    for (const int reader : readers_[result]) {
      if (!is_on_host(reader) || (!call_at(reader).is("Slice") && !call_at(reader).is("Split"))) return;
      views.push_back(call_at(reader));
    }
    const Ints firsts = views.empty() || graph_.values[result].storage_id ? Ints() : first_channels(views);
    if (firsts.size() < 2) return;
    Replacements parts;
    auto first = firsts.begin();
    for (const int reader : readers_[result]) {
      for (const Operand& output : call_at(reader).outputs) {
        const std::optional<Call> part = part_of(call_at(index), output, *first++);
        if (!part) return;
        parts[reader].push_back({.calls = {*part},
                                 .origins = graph_.nodes[index].origins,
                                 .device = host_device,
                                 .absorbed = graph_.nodes[reader].origins});
      }
    }
    if (graph_.tracer) {
      graph_.tracer->assume(Fingerprint::of("filters"), views, Fingerprint::of(firsts),
                            [](const Group& again) { return Fingerprint::of(first_channels(again)); });
      for (const auto& [reader, nodes] : parts) {
        for (const TypedNode& node : nodes) graph_.tracer->infer(node.calls.front());
      }
    }
    replacements_.merge(parts);
  }

  TypedGraph& graph_;
  const Target& target_;
  std::vector<int> sole_readers_;
  std::vector<std::vector<int>> readers_;
  Replacements replacements_;
};

}  // namespace

void split_filters(TypedGraph& graph, const Targets& targets) { FilterSplitter(graph, targets(host_device)).run(); }

}  // namespace tandem
