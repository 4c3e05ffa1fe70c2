#include "runtime/compile/given_weights.h"

#include "base/text.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

using Weights = std::map<std::string_view, Tensor*>;

void replace_weight(const Graph& graph, const Weights& weights, const std::string& name, const Tensor& tensor) {
  const auto refusal = [&](std::string cause, std::string mend) {
    return Error({ErrorCode::invalid_argument, concat(graph.source, ", weight ", quote(name)), std::move(cause),
                  std::move(mend)});
  };
  const auto found = weights.find(name);
  if (found == weights.end()) {
    std::vector<std::string> known;
    for (const auto& [other, weight] : weights) known.emplace_back(other);
    throw refusal("the model has no weight of that name", known.empty() ? "leave it out" : suggest(name, known));
  }
  Tensor& weight = *found->second;
  if (weight.type() != tensor.type()) {
    throw refusal(concat("it is ", tensor.type(), ", but the model takes ", weight.type()),
                  "give a tensor of that type");
  }
  weight = tensor;
}

}  // namespace

GivenWeights::GivenWeights(const std::map<std::string, Tensor>& given) {
  for (const auto& [name, tensor] : given) {
    tensors_[name] = located([&] { return concat("weight ", quote(name)); },
                             [&] { return tensor_from_bytes(tensor.type(), bytes_of(tensor)); });
  }
}

Graph GivenWeights::build(GraphBuilder file) const {
  file.find_weight = [this, in_file = std::move(file.find_weight)](const std::string& name) {
    const Tensor own = in_file ? in_file(name) : Tensor();
    return own || !tensors_.contains(name) ? own : tensors_.at(name);
  };
  Graph graph = file.build();
  if (tensors_.empty()) return graph;
  Weights weights;
  for (Value& value : graph.values) {
    if (value.constant) weights.emplace(value.name, &value.constant);
  }
  for (const auto& [name, tensor] : tensors_) replace_weight(graph, weights, name, tensor);
  return graph;
}

}  // namespace tandem
