// Turns a plan into the boxes and edges that the HTML page and Graphviz both show.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "planner/placement/stages.h"
#include "planner/plan.h"

namespace tandem {

// Something that is drawn. Fused nodes share a box, and folded or unused ones have none.
struct Box {
  enum class Kind { input, kernel, copy, unplanned, output };  // The nodes of later stages are unplanned.

  Kind kind = Kind::kernel;
  std::string name;
  DeviceId device;                // Of a copy: where it goes.
  std::string type = {};          // Of its first result, where that is known.
  std::vector<int> nodes = {};    // Into Graph::nodes: those that it computes.
  std::vector<int> views = {};    // Those that need no kernel, and through which it reads.
  std::vector<int> sources = {};  // The earlier boxes whose results it reads.
  int step = -1;                  // Into Plan::steps, for a kernel or a copy.
};

// The way of the data through `plan`, and on through any stages that it does not cover. Steps keep their order.
std::vector<Box> draw(const Graph& graph, const Staging& staging, const Plan& plan);

}  // namespace tandem
