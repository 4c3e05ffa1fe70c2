// A depthwise convolution along one axis, with a window as long as those of speech models.

#include <array>

#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/cpu/tiled/window_axis.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_depthwise_taps = 256;

}  // namespace

std::optional<KernelChoice> choose_depthwise_1d(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (!call.is("Conv") || call.inputs[0].rank() != 3) return std::nullopt;
  const Shape& shape = call.outputs[0].shape();
  const Index channels = shape[1];
  const Index length = shape[2];
  const WindowAxis slide = window_axis_of(call, 0);
  const std::optional<Epilogue> epilogue = own_epilogue(group);
  if (!epilogue || epilogue->residual || call.attrs.integer("group") != channels ||
      call.inputs[0].shape()[1] != channels || channels < tuning.routines->lanes ||
      slide.kernel > most_depthwise_taps || length > longest_listed_axis) {
    return std::nullopt;
  }

  KernelChoice choice{.name = "tiled:depthwise", .outputs = {channels_last(shape)}};
  const Slot input = add_read(choice, call.inputs[0], channels_last(call.inputs[0].shape()));
  const Slot filters = add_depthwise_filters(choice, call.inputs[1], epilogue->affine);
  const EpilogueOperands tail(choice, *epilogue, {}, false);
  const Index images = shape[0];
  const int threads =
      threads_for(static_cast<double>(call.outputs[0].type.count() * slide.kernel), length, tuning.threads);
  choice.kernel =
      stateless([=, runs = runs_along(slide, length), convolve = tuning.routines->depthwise](Addresses addresses) {
        parallel_for(threads, [&](int part) {
          const Range own = share_of(length, part, threads);
          std::array<const float*, most_depthwise_taps> inputs;
          std::array<const float*, most_depthwise_taps> weights;
          for (Index image = 0; image < images; ++image) {
            for (const Run& run : runs) {
              const Range pixels{std::max(run.pixels.begin, own.begin), std::min(run.pixels.end, own.end)};
              if (pixels.size() <= 0) continue;
              for (Index i = 0; i < run.taps.size(); ++i) {
                const Index tap = run.taps.begin + i;
                inputs[i] =
                    floats_at(addresses, input) + (image * slide.size + slide.place(pixels.begin, tap)) * channels;
                weights[i] = floats_at(addresses, filters) + tap * channels;
              }
              convolve({inputs.data(), weights.data(), run.taps.size(), slide.stride * channels, pixels.size(),
                        channels, output_of(addresses) + (image * length + pixels.begin) * channels},
                       tail.at(addresses, 0, 0));
            }
          }
        });
      });
  return choice;
}

}  // namespace tandem::cpu::tiled
