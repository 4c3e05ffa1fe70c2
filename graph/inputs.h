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

// Throws unless the tensor's address is a multiple of the size of its elements.
void require_aligned(const Tensor& tensor);

// Throws, with a suggestion, if no input has this name.
std::size_t find_input(const std::vector<InputSpec>& specs, const std::string& name);

// Fixes the sizes of the named inputs, and with them every other axis that has one of their symbols. Throws for a
// shape that the model does not allow.
std::vector<InputSpec> fix_sizes(std::vector<InputSpec> specs, const Shapes& shapes);

}  // namespace tandem
