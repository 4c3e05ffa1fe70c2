// Describes the GPU code that comes with a precompiled model.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tandem {

// The code, and how its kernels are called.
struct GpuModule {
  enum class Parameter { pointer, int32, int64, float32, float64 };  // Signs make no difference to the bits.
  enum class Extent { grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes };

  struct Kernel {
    std::string name;
    std::vector<Parameter> parameters = {};
    std::vector<Extent> extents = {};  // What the integers after the parameters give.
  };

  std::string code;  // PTX, a cubin or a fatbin.
  std::vector<Kernel> kernels;
};

}  // namespace tandem
