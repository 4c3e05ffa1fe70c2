// The kernel, strides, dilations and pads of a convolution or a pool.
#pragma once

#include "graph/operator.h"

namespace tandem {

// How a convolution or a pool slides over its input, with one entry per spatial axis and auto_pad resolved.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads_begin;
  Ints pads_end;
  Ints overhang;  // How far ceil_mode's last window hangs past pads_end.
  Ints output;    // The output's spatial sizes.
};

// For Conv, MaxPool, AveragePool and ConvTranspose. The last slides over its output, and its pads crop that. Its
// output_padding is taken off pads_end, which may then be negative.
Window window_of(const Call& call);

// Whether a Conv only mixes the channels of each pixel.
bool is_pointwise(const Call& conv);

}  // namespace tandem
