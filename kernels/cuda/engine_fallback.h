// Falls back on a library's next engine when one that it had planned fails at its first launch.
#pragma once

#include <memory>

#include "kernels/cuda/vendor.h"

namespace tandem::cuda {

// The same libraries, but such a failure raises `revision` and bars that engine for that work from then on. After a
// few failures, the work is refused.
std::shared_ptr<const Vendor> with_engine_fallback(std::shared_ptr<const Vendor> libraries);

}  // namespace tandem::cuda
