// Convolution through cuDNN, channels-last.

#include <cmath>

#include "graph/text.h"
#include "kernels/cuda/dnn_call.h"
#include "kernels/epilogue.h"

namespace tandem::cuda {
namespace {

std::optional<DnnActivation> dnn_activation(const Activation& activation) {
  using enum DnnActivation::Kind;
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    case Activation::Kind::relu:
      if (!std::isfinite(alpha)) return std::nullopt;
      return DnnActivation{.kind = relu, .slope = alpha == 0 ? std::nullopt : std::optional(alpha)};
    case Activation::Kind::clip:
      if (alpha != 0) return std::nullopt;
      return DnnActivation{.kind = relu, .ceiling = std::isinf(beta) ? std::nullopt : std::optional(beta)};
    case Activation::Kind::sigmoid:
      return DnnActivation{sigmoid};
    case Activation::Kind::tanh:
      return DnnActivation{tanh};
    default:
      return std::nullopt;
  }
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

Packed folded_filter(const Operand& weights, const Folding& folding, DType dtype) {
  const auto fill = [folding, dtype](std::span<const Tensor> sources, std::byte* packed) {
    store_reals(folding.scaled_weights(sources, 0), dtype, channels_last(sources[0].shape()), packed);
  };
  return {.sources = folding.weight_sources(weights.value),
          .form = concat(dtype, " channels-last filter of ", folding.form()),
          .bytes = TensorType{dtype, weights.shape()}.bytes(),
          .fill = fill};
}

std::optional<DnnTensor> add_bias(DnnCall& call, const Epilogue& epilogue, const TensorType& output) {
  Shape shape(image_shape(output.shape).size(), 1);
  shape[1] = output.shape[1];
  if (epilogue.bias) return DnnTensor{call.read(epilogue.bias, {1}).address, shape, channels_last(shape)};
  if (epilogue.folding.shifts()) return call.pack_image(epilogue.folding.bias(output.dtype), shape);
  return std::nullopt;
}

}  // namespace

bool fuses_convolution(const Group& group) { return match(group).has_value(); }

std::optional<KernelChoice> choose_convolution(const Group& group, const Context& context) {
  const std::optional<Epilogue> epilogue = match(group);
  if (!epilogue) return std::nullopt;
  const Call& conv = group.front();
  const Operand& weights = conv.inputs[1];
  const TensorType& output = conv.outputs[0].type;

  DnnCall call(output.dtype);
  DnnConvolution work{.input = call.read_image(conv.inputs[0]), .window = image_window(window_of(conv))};
  work.filter = epilogue->folding.scales()
                    ? call.pack_image(folded_filter(weights, epilogue->folding, output.dtype), weights.shape())
                    : call.read_image(weights);
  if (epilogue->residual) work.residual = call.read_image(epilogue->residual);
  work.bias = add_bias(call, *epilogue, output);
  if (epilogue->activation) work.activation = dnn_activation(*epilogue->activation);
  return call.finish("cudnn:conv", std::move(work), group.back(), context);
}

}  // namespace tandem::cuda
