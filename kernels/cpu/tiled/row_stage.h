#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::tiled {

inline constexpr Index most_window_side = 11;

// How a window moves along one axis.
struct Slide {
  Index size = 0;  // Of the input.
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad = 0;

  Index span() const { return (kernel - 1) * dilation + 1; }
  Index place(Index output, Index tap) const { return output * stride - pad + tap * dilation; }
  bool holds(Index place) const { return place >= 0 && place < size; }
};

struct RowWork {
  Addresses addresses;
  Index image;
  Index y;
  const float* const* inputs;  // The rows under the window, from the top; null for padding.
  float* output;
  float* scratch;
};

// Makes the rows of a channels-last image, one at a time, from a few rows of another.
struct RowStage {
  Slide down;
  Index row_floats = 0;
  Index scratch_floats = 0;
  std::function<void(const RowWork&)> make;
};

// A convolution with its epilogue, or a pool, that can work row by row.
struct RowLayer {
  enum class Kind {
    pointwise,
    depthwise,
    stem,  // A convolution over so few channels that each window is best gathered into one row of a matrix.
    max_pool,
  };
  Kind kind;
  Call call;
  Epilogue epilogue = {};
};

std::optional<RowLayer> as_row_layer(const Group& group, const simd::Routines& routines);

// Adds the layer's operands and stages. A stem reads its input by itself, as it lies, so it must come first.
void add_stages(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice,
                std::vector<RowStage>& stages);

}  // namespace tandem::cpu::tiled
