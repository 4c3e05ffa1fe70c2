// Batch normalisation with constant statistics. Over channels-last pixels it is a depthwise convolution with one tap.

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

std::optional<Epilogue> match_affine(const Group& group) {
  const Call& call = group.front();
  if (group.size() > 2 || !call.is("BatchNormalization") || call.outputs[0].dtype() != DType::float32)
    return std::nullopt;
  Epilogue epilogue;
  epilogue.affine.channels = call.inputs[0].shape()[1];
  epilogue.affine.steps.push_back({ChannelAffine::Step::Kind::normalize, call.attrs.real("epsilon")});
  for (const Operand& source : std::span(call.inputs).subspan(1)) {
    if (!source.constant || source.dtype() == DType::float64) return std::nullopt;
    epilogue.affine.sources.push_back(source.value);
  }
  if (group.size() == 1) return epilogue;
  const Call& last = group.back();
  epilogue.activation = match_activation(last);
  return epilogue.activation && last.inputs[0].value == call.outputs[0].value ? std::optional(epilogue) : std::nullopt;
}

bool fills_vectors(const ConcatInput& joined, const Tuning& tuning) {
  return std::ranges::all_of(joined.parts,
                             [&](const Operand& part) { return part.shape()[1] >= tuning.routines->lanes; });
}

Slot add_scales(KernelChoice& choice, const Call& call, const Epilogue& epilogue) {
  const Index channels = epilogue.affine.channels;
  return add_weights(choice, call.inputs[1], epilogue.affine, "scales", channels,
                     [channels](const float*, const float* folded, float* to) { std::copy_n(folded, channels, to); });
}

// For a row-major input, in which each channel is a plane.
std::optional<KernelChoice> choose_planar_affine(const Group& group, const Tuning& tuning) {
  constexpr Index least_area = 32;
  const std::optional<Epilogue> epilogue = match_affine(group);
  if (!epilogue) return std::nullopt;
  const Operand& input = group.front().inputs[0];
  const Strides strides = row_major(input.shape());
  const Index area = strides[1];
  if (area < least_area || !same_layout(input.shape(), input.layout.strides, strides)) return std::nullopt;

  KernelChoice choice{.name = "tiled:affine", .outputs = {strides}};
  const Slot source = add_read(choice, input, strides, true);
  const Slot scales = add_scales(choice, group.front(), *epilogue);
  const EpilogueOperands tail(choice, *epilogue, {}, false);
  const Index channels = epilogue->affine.channels;
  const Index planes = input.type.count() / area;
  const int threads = threads_for(8 * static_cast<double>(planes * area), planes, tuning.threads);
  choice.kernel = stateless([=, activate = tuning.routines->activate](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const simd::Finish finish = tail.at(addresses, 0, 0);
      const Range own = share_of(planes, thread, threads);
      for (Index plane = own.begin; plane < own.end; ++plane) {
        const float* from = floats_at(addresses, source) + plane * area;
        float* to = output_of(addresses) + plane * area;
        const float scale = floats_at(addresses, scales)[plane % channels];
        const float shift = finish.bias[plane % channels];
        portable::for_each_lane(area, [=](Index i) { to[i] = from[i] * scale + shift; });
        if (finish.activation != nullptr) activate(*finish.activation, to, 0, 1, area);
      }
    });
  });
  return choice;
}

}  // namespace

bool fuses_affine(const Group& group, const Tuning& tuning) {
  const std::optional<ConcatInput> joined = group.front().is("Concat") ? split_concat(group) : std::nullopt;
  return joined && match_affine(joined->rest) && fills_vectors(*joined, tuning);
}

std::optional<KernelChoice> choose_affine(const Group& group, const Tuning& tuning) {
  if (std::optional<KernelChoice> choice = choose_planar_affine(group, tuning)) return choice;
  const std::optional<ConcatInput> joined = group.size() > 1 ? split_concat(group) : std::nullopt;
  const std::optional<Epilogue> epilogue = joined ? match_affine(joined->rest) : std::nullopt;
  if (!epilogue || !fills_vectors(*joined, tuning)) return std::nullopt;
  // A change of layout would cost a pass, which only a join makes anyway.
  const Operand& input = joined->parts.front();
  if (joined->parts.size() == 1 && !same_layout(input.shape(), input.layout.strides, channels_last(input.shape()))) {
    return std::nullopt;
  }

  const Call& call = joined->rest.front();
  const Index channels = epilogue->affine.channels;
  KernelChoice choice{.name = "tiled:affine", .outputs = {channels_last(call.outputs[0].shape())}};
  const std::vector<Part> parts = read_parts(choice, joined->parts);
  const Slot scales = add_scales(choice, call, *epilogue);
  const EpilogueOperands tail(choice, *epilogue, {}, false);
  const Index pixels = call.outputs[0].type.count() / channels;
  const int threads = threads_for(8 * static_cast<double>(pixels * channels), pixels, tuning.threads);
  choice.kernel = stateless([=, depthwise = tuning.routines->depthwise](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const Range own = share_of(pixels, thread, threads);
      for (const Part& part : parts) {
        const float* first = part.pixel(addresses, own.begin);
        const float* weights = floats_at(addresses, scales) + part.first_channel;
        simd::Finish finish = tail.at(addresses, 0, 0);
        finish.bias += part.first_channel;
        depthwise({&first, &weights, 1, part.channels, own.size(), part.channels,
                   output_of(addresses) + own.begin * channels + part.first_channel, channels},
                  finish);
      }
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
