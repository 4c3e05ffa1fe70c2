#include "graph/ops/window.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/onednn_kernel.h"

namespace tandem::cpu {
namespace {

using namespace onednn;

std::optional<Epilogue> match_convolution(const Group& group) {
  const Call& conv = group.front();
  if (!conv.is("Conv") || conv.inputs[0].rank() > 5 || conv.inputs[0].type.count() == 0) return std::nullopt;
  const TensorType& output = conv.outputs[0].type;
  if (output.dtype != DType::float32) return std::nullopt;
  const double work = static_cast<double>(output.count()) * static_cast<double>(conv.inputs[1].type.count());
  if (work <= least_work * static_cast<double>(output.shape[1])) return std::nullopt;
  return match_epilogue(group);
}

// oneDNN gives groups an axis of their own.
Shape weights_shape(const Call& conv) {
  Shape shape = conv.inputs[1].shape();
  if (const std::int64_t groups = conv.attrs.integer("group"); groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  return shape;
}

Primitive describe(const Call& conv, const Epilogue& epilogue, int threads) {
  const Shape& input = conv.inputs[0].shape();
  const Shape& output = conv.outputs[0].shape();
  const Window window = window_of(conv);
  Ints gaps = window.dilations;
  for (std::int64_t& gap : gaps) --gap;
  return {threads, post_ops_of(epilogue), [&](dnnl_primitive_desc_t* made, const_dnnl_primitive_attr_t attributes) {
            return dnnl_convolution_forward_primitive_desc_create(
                made, engine(), dnnl_forward_inference, dnnl_convolution_direct,
                strided(input, channels_last(input)).get(), any_layout(weights_shape(conv)).get(),
                bias_desc(epilogue, {output[1]}).get(), strided(output, channels_last(output)).get(),
                window.strides.data(), gaps.data(), window.pads_begin.data(), window.pads_end.data(), attributes);
          }};
}

}  // namespace

bool fuses_convolution(const Group& group) { return match_convolution(group).has_value(); }

std::optional<KernelChoice> choose_convolution(const Group& group, int threads) {
  const std::optional<Epilogue> epilogue = match_convolution(group);
  if (!epilogue) return std::nullopt;
  const Call& conv = group.front();
  const Primitive primitive = describe(conv, *epilogue, threads);
  if (!primitive.tuned()) return std::nullopt;

  const Operand& input = conv.inputs[0];
  const Operand& weights = conv.inputs[1];
  const MemoryDesc plain = strided(weights_shape(conv), row_major(weights_shape(conv)));
  const MemoryDesc packed = primitive.desc(DNNL_ARG_WEIGHTS);
  KernelBuilder builder(threads, conv.outputs[0], channels_last(conv.outputs[0].shape()));
  const Place source = builder.read(input, channels_last(input.shape()));
  const Place filter = weights.constant
                           ? builder.pack(weights, epilogue->folding, 0, plain, packed)
                           : builder.reorder(builder.read(weights, row_major(weights.shape())), plain, packed);
  return builder.finish("onednn:conv", primitive, {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, filter}}, *epilogue);
}

}  // namespace tandem::cpu
