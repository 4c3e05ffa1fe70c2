// Convolution through cuDNN.

#include "base/text.h"
#include "kernels/cuda/dnn_call.h"
#include "kernels/epilogue.h"
#include "kernels/store_reals.h"

namespace tandem::cuda {
namespace {

// cuDNN's fast engines turn NaN into zero in a ReLU, so rectifiers are left to a kernel of Tandem's.
std::optional<DnnActivation> dnn_activation(const Activation& activation) {
  if (activation.kind == Activation::Kind::sigmoid) return DnnActivation::sigmoid;
  return activation.kind == Activation::Kind::tanh ? std::optional(DnnActivation::tanh) : std::nullopt;
}

std::optional<Epilogue> match(const Group& group) {
  const Call& conv = group.front();
  if (!conv.is("Conv") || !suits_dnn(conv.inputs[0].type) || !suits_dnn(conv.inputs[1].type) ||
      !suits_dnn(conv.outputs[0].type)) {
    return std::nullopt;
  }
  std::optional<Epilogue> epilogue = match_epilogue(group);
  if (epilogue && epilogue->activation && !dnn_activation(*epilogue->activation)) return std::nullopt;
  return epilogue;
}

// Tensor cores want the channels last. The strict float32 engines want them first, and would transpose every tensor.
LayoutRule arrangement_for(DType dtype, Precision precision) {
  return dtype == DType::float32 && precision != Precision::tf32 ? row_major : channels_last;
}

Packed folded_filter(const Operand& weights, const ChannelAffine& affine, DType dtype, const Strides& strides) {
  const auto fill = [affine, dtype, strides](std::span<const Tensor> sources, std::byte* packed) {
    store_reals(affine.scaled_weights(sources, 0), dtype, strides, packed);
  };
  return {.sources = affine.weight_sources(weights.value),
          .form = concat(dtype, " filter with strides ", strides, " of ", affine.form()),
          .bytes = TensorType{dtype, weights.shape()}.bytes(),
          .fill = fill};
}

std::optional<DnnTensor> add_bias(DnnCall& call, const Epilogue& epilogue, const TensorType& output) {
  Shape shape(output.shape.size(), 1);
  shape[1] = output.shape[1];
  if (epilogue.bias) return call.image_at(call.read(epilogue.bias, {1}).address, shape);
  if (epilogue.affine.shifts()) return call.pack_image(epilogue.affine.bias(output.dtype), shape);
  return std::nullopt;
}

// cuDNN's precompiled depthwise kernels have no epilogue.
bool wants_generated_kernel(const DnnConvolution& work) {
  const bool depthwise = work.filter.shape[1] == 1 && work.input.shape[1] > 1;
  return depthwise && (work.residual || work.bias || work.activation);
}

}  // namespace

bool fuses_convolution(const Group& group) { return match(group).has_value(); }

std::optional<KernelChoice> choose_convolution(const Group& group, const Context& context) {
  const std::optional<Epilogue> epilogue = match(group);
  if (!epilogue) return std::nullopt;
  const Call& conv = group.front();
  const Operand& weights = conv.inputs[1];
  const TensorType& output = conv.outputs[0].type;
  const LayoutRule arrange = arrangement_for(output.dtype, context.precision);

  DnnCall call(output.dtype, arrange);
  DnnConvolution work{.input = call.read_image(conv.inputs[0]), .window = image_window(window_of(conv))};
  if (epilogue->affine.scales()) {
    const Shape& shape = weights.shape();
    work.filter = call.pack_image(folded_filter(weights, epilogue->affine, output.dtype, arrange(shape)), shape);
  } else {
    work.filter = call.read_image(weights);
  }
  if (epilogue->residual) work.residual = call.read_image(epilogue->residual);
  work.bias = add_bias(call, *epilogue, output);
  if (epilogue->activation) work.activation = dnn_activation(*epilogue->activation);

  if (arrange == channels_last && wants_generated_kernel(work)) {
    DnnConvolution generated = work;
    generated.generated = true;
    if (auto choice = call.finish("cudnn:conv", std::move(generated), group.back(), context)) return choice;
  }
  return call.finish("cudnn:conv", std::move(work), group.back(), context);
}

}  // namespace tandem::cuda
