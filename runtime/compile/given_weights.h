// Replaces a model's weights with those of Options::weights.
#pragma once

#include <map>
#include <string>

#include "graph/builder.h"

namespace tandem {

// Copies of Options::weights, which take the place of a model's own.
class GivenWeights {
 public:
  explicit GivenWeights(const std::map<std::string, Tensor>& given);

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  // They also stand in for weights that the file lacks. Refuses one that the graph does not take, or not of that type.
  Graph build(GraphBuilder file) const;

 private:
  std::map<std::string, Tensor> tensors_;
};

}  // namespace tandem
