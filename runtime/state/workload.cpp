#include "runtime/state/workload.h"

#include <algorithm>
#include <random>

#include "base/elements.h"

namespace tandem {
namespace {

// The rows of the smallest table that the value indexes.
std::optional<std::int64_t> vocabulary_of(const Graph& graph, ValueId indices) {
  std::optional<std::int64_t> least;
  const std::vector<int> producers = graph.producers();
  for (const Node& node : graph.nodes) {
    if ((!node.is("Gather") && !node.is("com.microsoft.GatherBlockQuantized")) || node.inputs[1] != indices) continue;
    ValueId table = node.inputs[0];
    if (producers[table] != no_node && graph.nodes[producers[table]].is("Reshape"))
      table = graph.nodes[producers[table]].inputs[0];
    if (const Shape& shape = graph.values[table].constant.shape(); !shape.empty())
      least = std::min(shape[0], least.value_or(shape[0]));
  }
  return least;
}

Tensor filled(const TensorType& type, const std::function<double()>& next) {
  Tensor tensor(type);
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (T& element : elements) element = T(static_cast<ValueOf<T>>(next()));
  });
  return tensor;
}

}  // namespace

void Workload::set_inputs(std::span<const Tensor> inputs) {
  inputs_.assign(inputs.begin(), inputs.end());
  outputs_.assign(program_->output_names().size(), {});
  const Graph& graph = program_->compiler().graph();
  if (!graph.state) return;
  Shapes shapes;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    shapes[graph.input_specs[input].name] = inputs[input].shape();
  const std::vector<InputSpec> specs = fix_sizes(graph.input_specs, shapes);
  const std::vector<TensorType> types = typical_types(graph, specs);
  std::minstd_rand random;
  if (!state_) state_ = std::make_unique<StateStore>(program_);
  state_->fill(std::span(types).subspan(graph.state->tensors.front().input, graph.state->tensors.size()),
               typical_length(*graph.state, specs, 1), [&](const TensorType& type) {
                 return filled(type, [&] {
                   return is_floating(type.dtype) ? std::uniform_real_distribution(-1.0, 1.0)(random) : 0;
                 });
               });
}

const std::vector<Tensor>& Workload::run(const RunExtras& extras) {
  if (state_) {
    rehearse(executor_, *state_, inputs_, outputs_, extras);
  } else {
    executor_.run(inputs_, outputs_, {}, extras);
  }
  return outputs_;
}

std::vector<Tensor> typical_inputs(const Graph& graph, std::span<const InputSpec> specs, std::int64_t tokens) {
  const std::vector<Shape> shapes = typical_shapes(*graph.state, specs, tokens);
  const auto total = static_cast<double>(typical_length(*graph.state, specs, tokens) + tokens);
  std::minstd_rand random;
  std::vector<Tensor> inputs;
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    const TensorType type{specs[input].dtype, shapes[input]};
    const std::optional<std::int64_t> vocabulary = vocabulary_of(graph, graph.inputs[input]);
    inputs.push_back(filled(type, [&]() -> double {
      if (is_floating(type.dtype)) return std::uniform_real_distribution(0.0, 1.0)(random);
      if (vocabulary > 0) return static_cast<double>(random() % *vocabulary);
      return type.rank() == 1 && size_of(type.dtype) >= 4 ? total : 1;  // One number for each row is its length.
    }));
  }
  return inputs;
}

}  // namespace tandem
