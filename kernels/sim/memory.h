// The memory of all sims in the process. An address that is handed out faults when touched; the bytes lie elsewhere.
#pragma once

#include <cstddef>
#include <memory>

#include "kernels/device.h"

namespace tandem::sim {

// Every byte starts as 0xff, which makes NaN in each floating-point type.
Memory allocate(DeviceId device, std::size_t bytes);

std::shared_ptr<void> page_lock(DeviceId device, const Memory& host, std::size_t bytes);

// Where the bytes really lie. Throws unless one allocation of `device` holds them all.
std::byte* resolve(DeviceId device, const std::byte* address, std::size_t bytes);

// Throws unless the bytes are in host memory that is page-locked for `device`.
void require_pinned(DeviceId device, const std::byte* address, std::size_t bytes);

}  // namespace tandem::sim
