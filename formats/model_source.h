// Where a model is read from: a file or the caller's memory.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/operator.h"

namespace tandem {

using CustomOperators = std::map<std::string, std::shared_ptr<const Operator>>;  // By name.

// What a reader is given: a file or the caller's memory, and the operators that are not built in.
struct ModelSource {
  // Only lent: whatever a graph keeps of it is copied.
  struct Memory {
    std::string_view model;
    std::string_view weights;  // Stands for the one file beside the model.
  };

  std::string path = {};
  std::optional<Memory> memory = {};
  CustomOperators operators = {};

  // For messages.
  std::string name() const;

  // The memory that stands for the file `named`. Throws if there is none.
  std::string_view weights_for(const std::string& named) const;

  // Null unless the operator is one of the caller's.
  std::shared_ptr<const Operator> find_custom(const std::string& op) const;
};

}  // namespace tandem
