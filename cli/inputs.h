#pragma once

#include <tandem/tensor.h>

#include <string>
#include <vector>

namespace tandem {

enum class MissingInputs { refuse, make_random };

// One tensor for each of `specs`, checked against it, from arguments of the form NAME=FILE or FILE.
std::vector<Tensor> gather_inputs(const std::vector<InputSpec>& specs, const std::vector<std::string>& arguments,
                                  MissingInputs missing);

}  // namespace tandem
