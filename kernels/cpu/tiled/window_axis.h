// The geometry of a sliding window along one axis.
#pragma once

#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/grid.h"

namespace tandem::cpu::tiled {

// How a window moves along one axis.
struct WindowAxis {
  Index size = 0;  // Of the input.
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad = 0;

  Index span() const { return (kernel - 1) * dilation + 1; }
  Index place(Index output, Index tap) const { return output * stride - pad + tap * dilation; }
  bool holds(Index place) const { return place >= 0 && place < size; }
};

inline WindowAxis window_axis_of(const Call& call, int axis) {
  const Window window = window_of(call);
  return {call.inputs[0].shape()[2 + axis], window.kernel[axis], window.strides[axis], window.dilations[axis],
          window.pads_begin[axis]};
}

// Output pixels in a row whose windows have the same taps inside the image.
struct Run {
  Range pixels;
  Range taps;
};

inline std::vector<Run> runs_along(const WindowAxis& slide, Index outputs) {
  std::vector<Run> runs;
  for (Index x = 0; x < outputs; ++x) {
    Range taps{0, slide.kernel};
    while (taps.size() > 0 && !slide.holds(slide.place(x, taps.begin))) ++taps.begin;
    while (taps.size() > 0 && !slide.holds(slide.place(x, taps.end - 1))) --taps.end;
    if (runs.empty() || runs.back().taps.begin != taps.begin || runs.back().taps.end != taps.end)
      runs.push_back({{x, x}, taps});
    ++runs.back().pixels.end;
  }
  return runs;
}

}  // namespace tandem::cpu::tiled
