// Cuts a graph where a shape depends on data, so that each part can be planned once its shapes are known.
#pragma once

#include <vector>

#include "graph/state.h"
#include "planner/placement/placement.h"

namespace tandem {

// A part of a graph whose shapes all follow from its inputs' types, and from the elements of those that decide shapes.
struct Stage {
  struct Input {
    int slot = 0;
    // If so, it is on the host, and a plan holds only for the elements that it was made for.
    bool decides_shapes = false;
  };

  Graph graph;
  Placement placement;
  std::vector<int> origins;   // For each node, the one in the whole graph that it stands for.
  std::vector<Input> inputs;  // One for each of graph.inputs.
  std::vector<int> outputs;   // The slot of each of graph.outputs.
  std::vector<StatePort> states = {};
};

// Slots number the tensors of a run: the whole graph's inputs, then its outputs, then those carried between stages.
struct Staging {
  std::vector<Stage> stages;      // The first takes exactly the whole graph's inputs, and none of them decides shapes.
  std::vector<DeviceId> carried;  // Where each carried tensor waits.
  std::vector<DeviceId> state_devices = {};  // For each StateTensor.
};

// Cuts wherever a shape depends on a value that is known only in a run. Each node goes to its earliest stage.
Staging cut_into_stages(const Graph& graph, const Placement& placement);

}  // namespace tandem
