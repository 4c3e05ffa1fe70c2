// Pooling through cuDNN.

#include "kernels/cuda/dnn_call.h"

namespace tandem::cuda {
namespace {

DnnPooling::Kind kind_of(const Call& call) {
  using enum DnnPooling::Kind;
  if (call.is("MaxPool")) return max;
  return call.attrs.flag("count_include_pad") ? average_with_padding : average;
}

// cuDNN has no dilation and no ceil_mode. More padding gives the latter's shape, but is wrong where padding counts.
std::optional<DnnWindow> window_for(const Call& call) {
  Window window = window_of(call);
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.overhang[axis] > 0 && kind_of(call) == DnnPooling::Kind::average_with_padding) return std::nullopt;
    window.pads_end[axis] += window.overhang[axis];
    const bool may_miss_input = std::max(window.pads_begin[axis], window.pads_end[axis]) >= window.kernel[axis];
    if (may_miss_input || window.dilations[axis] != 1) return std::nullopt;
  }
  return image_window(window);
}

}  // namespace

std::optional<KernelChoice> choose_pooling(const Group& group, const Context& context) {
  const Call& pool = group.front();
  if (group.size() != 1 || (!pool.is("MaxPool") && !pool.is("AveragePool")) || pool.has_output(1) ||
      !suits_dnn(pool.inputs[0].type) || !suits_dnn(pool.outputs[0].type)) {
    return std::nullopt;
  }
  const std::optional<DnnWindow> window = window_for(pool);
  if (!window) return context.refuse("cuDNN does not take its dilations, its padding or its ceil_mode");
  // A pool is not worth a change of layout.
  const Operand& input = pool.inputs[0];
  DnnCall call(input.dtype(), input.layout.strides[1] == 1 ? channels_last : row_major);
  DnnPooling work{kind_of(pool), call.read_image(input), *window};
  return call.finish("cudnn:pool", std::move(work), pool, context);
}

}  // namespace tandem::cuda
