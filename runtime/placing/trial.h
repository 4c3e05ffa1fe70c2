#pragma once

#include "planner/predict.h"
#include "runtime/compiler.h"

namespace tandem::placing {

// A placement as the real planner plans it, for a caller on the host.
struct Trial {
  Trial(const Graph& graph, const Options& options, const Choices& choices)
      : compiler(graph, options, choices), plan(compiler.plan_from_host()) {}

  Compiler compiler;
  Plan plan;
};

inline Choices all_nodes_on(const std::vector<bool>& open, DeviceId device, const std::string& reason) {
  Choices choices(open.size());
  for (std::size_t node = 0; node < open.size(); ++node) {
    if (open[node]) choices[node] = {device, reason};
  }
  return choices;
}

}  // namespace tandem::placing
