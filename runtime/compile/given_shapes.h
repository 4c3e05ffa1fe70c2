// Blames the caller, and not the model, for shapes that a node refuses in a run.
#pragma once

#include <tandem/error.h>

namespace tandem {

// Returns what `plan` does for shapes that a caller gave. The model has loaded, so a clash at a node is the caller's.
template <class Work>
decltype(auto) for_given_shapes(const Work& plan) {
  try {
    return plan();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_model) throw;
    throw Error({ErrorCode::invalid_argument, error.where(), error.cause(), error.mend()});
  }
}

}  // namespace tandem
