#pragma once

#include <tandem/options.h>

#include "graph/graph.h"
#include "runtime/compiler.h"

namespace tandem {

// What a Model is: a placed graph, its open devices, their weights, and a plan for each recent set of shapes.
class Program {
 public:
  Program(Graph graph, const Options& options);

  const Compiler& compiler() const;
};

}  // namespace tandem
