#pragma once

#include <vector>

#include "tests/kernels/rig.h"

namespace tandem::test {

// The devices that the conformance suite runs on. Each program that links the suite defines this.
std::vector<Subject> subjects();

}  // namespace tandem::test
