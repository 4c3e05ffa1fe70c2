#include "planner/state/state.h"

#include <algorithm>
#include <map>

#include "base/bad_argument.h"
#include "base/text.h"
#include "graph/ops/axes.h"
#include "graph/ops/nn/group_query.h"
#include "planner/state/pairs.h"
#include "planner/state/pieces.h"
#include "planner/state/prelude.h"
#include "planner/symbolic/infer.h"

namespace tandem {
namespace {

namespace gqa = ops::group_query;
using symbolic::Size;
using Kind = StateTensor::Kind;

constexpr std::int64_t usual_capacity = 4096;

// The node that adds a run's tokens to a state tensor.
struct Writer {
  int node = no_node;
  int axis = 0;
  Size tokens = {};
  bool is_direct = false;  // It reads the input and writes the output themselves.
};

class StateFinder {
 public:
  StateFinder(Graph& graph, const Options& options, const Evaluator& evaluate)
      : graph_(graph),
        options_(options),
        state_{.tensors = pair_state(graph, options)},
        infos_(symbolic::infer_outputs(graph, evaluate).values),
        producers_(graph.producers()),
        uses_(graph.values.size()) {
    state_.caller_inputs = graph.inputs.size() - state_.tensors.size();
    state_.caller_outputs = graph.outputs.size() - state_.tensors.size();
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) {
        if (input != no_value) ++uses_[input];
      }
    }
    for (const ValueId output : graph.outputs) ++uses_[output];
  }

  void run() && {
    std::vector<Writer> writers;
    for (StateTensor& tensor : state_.tensors) {
      located([&] { return concat("state ", quote(spec_of(tensor).name)); },
              [&] {
                check_pair(tensor);
                describe(tensor, writers.emplace_back(find_writer(tensor, graph_.outputs[tensor.output])));
              });
    }
    find_token_axes(writers);
    PreludeBuilder prelude(graph_, state_);
    for (std::size_t index = 0; index < writers.size(); ++index)
      try_slots(state_.tensors[index], writers[index], prelude);
    set_capacity();
    std::move(prelude).finish();
    state_.piecewise = prove_piecewise(graph_, state_, infos_);
    graph_.state = std::make_shared<const StateSpec>(std::move(state_));
  }

 private:
  InputSpec& spec_of(const StateTensor& tensor) const { return graph_.input_specs[tensor.input]; }

  Size size_of_axis(ValueId value, int axis) const {
    if (value == no_value || !infos_[value].shape) return {};
    const symbolic::Sizes& shape = *infos_[value].shape;
    axis += axis < 0 ? static_cast<int>(shape.size()) : 0;
    return axis >= 0 && axis < std::ssize(shape) ? shape[axis] : Size();
  }

  // The free axes of the caller's inputs that `holds` for.
  std::vector<InputAxis> axes_where(const std::function<bool(InputAxis, const Dim&)>& holds) const {
    std::vector<InputAxis> axes;
    for (std::size_t input = 0; input < state_.caller_inputs; ++input) {
      const std::vector<Dim>& dims = graph_.input_specs[input].dims;
      for (int axis = 0; axis < std::ssize(dims); ++axis) {
        if (dims[axis].size < 0 && holds({input, axis}, dims[axis])) axes.push_back({input, axis});
      }
    }
    return axes;
  }

  std::vector<InputAxis> axes_of_size(const Size& size) const {
    return axes_where(
        [&](InputAxis at, const Dim&) { return size_of_axis(graph_.inputs[at.input], at.axis).equals(size); });
  }

  void check_pair(const StateTensor& tensor) const {
    const InputSpec& spec = spec_of(tensor);
    if (!spec.has_rank) throw bad_argument("it declares no shape", "export the model with one");
    const symbolic::ValueInfo& result = infos_[graph_.outputs[tensor.output]];
    if (result.dtype.value_or(spec.dtype) == spec.dtype && (!result.shape || result.shape->size() == spec.dims.size()))
      return;
    throw bad_argument(
        concat("it is ", spec, ", but the output ", quote(graph_.values[graph_.outputs[tensor.output]].name),
               " has another element type or rank"),
        "pair it with the output that is its next value");
  }

  bool comes_from(ValueId value, ValueId source) const {
    while (value != source && value != no_value && producers_[value] != no_node &&
           graph_.nodes[producers_[value]].hands_on())
      value = graph_.nodes[producers_[value]].inputs.back();
    return value == source;
  }

