// For --place auto: turns the search's result into a device and a reason for each node.
#pragma once

#include "runtime/auto_place/fused_groups.h"

namespace tandem::auto_place {

// For each open node of SearchInput::sorted, its assigned device and why it is there. Those of later stages go to
// `fallback`.
AutoChoices explain_assignments(const SearchInput& input, const NodeCosts& node_costs, const FusedGroups& groups,
                                const search::Assignments& assignments, DeviceId fallback);

}  // namespace tandem::auto_place
