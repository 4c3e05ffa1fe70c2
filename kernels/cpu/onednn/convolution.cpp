#include "graph/ops/nn/window.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/onednn/kernel_builder.h"

namespace tandem::cpu {
namespace {

using namespace onednn;

bool is_transposed(const Call& conv) { return conv.is("ConvTranspose"); }

// oneDNN runs the convolution that a ConvTranspose mirrors, so its pads must be ones that a convolution could have.
bool has_ordinary_pads(const Window& window) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const auto [least, most] = std::minmax(window.pads_begin[axis], window.pads_end[axis]);
    if (least < 0 || most > (window.kernel[axis] - 1) * window.dilations[axis]) return false;
  }
  return true;
}

// oneDNN's search for a blocking goes through the image's points and the window's. Past these sizes it takes seconds
// or hours. It is slower for ConvTranspose, which also loses less by being decomposed.
bool is_quick_to_describe(const Call& conv) {
  const std::int64_t most_points = is_transposed(conv) ? 1 << 22 : 1 << 26;
  const std::int64_t widest_kernel = is_transposed(conv) ? 256 : 4096;
  constexpr std::int64_t longest_step = 1 << 16;
  for (const TensorType& image : {conv.inputs[0].type, conv.outputs[0].type}) {
    if (TensorType{DType::uint8, {image.shape.begin() + 2, image.shape.end()}}.count() > most_points) return false;
  }
  const Window window = window_of(conv);
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t span = (window.kernel[axis] - 1) * window.dilations[axis];
    const std::int64_t step = std::max({span, window.strides[axis], window.pads_begin[axis], window.pads_end[axis]});
    if (window.kernel[axis] > widest_kernel || step > longest_step) return false;
  }
  return true;
}

std::optional<Epilogue> match_transposed(const Group& group) {
  const Call& conv = group.front();
  constexpr std::int64_t least_filters = 3;  // Fewer leave oneDNN's vectors nearly empty.
  if (!has_ordinary_pads(window_of(conv)) || conv.outputs[0].shape()[1] < least_filters) return std::nullopt;
  std::optional<Epilogue> epilogue = match_epilogue(group);
  // With groups, no one axis of the weights counts the output's channels.
  if (epilogue && epilogue->affine.scales() && conv.attrs.integer("group") > 1) return std::nullopt;
  return epilogue;
}

std::optional<Epilogue> match_convolution(const Group& group) {
  const Call& conv = group.front();
  if ((!conv.is("Conv") && !is_transposed(conv)) || conv.inputs[0].type.count() == 0) return std::nullopt;
  const TensorType& output = conv.outputs[0].type;
  if (output.dtype != DType::float32 || !is_quick_to_describe(conv)) return std::nullopt;
  if (is_transposed(conv)) return match_transposed(group);
  const double work = static_cast<double>(output.count()) * static_cast<double>(conv.inputs[1].type.count());
  if (work <= least_work * static_cast<double>(output.shape[1])) return std::nullopt;
  return match_epilogue(group);
}

// Row-major weights, under oneDNN's order of axes: groups if there are several, outputs, inputs, and the kernel.
std::pair<Shape, Strides> weights_layout(const Call& conv) {
  Shape shape = conv.inputs[1].shape();
  const std::int64_t groups = conv.attrs.integer("group");
  shape[0] /= groups;
  if (groups > 1) shape.insert(shape.begin(), groups);
  Strides strides = row_major(shape);
  if (is_transposed(conv)) {
    const std::size_t first = groups > 1 ? 1 : 0;
    std::swap(shape[first], shape[first + 1]);
    std::swap(strides[first], strides[first + 1]);
  }
  return {shape, strides};
}

Primitive describe(const Call& conv, const Epilogue& epilogue, int threads) {
  const Shape& input = conv.inputs[0].shape();
  const Shape& output = conv.outputs[0].shape();
  const Window window = window_of(conv);
  Ints gaps = window.dilations;
  for (std::int64_t& gap : gaps) --gap;
  const auto [create, algorithm] =
      is_transposed(conv) ? std::pair(&dnnl_deconvolution_forward_primitive_desc_create, dnnl_deconvolution_direct)
                          : std::pair(&dnnl_convolution_forward_primitive_desc_create, dnnl_convolution_direct);
  return {threads, post_ops_of(epilogue), [&](dnnl_primitive_desc_t* made, const_dnnl_primitive_attr_t attributes) {
            return create(made, engine(), dnnl_forward_inference, algorithm, strided(input, channels_last(input)).get(),
                          any_layout(weights_layout(conv).first).get(), bias_desc(epilogue, {output[1]}).get(),
                          strided(output, channels_last(output)).get(), window.strides.data(), gaps.data(),
                          window.pads_begin.data(), window.pads_end.data(), attributes);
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
  const auto [shape, strides] = weights_layout(conv);
  const MemoryDesc plain = strided(shape, strides);
  const MemoryDesc packed = primitive.desc(DNNL_ARG_WEIGHTS);
  KernelBuilder builder(threads, conv.outputs[0], channels_last(conv.outputs[0].shape()));
  const Place source = builder.read(input, channels_last(input.shape()));
  const Place filter = weights.constant
                           ? builder.pack(weights, epilogue->affine, is_transposed(conv) ? 1 : 0, plain, packed)
                           : builder.reorder(builder.read(weights, row_major(weights.shape())), plain, packed);
  return builder.finish(is_transposed(conv) ? "onednn:deconv" : "onednn:conv", primitive,
                        {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, filter}}, *epilogue);
}

}  // namespace tandem::cpu
