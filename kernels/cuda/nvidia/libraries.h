// Which copies of NVIDIA's libraries this process has loaded, and whether they suit each other.
#pragma once

#include <string>

namespace tandem::cuda {

// Throws device_unavailable if they do not. Also completes NVRTC, which cuDNN compiles some engines with.
void prepare_libraries();

// The version and the file of each.
std::string describe_libraries();

}  // namespace tandem::cuda
