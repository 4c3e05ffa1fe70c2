// Runs the portable kernels on the CPU.
#pragma once

#include "graph/target.h"

namespace tandem {

// The portable kernel for `group`, run on the calling thread and, when the work is large, up to `threads` in all.
// Its Launch ignores the queue. It takes any single call, and the groups that portable::fuses accepts.
Support choose_portable(const Group& group, int threads);

}  // namespace tandem
