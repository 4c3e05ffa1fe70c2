// ConvTranspose through oneDNN. What this leaves is decomposed into a matrix product.

#include "graph/ops/window.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/onednn_kernel.h"

namespace tandem::cpu {
namespace {

using namespace onednn;

// oneDNN runs the convolution that this one transposes, so the pads must be ones that a convolution could have.
bool has_ordinary_pads(const Window& window) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const auto [least, most] = std::minmax(window.pads_begin[axis], window.pads_end[axis]);
    if (least < 0 || most > (window.kernel[axis] - 1) * window.dilations[axis]) return false;
  }
  return true;
}

std::optional<Epilogue> match_deconvolution(const Group& group) {
  const Call& conv = group.front();
  if (!conv.is("ConvTranspose") || conv.outputs[0].dtype() != DType::float32 || conv.inputs[0].type.count() == 0 ||
      !has_ordinary_pads(window_of(conv))) {
    return std::nullopt;
  }
  std::optional<Epilogue> epilogue = match_epilogue(group);
  // With groups, no one axis of the weights counts the output's channels.
  if (epilogue && epilogue->folding.scales() && conv.attrs.integer("group") > 1) return std::nullopt;
  return epilogue;
}

// Row-major weights, under oneDNN's order of axes: groups if there are several, outputs, inputs, and the kernel.
std::pair<Shape, Strides> deconvolution_weights(const Call& conv) {
  Shape shape = conv.inputs[1].shape();
  const std::int64_t groups = conv.attrs.integer("group");
  const std::size_t inputs = groups > 1 ? 1 : 0;
  shape[0] /= groups;
  if (groups > 1) shape.insert(shape.begin(), groups);
  Strides strides = row_major(shape);
  std::swap(shape[inputs], shape[inputs + 1]);
  std::swap(strides[inputs], strides[inputs + 1]);
  return {shape, strides};
}

Primitive describe_deconvolution(const Call& conv, const Shape& weights, const Epilogue& epilogue, int threads) {
  const Shape& input = conv.inputs[0].shape();
  const Shape& output = conv.outputs[0].shape();
  const Window window = window_of(conv);
  Ints gaps = window.dilations;
  for (std::int64_t& gap : gaps) --gap;
  return {threads, post_ops_of(epilogue), [&](dnnl_primitive_desc_t* made, const_dnnl_primitive_attr_t attributes) {
            return dnnl_deconvolution_forward_primitive_desc_create(
                made, engine(), dnnl_forward_inference, dnnl_deconvolution_direct,
                strided(input, channels_last(input)).get(), any_layout(weights).get(),
                bias_desc(epilogue, {output[1]}).get(), strided(output, channels_last(output)).get(),
                window.strides.data(), gaps.data(), window.pads_begin.data(), window.pads_end.data(), attributes);
          }};
}

}  // namespace

bool fuses_deconvolution(const Group& group) { return match_deconvolution(group).has_value(); }

std::optional<KernelChoice> choose_deconvolution(const Group& group, int threads) {
  const std::optional<Epilogue> epilogue = match_deconvolution(group);
  if (!epilogue) return std::nullopt;
  const Call& conv = group.front();
  const auto [shape, strides] = deconvolution_weights(conv);
  const Primitive primitive = describe_deconvolution(conv, shape, *epilogue, threads);
  if (!primitive.tuned()) return std::nullopt;

  const Operand& input = conv.inputs[0];
  const Operand& weights = conv.inputs[1];
  const MemoryDesc plain = strided(shape, strides);
  const MemoryDesc packed = primitive.desc(DNNL_ARG_WEIGHTS);
  KernelBuilder builder(threads, conv.outputs[0], channels_last(conv.outputs[0].shape()));
  const Place source = builder.read(input, channels_last(input.shape()));
  const Place filter = weights.constant
                           ? builder.pack(weights, epilogue->folding, 1, plain, packed)
                           : builder.reorder(builder.read(weights, row_major(weights.shape())), plain, packed);
  return builder.finish("onednn:deconv", primitive, {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, filter}}, *epilogue);
}

}  // namespace tandem::cpu
