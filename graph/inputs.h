// Finds a model's inputs by name, and fixes their free sizes.
#pragma once

#include <tandem/tensor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

using Shapes = std::map<std::string, Shape>;  // By an input's name, a glob on those, or a size's name.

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

// Throws unless the input may have this shape.
void check_shape(const InputSpec& spec, const Shape& shape);

// Describes the first two axes of these inputs that have one name and differ, if there are any.
std::optional<std::string> two_sizes_for_one_name(std::span<const InputSpec> specs, std::span<const Tensor> inputs);

// Gives each input the shape under its name, or else under the longest glob that matches it. Any other free axis takes
// the size that is given for its name, or else the one that its name has in the first of those inputs.
std::vector<InputSpec> fix_sizes(std::vector<InputSpec> specs, const Shapes& shapes);

// An example of the options that would fix the free sizes: "--shape batch=1 --shape sequence=128".
std::string shape_options_for(const std::vector<InputSpec>& specs);

}  // namespace tandem
