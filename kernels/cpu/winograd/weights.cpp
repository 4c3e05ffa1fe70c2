#include "kernels/cpu/winograd/weights.h"

#include <cmath>

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/winograd/guard.h"

namespace tandem::cpu::tiled {
namespace {

constexpr int extreme_weight = 1;
constexpr int hole_in_window = 2;

// Raises each channel's `largest` to one filter's weights, which lie tap by tap. Returns what it found among them.
int survey_filter(const float* taps, float scale, Index channels, float* largest) {
  return portable::vectorized([=] {
    int found = 0;
#pragma omp simd reduction(| : found)
    for (Index channel = 0; channel < channels; ++channel) {
      float least = INFINITY;
      float most = 0;
      for (Index tap = 0; tap < 9; ++tap) {
        const float size = std::abs(taps[tap * channels + channel] * scale);
        found |= size <= largest_transformed_weight ? 0 : extreme_weight;
        least = size < least ? size : least;
        most = size > most ? size : most;
      }
      found |= (int{least == 0} & int{most > 0}) * hole_in_window;
      largest[channel] = most > largest[channel] ? most : largest[channel];
    }
    return found;
  });
}

}  // namespace

WinogradWeights::WinogradWeights(const Winograd& conv, const simd::Routines& routines)
    : conv_(conv), routines_(routines), stride_(staggered(routines.packed_count(conv.depth(), conv.filters))) {}

void WinogradWeights::pack(const float* weights, const float* scales, float* packed) const {
  const Index depth = conv_.depth();
  const auto moved = by_tap(weights, conv_.filters, depth, 9);
  int found = 0;
  for (Index group = 0; group < conv_.groups; ++group) {
    const std::span<float> largest(packed + conv_.positions() * stride_ + group * depth, depth);
    std::ranges::fill(largest, 0);
    for (Index filter = group * conv_.group_filters(); filter < (group + 1) * conv_.group_filters(); ++filter)
      found |= survey_filter(&moved[filter * 9 * depth], scales[filter], depth, largest.data());
    to_importances(largest);
  }
  packed[flags()] = (found & extreme_weight) == 0 ? 1 : 0;
  packed[flags() + 1] = (found & hole_in_window) != 0 ? 1 : 0;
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
