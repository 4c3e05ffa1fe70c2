#pragma once

#include "runtime/auto_place/fused_groups.h"

namespace tandem::placing {

// For each open node of Subject::sorted, its device in the seating and why it is there. Those of later stages go to
// `fallback`.
Choices explain_seating(const Subject& subject, const Survey& survey, const Units& units,
                        const search::Seating& seating, DeviceId fallback);

}  // namespace tandem::placing