  // Looks through the branches of an If.
  Writer find_writer(const StateTensor& tensor, ValueId result) const {
    for (std::vector pending{result}; !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      const int index = producers_[value];
      if (index == no_node) continue;
      const Node& node = graph_.nodes[index];
      if (node.is("Either")) pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      if (node.hands_on()) pending.push_back(node.inputs.back());
      if (const std::optional<Writer> writer = as_writer(tensor, index, value)) return *writer;
    }
    return {};
  }

  std::optional<Writer> as_writer(const StateTensor& tensor, int index, ValueId result) const {
    // The input that output 1 continues. Output 2 continues the next.
    static const std::map<std::string_view, std::size_t> pasts{
        {"Attention", 4}, {gqa::name, gqa::past_key}, {"com.microsoft.MultiHeadAttention", 6}};
    const Node& node = graph_.nodes[index];
    const auto rank = static_cast<int>(spec_of(tensor).dims.size());
    const std::size_t output = std::ranges::find(node.outputs, result) - node.outputs.begin();
    std::size_t past = 0;
    Writer writer{index, 2};
    if ((node.is("Concat") && node.inputs.size() == 2) || node.is("TensorScatter")) {
      writer.axis = normalize_axis(node.attrs.integer("axis"), rank);
      writer.tokens = size_of_axis(node.inputs[1], writer.axis);
    } else if (!node.op->custom && pasts.contains(node.op->name) && (output == 1 || output == 2) && rank == 4) {
      past = pasts.at(node.op->name) + output - 1;
      writer.tokens = size_of_axis(node.inputs[0], node.is("Attention") ? -2 : 1);
    } else {
      return std::nullopt;
    }
    const ValueId input = graph_.inputs[tensor.input];
    if (past >= node.inputs.size() || !comes_from(node.inputs[past], input)) return std::nullopt;
    writer.is_direct = node.inputs[past] == input && uses_[input] == 1 && result == graph_.outputs[tensor.output] &&
                       uses_[result] == 1;
    return writer;
  }

  void describe(StateTensor& tensor, const Writer& writer) const {
    InputSpec& spec = spec_of(tensor);
    if (writer.node != no_node) {
      tensor.axis = writer.axis;
      const bool grows = !graph_.nodes[writer.node].is("TensorScatter") && spec.dims[writer.axis].size < 0;
      tensor.kind = grows ? Kind::appended : Kind::replaced;
      tensor.is_narrowed = options_.cache_precision == CachePrecision::fp16 && spec.dtype == DType::float32;
    }
    const std::vector<InputAxis> batches = axes_where([](InputAxis at, const Dim&) { return at.axis == 0; });
    std::optional<std::size_t> first_unknown;
    tensor.follows.resize(spec.dims.size());
    for (int axis = 0; axis < std::ssize(spec.dims); ++axis) {
      if (spec.dims[axis].size >= 0 || (writer.node != no_node && axis == writer.axis)) continue;
      const Size next = size_of_axis(graph_.outputs[tensor.output], axis);
      std::vector<InputAxis> same = axes_of_size(size_of_axis(graph_.inputs[tensor.input], axis));
      if (same.empty())
        same = axes_where([&](InputAxis at, const Dim&) {
          return at.axis == 0 && size_of_axis(graph_.inputs[at.input], 0).equals(next);
        });
      if (!same.empty()) {
        tensor.follows[axis] = same.front();
      } else if (next.fixed() && (writer.node != no_node || axis == 0 || spec.dims[axis].symbol.empty())) {
        spec.dims[axis] = {*next.fixed()};
      } else if (!first_unknown) {
        first_unknown = axis;
      }
    }
    // Exporters often leave the batch unnamed.
    const bool has_batch =
        std::ranges::any_of(tensor.follows, [](const auto& source) { return source && source->axis == 0; });
    if (first_unknown && !has_batch && !batches.empty()) tensor.follows[*first_unknown] = batches.front();
  }

