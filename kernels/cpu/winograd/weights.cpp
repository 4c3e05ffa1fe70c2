#include "kernels/cpu/winograd/weights.h"

#include <cmath>

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/winograd/guard.h"

namespace tandem::cpu::tiled {
namespace {

constexpr int has_extreme_weight = 10;

// Finds the `largest` of one filter's weights, which lie tap by tap, for each channel. Returns the most zeros that any
// channel has beside other weights, or `has_extreme_weight`.
int survey_filter(const float* taps, float scale, Index channels, float* largest) {
  return portable::vectorized([=] {
    int worst = 0;
#pragma omp simd reduction(max : worst)
    for (Index channel = 0; channel < channels; ++channel) {
      int zeros = 0;
      int extreme = 0;
      float most = 0;
      for (Index tap = 0; tap < 9; ++tap) {
        const float size = std::abs(taps[tap * channels + channel] * scale);
        zeros += size == 0 ? 1 : 0;
        extreme |= size <= largest_transformed_weight ? 0 : has_extreme_weight;
        most = size > most ? size : most;
      }
      worst = std::max({worst, extreme, zeros == 9 ? 0 : zeros});
      largest[channel] = most;
    }
    return worst;
  });
}

}  // namespace

WinogradWeights::WinogradWeights(const Winograd& conv, const simd::Routines& routines)
    : conv_(conv), routines_(routines), stride_(staggered(routines.packed_count(conv.depth(), conv.filters))) {}

void WinogradWeights::pack(const float* weights, const float* scales, float* packed) const {
  const Index depth = conv_.depth();
  const auto moved = by_tap(weights, conv_.filters, depth, 9);
  float* const importances = std::fill_n(packed + conv_.positions() * stride_, conv_.channels, 0.0F) - conv_.channels;
  std::vector<float> largest(depth);
  int worst = 0;
  for (Index filter = 0; filter < conv_.filters; ++filter) {
    worst = std::max(worst, survey_filter(&moved[filter * 9 * depth], scales[filter], depth, largest.data()));
    raise_importances(largest, importances + filter / conv_.group_filters() * depth);
  }
  packed[facts()] = worst != has_extreme_weight ? 1 : 0;
  packed[facts() + 1] = static_cast<float>(worst);
  for (Index tap = 0; tap < 9; ++tap)
    routines_.pack({&moved[tap * depth], depth, conv_.filters, 1, 9 * depth, scales}, packed + tap * stride_);
  if (is_transformed(packed))
    routines_.transform_weights(packed, routines_.packed_count(depth, conv_.filters), stride_, conv_.side);
}

std::span<const simd::Term> WinogradWeights::terms_of_tap(const float* packed, Index tap,
                                                          std::array<simd::Term, 4>& room) const {
  if (!is_transformed(packed)) return {&(room[0] = {matrix(packed, tap), 1}), 1};
  struct Factor {
    Index position;
    float value;
  };
  constexpr std::array<std::array<Factor, 2>, 3> lines = {{{{{0, 4}}}, {{{1, -3}, {2, 3}}}, {{{3, 1}}}}};
  std::size_t count = 0;
  for (const Factor& down : lines[tap / 3]) {
    for (const Factor& across : lines[tap % 3]) {
      const float factor = down.value * across.value;
      if (factor != 0) room[count++] = {matrix(packed, down.position * (conv_.side + 2) + across.position), factor};
    }
  }
  return std::span(room).first(count);
}

}  // namespace tandem::cpu::tiled
