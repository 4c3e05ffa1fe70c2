// DynamicQuantizeLinear, in two passes over the tensor.

#include <cmath>

#include "kernels/cpu/quantized/quantized.h"
#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::quantized {

std::optional<KernelChoice> choose_dynamic_quantization(const Group& group, const Tuning& tuning) {
  using simd::Index;
  constexpr int most_parts = 64;
  const Call& call = group.front();
  if (group.size() != 1 || !call.is("DynamicQuantizeLinear")) return std::nullopt;
  const Operand& input = call.inputs[0];
  const Strides strides = dense_like(input.shape(), input.layout.strides);
  KernelChoice choice{.name = "quantized:dynamic", .outputs = std::vector<Strides>(call.outputs.size())};
  choice.outputs[0] = strides;
  tiled::add_read(choice, input, strides);
  const Index count = input.type.count();
  const int parts = tiled::threads_for(4.0 * static_cast<double>(count), most_parts, tuning.threads);
  choice.kernel = tiled::stateless(
      [=, outputs = call.outputs.size(), &routines = *tuning.routines->quantized](Addresses addresses) {
        const float* const reals = tiled::floats_at(addresses, 0);
        std::array<std::array<float, 2>, most_parts> ranges;
        parallel_for(parts, [&](int part) {
          const tiled::Range own = tiled::share_of(count, part, parts, 64);
          ranges[part] = {};
          routines.widen_range(reals + own.begin, own.size(), ranges[part][0], ranges[part][1]);
        });
        float low = 0;
        float high = 0;
        for (const auto& range : std::span(ranges).first(parts)) routines.widen_range(range.data(), 2, low, high);
        const float step = (high - low) / 255;
        const float scale = step == 0 ? 1 : step;
        const float zero = std::fmin(std::fmax(std::nearbyint(-low / scale), 0.0F), 255.0F);
        if (outputs > 1 && addresses[2] != nullptr) *tiled::floats_at(addresses, 2) = scale;
        if (outputs > 2 && addresses[3] != nullptr) *addresses[3] = static_cast<std::byte>(zero);
        if (addresses[1] == nullptr) return;
        parallel_for(parts, [&](int part) {
          const tiled::Range own = tiled::share_of(count, part, parts, 64);
          routines.quantize(reals + own.begin, own.size(), scale, {-zero, 255 - zero, static_cast<std::int32_t>(zero)},
                            reinterpret_cast<std::uint8_t*>(addresses[1]) + own.begin);
        });
      });
  return choice;
}

}  // namespace tandem::cpu::quantized
