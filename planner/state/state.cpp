#include "planner/state/state.h"

#include <algorithm>
#include <map>
#include <set>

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

// The node that adds a run's tokens to a state tensor.
struct Writer {
  int node = no_node;
  int axis = 0;
  Size tokens = {};
  bool is_direct = false;  // It reads the input and writes the output themselves.
};

bool is_mask(const InputSpec& spec) { return lower_case(spec.name).find("mask") != std::string::npos; }

bool passes_on(const Node& node) { return node.hands_on() || node.is("Cast"); }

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
    for (std::size_t index = 0; index < writers.size(); ++index) {
      if (writers[index].node != no_node)
        most_slots_ = std::max(most_slots_, spec_of(state_.tensors[index]).dims[writers[index].axis].size);
    }
    find_token_axes(writers);
    const std::vector<InputAxis> others = axes_where([&](InputAxis at, const Dim&) {
      return at.axis > 0 && std::ranges::count(state_.token_axes, at) + std::ranges::count(state_.total_axes, at) == 0;
    });
    if (!others.empty()) state_.other_axis = others.front();
    PreludeBuilder prelude(graph_, state_);
    for (std::size_t index = 0; index < writers.size(); ++index)
      try_slots(state_.tensors[index], writers[index], prelude);
    set_capacity();
    std::move(prelude).finish();
    drop_unread_token_axes();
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
           passes_on(graph_.nodes[producers_[value]]))
      value = graph_.nodes[producers_[value]].inputs.back();
    return value == source;
  }

  // The free axis along which some Concat joins the tensor to more, as for a sliding window.
  std::optional<int> joined_axis(const StateTensor& tensor) const {
    const auto is_it = [&](ValueId value) { return comes_from(value, graph_.inputs[tensor.input]); };
    const std::vector<Dim>& dims = spec_of(tensor).dims;
    for (const Node& node : graph_.nodes) {
      if (!node.is("Concat") || std::ranges::none_of(node.inputs, is_it)) continue;
      const int axis = normalize_axis(node.attrs.integer("axis"), static_cast<int>(dims.size()));
      if (dims[axis].size < 0) return axis;
    }
    return std::nullopt;
  }

  bool comes_from_branches(ValueId value) const {
    while (producers_[value] != no_node && passes_on(graph_.nodes[producers_[value]]))
      value = graph_.nodes[producers_[value]].inputs.back();
    return producers_[value] != no_node && graph_.nodes[producers_[value]].is("Either");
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
      if (passes_on(node)) pending.push_back(node.inputs.back());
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
    } else if (const std::optional<int> axis = joined_axis(tensor)) {
      tensor.axis = *axis;
      tensor.is_joined = true;
    }
    tensor.may_be_kept = comes_from_branches(graph_.outputs[tensor.output]);
    const auto given = options_.shapes.find(spec.name);
    const std::vector<InputAxis> batches = axes_where([](InputAxis at, const Dim&) { return at.axis == 0; });
    std::optional<std::size_t> first_unknown;
    tensor.follows.resize(spec.dims.size());
    for (int axis = 0; axis < std::ssize(spec.dims); ++axis) {
      if (spec.dims[axis].size >= 0 || ((writer.node != no_node || tensor.is_joined) && axis == tensor.axis)) continue;
      if (given != options_.shapes.end() && given->second.size() == spec.dims.size()) {
        spec.dims[axis] = {given->second[axis]};
        continue;
      }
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
      const bool is_named = !total.empty() && (dim.symbol == total || dim.symbol.starts_with("total"));
      return at.axis > 0 && is_named && std::ranges::count(state_.token_axes, at) == 0;
    });
    if (state_.total_axes.empty() && std::ranges::count(state_.tensors, Kind::appended, &StateTensor::kind) > 0)
      guess_total_axes();
  }

  // The width of a mask, unless that is some other tensor's length, such as an encoder's.
  void guess_total_axes() {
    std::set<std::string> others;
    for (const InputSpec& spec : graph_.input_specs) {
      for (const Dim& dim : spec.dims) {
        if (!is_mask(spec) && !dim.symbol.empty()) others.insert(dim.symbol);
      }
    }
    state_.are_totals_guessed = true;
    state_.total_axes = axes_where([&](InputAxis at, const Dim& dim) {
      const InputSpec& spec = graph_.input_specs[at.input];
      return is_mask(spec) && at.axis > 0 && at.axis + 1 == std::ssize(spec.dims) && !others.contains(dim.symbol) &&
             std::ranges::count(state_.token_axes, at) == 0;
    });
  }

  // Older exports give a mask's width the name of the tokens'. Only an input that the run reads can be trusted.
  void drop_unread_token_axes() {
    const auto is_unread = [&](InputAxis at) { return state_.is_unread[at.input]; };
    if (std::ranges::all_of(state_.token_axes, is_unread)) return;
    const InputAxis read = *std::ranges::find_if_not(state_.token_axes, is_unread);
    for (Cursor& cursor : state_.cursors) {
      if (cursor.tokens && std::ranges::count(state_.token_axes, *cursor.tokens) > 0) cursor.tokens = read;
    }
    std::erase_if(state_.token_axes, is_unread);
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
    // A cache that is shorter than another is a window, whose slots are no positions.
    const std::int64_t slots = spec_of(tensor).dims[tensor.axis].size;
    const bool qualifies = is_scatter ? node.attrs.text("mode") == "linear" && (slots < 0 || slots == most_slots_)
                                      : node.is(gqa::name) && has_direct_caches(writer.node);
    if (node.is(gqa::name) && gqa::cosines < node.inputs.size())
      usual_capacity_ =
          std::min(usual_capacity_, size_of_axis(node.inputs[gqa::cosines], 0).fixed().value_or(usual_capacity_));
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
    state_.capacity = options_.capacity > 0 ? options_.capacity : in_file.value_or(usual_capacity_);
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
  std::int64_t most_slots_ = 0;         // Of any cache whose size the file fixes.
  std::int64_t usual_capacity_ = 4096;  // Or the rows of a rotary table.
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
