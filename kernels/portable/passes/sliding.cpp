#include <algorithm>

#include "graph/ops/nn/window.h"
#include "kernels/portable/passes/builder.h"

namespace tandem::portable {
namespace {

// The spatial part of some strides.
Point spatial(const Strides& strides) {
  Point point;
  std::copy_backward(strides.begin() + 2, strides.end(), std::end(point.on));
  return point;
}

// A walk that moves by `steps` along the axes from `first` on, and ignores the others.
Walk along(const View& output, std::size_t first, const Strides& steps) {
  Strides strides(output.shape.size(), 0);
  std::ranges::copy(steps, strides.begin() + first);
  return output.walk(strides);
}

Sliding sliding_of(const Call& call, const View& input, const View& output) {
  const Window window = window_of(call);
  Sliding sliding{{{output.array, input.array}}};
  sliding.input_strides = spatial(input.strides);
  SlidingAxis* axis = std::end(sliding.axes) - window.kernel.size();
  for (std::size_t i = 0; i < window.kernel.size(); ++i) {
    axis[i] = {.position = along(output, i + 2, {1}),
               .size = input.shape[i + 2],
               .kernel = window.kernel[i],
               .stride = window.strides[i],
               .dilation = window.dilations[i],
               .pad_begin = window.pads_begin[i],
               .pad_end = window.pads_end[i]};
  }
  return sliding;
}

Index taps_of(const Sliding& sliding) {
  Index taps = 1;
  for (const SlidingAxis& axis : sliding.axes) taps *= std::min(axis.kernel, axis.size);
  return taps;
}

// How MaxPool's second output numbers the input's elements.
Strides index_strides(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  Strides strides = row_major(shape);
  if (!call.attrs.flag("storage_order")) return strides;
  for (std::size_t axis = 2; axis < shape.size(); ++axis)
    strides[axis] = axis == 2 ? 1 : strides[axis - 1] * shape[axis - 1];
  return strides;
}

}  // namespace

void build_convolution(PassBuilder& builder, const Call& call) {
  const View input = builder.read(call.inputs[0]);
  const View weights = builder.read(call.inputs[1]);
  const View output = builder.write(0, strides_following({call.inputs[0]}, call.outputs[0].shape()));
  Convolution conv{sliding_of(call, input, output)};
  conv.arrays[Convolution::weights] = weights.array;
  conv.images = along(output, 0, {input.strides[0]});
  conv.filters = along(output, 1, {1});
  conv.group_filters = Divisor(weights.shape[0] / call.attrs.integer("group"));
  conv.group_channels = weights.shape[1];
  conv.channel_stride = input.strides[1];
  conv.filter_stride = weights.strides[0];
  conv.weight_channel_stride = weights.strides[1];
  conv.weight_strides = spatial(weights.strides);
  if (call.has_input(2)) {
    const View bias = builder.read(call.inputs[2]);
    conv.arrays[Convolution::bias] = bias.array;
    conv.bias_stride = bias.strides[0];
  }
  builder.add(conv, output.count(), taps_of(conv) * conv.group_channels);
}

void build_overlap_add(PassBuilder& builder, const Call& call) {
  const View patches = builder.read(call.inputs[0]);
  const Shape& shape = call.outputs[0].shape();
  const std::size_t axes = shape.size() - 2;
  const std::size_t channel_axis = axes + 2;
  // The patches of different groups lie far apart, so small groups are summed along rows, and not across channels.
  constexpr Index least_run = 8;
  const bool by_rows = patches.shape[channel_axis] < least_run && shape.back() >= least_run;
  View output = builder.write(0, by_rows ? row_major(shape) : channels_last(shape));
  OverlapAdd sum{{{output.array, patches.array}}};
  OverlapAdd::Axis* axis = std::end(sum.axes) - axes;
  for (std::size_t i = 0; i < axes; ++i) {
    axis[i] = {.position = along(output, i + 2, {1}),
               .points = patches.shape[i + 2],
               .kernel = patches.shape[channel_axis + 1 + i],
               .stride = Divisor(call.attrs.integers("strides")[i]),
               .dilation = call.attrs.integers("dilations")[i],
               .pad_begin = call.attrs.integers("pads_begin")[i],
               .point_stride = patches.strides[i + 2],
               .tap_stride = patches.strides[channel_axis + 1 + i]};
  }
  if (call.has_input(1)) {
    const View bias = builder.read(call.inputs[1]);
    sum.arrays[OverlapAdd::bias] = bias.array;
    sum.biases = along(output, 1, bias.strides);
  }
  // The patches have their groups on an axis of their own.
  output.shape[1] = patches.shape[channel_axis];
  output.shape.insert(output.shape.begin() + 1, patches.shape[1]);
  output.strides.insert(output.strides.begin() + 1, output.strides[1] * output.shape[2]);
  sum.planes = along(output, 0, {patches.strides[0], patches.strides[1], patches.strides[channel_axis]});
  Index taps = 1;
  for (const OverlapAdd::Axis& each : sum.axes)
    taps *= each.dilation == 1 ? (each.kernel - 1) / each.stride.value + 1 : each.kernel;
  builder.add(sum, output.count(), taps);
}

void build_pool(PassBuilder& builder, const Call& call) {
  const View input = builder.read(call.inputs[0]);
  const View output = builder.write(0, strides_following({call.inputs[0]}, call.outputs[0].shape()));
  Pool pool{sliding_of(call, input, output)};
  pool.planes = along(output, 0, {input.strides[0], input.strides[1]});
  if (call.is("AveragePool")) {
    pool.kind = call.attrs.flag("count_include_pad") ? Pool::Kind::average_with_padding : Pool::Kind::average;
  } else if (call.has_output(1)) {
    const Strides strides = index_strides(call);
    pool.arrays[Pool::indices] = builder.write(1, output.strides).array;
    pool.plane_indices = along(output, 0, {strides[0], strides[1]});
    pool.index_strides = spatial(strides);
  }
  builder.add(pool, output.count(), taps_of(pool) * (call.has_output(1) ? library_function_cost : 1));
}

}  // namespace tandem::portable
