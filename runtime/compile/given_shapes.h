// Blames the caller, and not the model, for shapes that a node refuses in a run.
#pragma once

#include <tandem/error.h>

#include "graph/inputs.h"

namespace tandem {

// Returns what `plan` does for shapes that a caller gave. The model has loaded, so a clash at a node is the caller's.
// The likeliest cause is two sizes for one name, so the error tells of any among the `inputs`.
template <class Work>
decltype(auto) for_given_shapes(const Work& plan, std::span<const InputSpec> specs = {},
                                std::span<const Tensor> inputs = {}) {
  try {
    return plan();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_model) throw;
    const std::optional<std::string> clash = two_sizes_for_one_name(specs, inputs);
    throw Error({ErrorCode::invalid_argument, error.where(), error.cause() + (clash ? ", and " + *clash : ""),
                 clash ? "give both axes the same size" : error.mend()});
  }
}

}  // namespace tandem
