// One layer of a row pipeline, which passes an image through several convolutions a few rows at a time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/window_axis.h"

namespace tandem::cpu::tiled {

inline constexpr Index most_window_side = 13;
inline constexpr Index most_stem_channels = 4;
inline constexpr Index most_stage_inputs = 2 * most_window_side;  // Rows.

struct RowWork {
  Addresses addresses;
  Index image;
  Range rows;
  const float* const* inputs;  // The rows under their windows, from the top; null for padding.
  float* output;
  Index output_stride;
  float* scratch;
};

// Makes the rows of a channels-last image, one or a few at a time, from a few rows of another.
struct RowStage {
  WindowAxis down;  // A place of this window gives `rows_at_once` rows.
  Index height = 0;
  Index row_floats = 0;
  std::function<void(const RowWork&)> make;
  Index rows_at_once = 1;
  Index scratch_floats = 0;
};

// A convolution with its epilogue, or a pool, that can work row by row.
struct RowLayer {
  enum class Kind {
    pointwise,
    depthwise,
    grouped,
    stem,  // A convolution over so few channels that each row of a window is best taken as one.
    max_pool,
  };
  Kind kind;
  Call call;
  Epilogue epilogue = {};
};

std::optional<RowLayer> as_row_layer(const Group& group, const Tuning& tuning);

// Puts together the rows of images that a Concat joins. It reads them by itself, so it must come first.
RowStage joining_stage(const std::vector<Operand>& operands, KernelChoice& choice);

// Adds the layer's operands and stages.
void add_stages(const RowLayer& layer, const Tuning& tuning, KernelChoice& choice, std::vector<RowStage>& stages);

// The same for a stem. It reads its input by itself, as it lies, so it must come first.
void add_stem_stages(const RowLayer& layer, const Tuning& tuning, KernelChoice& choice, std::vector<RowStage>& stages);

}  // namespace tandem::cpu::tiled
