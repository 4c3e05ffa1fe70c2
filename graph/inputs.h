// Finds a model's inputs by name, and fixes their free sizes.
#pragma once

#include <tandem/tensor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

using Shapes = std::map<std::string, Shape>;  // By input name.

// The input's type, if none of its sizes is free.
std::optional<TensorType> fixed_type(const InputSpec& spec);

// Finds inputs by name. The specs must outlive it.
class InputFinder {
 public:
  explicit InputFinder(const std::vector<InputSpec>& specs);

  std::optional<std::size_t> find(std::string_view name) const;

  // Throws, with a suggestion, if no input has this name.
  std::size_t index_of(const std::string& name) const;

 private:
  std::map<std::string_view, std::size_t> indices_;
};

// Fixes the sizes of the named inputs, and with them every other axis that has one of their symbols. Throws for a
// shape that the model does not allow.
std::vector<InputSpec> fix_sizes(std::vector<InputSpec> specs, const Shapes& shapes);

}  // namespace tandem
