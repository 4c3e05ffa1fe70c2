// For --place auto: plans the model once for each device, to learn what each node costs there.
#pragma once

#include <string>
#include <vector>

#include "planner/placement/search/problem.h"
#include "runtime/auto_place/search_input.h"

namespace tandem::auto_place {

// What the nodes of SearchInput::sorted take on each device, learnt from one plan for each.
struct NodeCosts {
  struct Node {
    bool open = false;    // The search may move it.
    bool late = false;    // It belongs to a later stage, and no sample tells its sizes.
    bool active = false;  // It is a view or has a kernel. Otherwise it is folded, unused, or hands its input on.
    DeviceId home;        // Where it is when the open nodes are on the host.
    double operations = 0;
    std::vector<search::NodeCost> work;  // On each device.
    std::vector<int> fused_with;         // The last node of each kernel that it is in.
    std::string refusal;                 // Why a device cannot run it, if one cannot.
  };

  std::vector<DeviceId> devices;  // The host first.
  std::vector<Node> nodes;
  std::vector<search::Flow> flows;  // Between nodes, with no_node for the caller. A reader may be repeated.
  std::vector<std::size_t> weight_bytes;
};

// Open nodes may go to any of `candidates` that can run them, and else to the host. Notes a device that it gives up.
NodeCosts node_costs(const SearchInput& input, const std::vector<DeviceId>& candidates,
                     std::vector<std::string>& notes);

}  // namespace tandem::auto_place