  // Names are only hints. So they count only where they tell the total from the new tokens and from the old.
  void find_token_axes(const std::vector<Writer>& writers) {
    std::string total;
    for (std::size_t index = 0; index < writers.size(); ++index) {
      const StateTensor& tensor = state_.tensors[index];
      if (state_.token_axes.empty()) state_.token_axes = axes_of_size(writers[index].tokens);
      if (tensor.kind != Kind::appended || graph_.declared_outputs.empty()) continue;
      const std::optional<std::vector<Dim>>& dims = graph_.declared_outputs[tensor.output].dims;
      if (dims && tensor.axis < std::ssize(*dims) && (*dims)[tensor.axis] != spec_of(tensor).dims[tensor.axis])
        total = (*dims)[tensor.axis].symbol;
    }
    const std::vector<InputAxis> others =
        axes_where([&](InputAxis at, const Dim& dim) { return at.axis > 0 && (total.empty() || dim.symbol != total); });
    if (state_.token_axes.empty() && !others.empty())
      state_.token_axes = axes_of_size(size_of_axis(graph_.inputs[others[0].input], others[0].axis));
    if (state_.token_axes.empty()) return;
    state_.total_axes = axes_where([&](InputAxis at, const Dim& dim) {
      return !total.empty() && dim.symbol == total && std::ranges::count(state_.token_axes, at) == 0;
    });
  }

  // Both caches of a GroupQueryAttention are slotted, or neither.
  bool has_direct_caches(int node) const {
    return std::ranges::count_if(state_.tensors, [&](const StateTensor& tensor) {
             const Writer writer = find_writer(tensor, graph_.outputs[tensor.output]);
             return writer.node == node && writer.is_direct;
           }) == 2;
  }

  void try_slots(StateTensor& tensor, const Writer& writer, PreludeBuilder& prelude) {
    if (writer.node == no_node) return;
    const Node& node = graph_.nodes[writer.node];
    const bool is_scatter = node.is("TensorScatter");
    const std::size_t slot = is_scatter ? std::size_t{2} : gqa::last_positions;
    const bool qualifies =
        is_scatter ? node.attrs.text("mode") == "linear" : node.is(gqa::name) && has_direct_caches(writer.node);
    const std::vector<InputAxis> counts = axes_of_size(writer.tokens);
    if (qualifies && slot < node.inputs.size() && (writer.tokens.fixed() || !counts.empty())) {
      const Cursor cursor{.is_sequential = !is_scatter,
                          .tokens = counts.empty() ? std::nullopt : std::optional(counts.front()),
                          .fixed_tokens = writer.tokens.fixed().value_or(0)};
      if (const std::optional<std::size_t> index = prelude.add(writer.node, slot, cursor)) {
        tensor.kind = Kind::slotted;
        tensor.cursor = *index;
      }
    }
    if (is_scatter || tensor.kind == Kind::slotted) sized_by_capacity_.push_back(&tensor);
  }

  void set_capacity() {
    std::optional<std::int64_t> in_file;
    for (const StateTensor* tensor : sized_by_capacity_) {
      const std::int64_t size = spec_of(*tensor).dims[tensor->axis].size;
      if (size >= 0 && tensor->kind == Kind::slotted) in_file = std::min(size, in_file.value_or(size));
    }
    if (in_file && options_.capacity > *in_file) {
      throw bad_argument(concat("the capacity is ", options_.capacity, ", but the file's caches hold ", *in_file),
                         "leave it out, or export the model with larger caches");
    }
    state_.capacity = options_.capacity > 0 ? options_.capacity : in_file.value_or(usual_capacity);
    for (const StateTensor* tensor : sized_by_capacity_) {
      if (Dim& dim = spec_of(*tensor).dims[tensor->axis]; dim.size < 0) dim = {state_.capacity};
    }
  }

  Graph& graph_;
  const Options& options_;
  StateSpec state_;
  std::vector<symbolic::ValueInfo> infos_;  // For each value of the file.
  std::vector<int> producers_;
  std::vector<int> uses_;
  std::vector<const StateTensor*> sized_by_capacity_;
};

}  // namespace

Graph with_state(Graph graph, const Options& options, const Evaluator& evaluate) {
  located([&] { return graph.source; },
          [&] {
            if (options.capacity < 0 || options.capacity > largest_capacity)
              throw bad_argument(concat("the capacity cannot be ", options.capacity),
                                 concat("give one from 1 to ", largest_capacity));
            if (options.state_auto || !options.state.empty()) return StateFinder(graph, options, evaluate).run();
            if (options.capacity > 0 || options.cache_precision != CachePrecision::as_in_file)
              throw bad_argument("--capacity and --cache-precision are for a model with state", "add --state auto");
          });
  return graph;
}

}  // namespace tandem
