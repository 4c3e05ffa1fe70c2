// How far a value of a placed run may lie from that of `tandem check`'s reference run.
#pragma once

#include <tandem/options.h>

#include <span>

#include "graph/graph.h"

namespace tandem {

// As relative errors.
double tolerance_of(Precision precision);
double tolerance_after(DType dtype);  // For all that follows a value that was stored in this type.

// Whether any node rounds to codes. One step of a code is then much, and it grows in every later layer.
bool rounds_to_codes(const Graph& graph);

// What the nodes of one kernel allow the value that it writes.
struct Allowance {
  Allowance(const Graph& graph, std::span<const int> nodes, const std::string& value, double tolerance);

  // As relative_error, but for what is allowed beyond that.
  double error_between(const Tensor& actual, const Tensor& expected) const;

  double relative_error;
  bool is_codes = false;     // It may differ by one step.
  bool hides_codes = false;  // A step within the kernel may make a few of its elements differ by more.
};

}  // namespace tandem
