#include "graph/state.h"

#include <algorithm>

namespace tandem {
namespace {

// For a free size that counts neither rows nor tokens, such as an encoder's length.
constexpr std::int64_t typical_other_size = 128;

std::optional<std::int64_t> fixed_size_among(std::span<const InputAxis> axes, std::span<const InputSpec> specs) {
  for (const auto [input, axis] : axes) {
    if (const std::int64_t size = specs[input].dims[axis].size; size >= 0) return size;
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> state_holders(const Graph& graph) {
  std::vector<int> holders;
  std::vector<int> tensor_of(graph.values.size(), -1);
  for (const StateTensor& tensor : graph.state->tensors) {
    tensor_of[graph.inputs[tensor.input]] = static_cast<int>(holders.size());
    holders.push_back(no_node);
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId input : node.inputs) {
      const int tensor = input == no_value || node.op->reads_only_types ? -1 : tensor_of[input];
      if (tensor < 0) continue;
      if (node.hands_on()) {
        tensor_of[node.outputs.front()] = tensor;
      } else if (int& holder = holders[tensor]; holder == no_node || node.name < graph.nodes[holder].name) {
        holder = index;  // By name, so that the order of the nodes plays no part.
      }
    }
  }
  const std::vector<int> producers = graph.producers();
  for (std::size_t index = 0; index < holders.size(); ++index) {
    if (holders[index] == no_node) holders[index] = producers[graph.outputs[graph.state->tensors[index].output]];
  }
  return holders;
}

TensorType initial_type(const Graph& graph, const StateTensor& tensor, std::span<const Shape> inputs) {
  const InputSpec& spec = graph.input_specs[tensor.input];
  TensorType type{tensor.is_narrowed ? DType::float16 : spec.dtype};
  for (std::size_t axis = 0; axis < spec.dims.size(); ++axis) {
    const std::optional<InputAxis>& source = tensor.follows[axis];
    type.shape.push_back(spec.dims[axis].size >= 0 ? spec.dims[axis].size
                         : source                  ? inputs[source->input][source->axis]
                                                   : 0);
  }
  if (tensor.kind == StateTensor::Kind::appended) type.shape[tensor.axis] = 0;
  return type;
}

std::size_t capacity_bytes(const Graph& graph, const StateTensor& tensor, TensorType initial) {
  if (tensor.kind == StateTensor::Kind::appended) initial.shape[tensor.axis] = graph.state->capacity;
  return initial.bytes();
}

Shape unread_shape(const InputSpec& spec, Shape given) {
  for (std::size_t axis = 1; axis < spec.dims.size(); ++axis)
    given[axis] = std::max<std::int64_t>(0, spec.dims[axis].size);
  return given;
}

std::int64_t typical_length(const StateSpec& state, std::span<const InputSpec> specs, std::int64_t tokens) {
  tokens = fixed_size_among(state.token_axes, specs).value_or(tokens);
  if (const auto total = fixed_size_among(state.total_axes, specs)) return std::max<std::int64_t>(0, *total - tokens);
  for (const StateTensor& tensor : state.tensors) {
    if (tensor.kind != StateTensor::Kind::appended) continue;
    if (const std::int64_t size = specs[tensor.input].dims[tensor.axis].size; size >= 0) return size;
  }
  return std::clamp<std::int64_t>(state.capacity - tokens, 0, state.capacity / 2);
}

std::vector<Shape> typical_shapes(const StateSpec& state, std::span<const InputSpec> specs, std::int64_t tokens) {
  tokens = fixed_size_among(state.token_axes, specs).value_or(tokens);
  std::vector<InputAxis> rows;
  for (const InputAxis& axis : state.token_axes) rows.push_back({axis.input, 0});
  const std::int64_t batch = fixed_size_among(rows, specs).value_or(1);
  std::vector<Shape> shapes(state.caller_inputs);
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    for (const Dim& dim : specs[input].dims) {
      const InputAxis axis{input, static_cast<int>(shapes[input].size())};
      shapes[input].push_back(dim.size >= 0                                    ? dim.size
                              : std::ranges::count(state.token_axes, axis) > 0 ? tokens
                              : std::ranges::count(state.total_axes, axis) > 0
                                  ? typical_length(state, specs, tokens) + tokens
                              : axis.axis == 0 ? batch
                                               : typical_other_size);
    }
  }
  return shapes;
}

bool takes_prompts(const Graph& graph) {
  return graph.state && !graph.state->token_axes.empty() &&
         !fixed_size_among(graph.state->token_axes, graph.input_specs);
}

Shapes prompt_shapes(const Graph& graph, std::int64_t tokens) {
  const std::vector<Shape> typical = typical_shapes(*graph.state, graph.input_specs, tokens);
  Shapes shapes;
  for (const InputAxis& axis : graph.state->token_axes)
    shapes[graph.input_specs[axis.input].name] = typical[axis.input];
  return shapes;
}

std::vector<TensorType> typical_types(const Graph& graph, std::span<const InputSpec> specs) {
  const StateSpec& state = *graph.state;
  const std::vector<Shape> shapes = typical_shapes(state, specs, 1);
  std::vector<TensorType> types;
  for (const InputSpec& spec : specs) types.push_back(fixed_type(spec).value_or(TensorType{spec.dtype}));
  for (std::size_t input = 0; input < shapes.size(); ++input)
    types[input].shape = state.is_unread[input] ? unread_shape(graph.input_specs[input], shapes[input]) : shapes[input];
  const std::int64_t other_size =
      state.other_axis ? shapes[state.other_axis->input][state.other_axis->axis] : typical_other_size;
  for (const StateTensor& tensor : state.tensors) {
    TensorType& type = types[tensor.input] = initial_type(graph, tensor, shapes);
    if (tensor.kind == StateTensor::Kind::slotted) types[state.cursors[tensor.cursor].input].shape = {type.shape[0]};
    if (tensor.kind == StateTensor::Kind::appended) type.shape[tensor.axis] = typical_length(state, specs, 1);
    if (tensor.kind != StateTensor::Kind::replaced) continue;
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      const std::int64_t given = specs[tensor.input].dims[axis].size;
      if (type.shape[axis] == 0) type.shape[axis] = given >= 0 ? given : other_size;
    }
  }
  return types;
}

}  // namespace tandem
