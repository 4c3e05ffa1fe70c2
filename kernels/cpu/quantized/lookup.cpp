// LookUp, which stands for any elementwise function from codes to codes.

#include "kernels/cpu/quantized/quantized.h"
#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::quantized {
namespace {

using simd::Index;

void look_up(const std::uint8_t* table, const std::uint8_t* codes, Index count, std::uint8_t* to) {
#pragma GCC unroll 8
  for (Index i = 0; i < count; ++i) to[i] = table[codes[i]];
}

}  // namespace

std::optional<KernelChoice> choose_lookup(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() != 1 || !call.is("LookUp")) return std::nullopt;
  const Operand& input = call.inputs[0];
  const Strides strides = dense_like(input.shape(), input.layout.strides);
  KernelChoice choice{.name = "quantized:lookup", .outputs = {strides}};
  tiled::add_read(choice, input, strides, true);
  tiled::add_read(choice, call.inputs[1], {1});
  const Index count = input.type.count();
  const int parts = tiled::threads_for(16.0 * static_cast<double>(count), count, tuning.threads);
  choice.kernel = tiled::stateless([=](Addresses addresses) {
    const auto bytes_at = [&](int slot) { return reinterpret_cast<std::uint8_t*>(addresses[slot]); };
    parallel_for(parts, [&](int part) {
      const tiled::Range own = tiled::share_of(count, part, parts, 64);
      look_up(bytes_at(1), bytes_at(0) + own.begin, own.size(), bytes_at(2) + own.begin);
    });
  });
  return choice;
}

}  // namespace tandem::cpu::quantized
