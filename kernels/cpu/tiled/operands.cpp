#include "kernels/cpu/tiled/operands.h"

#include <cmath>

#include "base/reals.h"
#include "base/text.h"
#include "kernels/cpu/loops/vectorized.h"

namespace tandem::cpu::tiled {
namespace {

Slot add_operand(KernelChoice& choice, std::variant<Read, Packed> operand) {
  choice.operands.push_back(std::move(operand));
  return static_cast<Slot>(choice.operands.size()) - 1;
}

bool reads(const KernelChoice& choice, ValueId value) {
  return std::ranges::any_of(choice.operands, [&](const auto& operand) {
    const auto* read = std::get_if<Read>(&operand);
    return read != nullptr && read->value == value;
  });
}

}  // namespace

Slot add_read(KernelChoice& choice, const Operand& operand, Strides strides, bool may_overwrite) {
  return add_operand(choice, Read{.value = operand.value,
                                  .strides = std::move(strides),
                                  .may_overwrite = may_overwrite && !reads(choice, operand.value)});
}

Slot add_weights(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine, const std::string& form,
                 Index count, WeightFill fill) {
  const auto fold_and_fill = [affine, fill = std::move(fill)](std::span<const Tensor> sources, std::byte* packed) {
    std::vector<float> scales(affine.channels, 1);
    if (affine.scales()) std::ranges::copy(affine.fold(sources.subspan(1)).scale, scales.begin());
    const Tensor weights = convert_reals(sources[0], DType::float32);
    fill(weights.values<const float>().data(), scales.data(), reinterpret_cast<float*>(packed));
  };
  return add_operand(choice, Packed{.sources = affine.weight_sources(weights.value),
                                    .form = affine.scales() ? concat(form, " as ", affine.form()) : form,
                                    .bytes = count * sizeof(float),
                                    .fill = fold_and_fill});
}

namespace {

std::string matrix_form(const simd::Weights& layout, const simd::Routines& routines) {
  return concat(routines.instruction_set, " panels of ", Shape{layout.depth, layout.columns}, " by ",
                Shape{layout.depth_stride, layout.column_stride});
}

}  // namespace

Slot add_matrix(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine, const simd::Weights& layout,
                const simd::Routines& routines) {
  return add_weights(choice, weights, affine, matrix_form(layout, routines),
                     routines.packed_count(layout.depth, layout.columns),
                     [layout, &routines, scaled = affine.scales()](const float* from, const float* scales, float* to) {
                       simd::Weights matrix = layout;
                       matrix.data = from;
                       matrix.column_scales = scaled ? scales : nullptr;
                       routines.pack(matrix, to);
                     });
}

Slot add_half_matrix(KernelChoice& choice, const Operand& weights, const simd::Weights& layout,
                     const simd::Routines& routines) {
  const auto fill = [layout, &routines](std::span<const Tensor> sources, std::byte* packed) {
    routines.pack_halves({reinterpret_cast<const std::uint16_t*>(sources[0].data()), layout.depth, layout.columns,
                          layout.depth_stride, layout.column_stride},
                         reinterpret_cast<std::uint16_t*>(packed));
  };
  return add_operand(choice,
                     Packed{.sources = {weights.value},
                            .form = "16-bit " + matrix_form(layout, routines),
                            .bytes = routines.packed_count(layout.depth, layout.columns) * sizeof(std::uint16_t),
                            .fill = fill});
}

std::unique_ptr<float[]> by_tap(const float* weights, Index filters, Index channels, Index taps) {
  auto moved = std::make_unique_for_overwrite<float[]>(filters * channels * taps);
  for (Index row = 0; row < filters * taps; ++row) {
    const float* const from = weights + row / taps * channels * taps + row % taps;
    portable::for_each_lane(channels,
                            [=, to = &moved[row * channels]](Index channel) { to[channel] = from[channel * taps]; });
  }
  return moved;
}

Slot add_filters(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine,
                 const simd::Routines& routines) {
  const Index filters = weights.shape()[0];
  const Index depth = weights.type.count() / filters;
  const auto pack = [=, &routines, channels = weights.shape()[1]](const float* from, const float* scales, float* to) {
    routines.pack({by_tap(from, filters, channels, depth / channels).get(), depth, filters, 1, depth, scales}, to);
  };
  return add_weights(choice, weights, affine, concat(routines.instruction_set, " panels of windows"),
                     routines.packed_count(depth, filters), pack);
}

Slot add_depthwise_filters(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine) {
  const Index channels = weights.shape()[0];
  const Index area = weights.type.count() / channels;
  return add_weights(choice, weights, affine, "by tap", channels * area,
                     [=](const float* from, const float* scales, float* to) {
                       for (Index i = 0; i < channels * area; ++i)
                         to[i % area * channels + i / area] = from[i] * scales[i / area];
                     });
}

ThreadWorkspaces::ThreadWorkspaces(KernelChoice& choice, Index floats, int parts, const Tuning& tuning)
    : floats_(in_lines(floats)), threads_(tuning.threads) {
  choice.workspace_bytes = parts * floats_ * sizeof(float);
  choice.shares_workspace = threads_ > 1 && floats_ > 0;
}

FiniteFlag::FiniteFlag(KernelChoice& choice, Slot weights) : slot_(weights) {
  auto& packed = std::get<Packed>(choice.operands[weights]);
  offset_ = static_cast<Index>(packed.bytes / sizeof(float));
  packed.bytes += sizeof(float);
  packed.form += ", and whether they are finite";
  packed.fill = [fill = packed.fill, count = offset_](std::span<const Tensor> sources, std::byte* to) {
    fill(sources, to);
    auto* const floats = reinterpret_cast<float*>(to);
    floats[count] = portable::all_lanes(count, [=](Index i) { return std::abs(floats[i]) < INFINITY; }) ? 1 : 0;
  };
}

std::optional<Epilogue> own_epilogue(const Group& group, Factor factor) {
  const Call& head = group.front();
  if (head.outputs[0].dtype() != DType::float32 || !head.has_input(1) || !head.inputs[1].constant ||
      head.inputs[0].type.count() == 0) {
    return std::nullopt;
  }
  std::optional<Epilogue> epilogue = match_epilogue(group, factor);
  return epilogue && !epilogue->bias && epilogue->residual_scale == 1 ? epilogue : std::nullopt;
}

EpilogueOperands::EpilogueOperands(KernelChoice& choice, const Epilogue& epilogue, const Strides& strides,
                                   bool may_overwrite)
    : activation_(epilogue.activation) {
  if (epilogue.affine.shifts()) bias_ = add_operand(choice, epilogue.affine.bias());
  if (epilogue.factor) factor_ = add_read(choice, epilogue.factor, strides);
  if (epilogue.residual) residual_ = add_read(choice, epilogue.residual, strides, may_overwrite);
}

Kernel stateless(Launch launch) {
  return [launch = std::move(launch)](Queue& /*queue*/) { return Launch(launch); };
}

}  // namespace tandem::cpu::tiled
