// Reads and writes tensor files.
#pragma once

#include <tandem/export.h>
#include <tandem/tensor.h>

#include <string>

namespace tandem {

// Reads a NumPy .npy file or a serialised ONNX TensorProto, told apart by content.
TANDEM_API Tensor load_tensor(const std::string& path);

// Writes a .npy file, with bfloat16 as float32. On failure, what was at `path` stays whole.
TANDEM_API void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace tandem
