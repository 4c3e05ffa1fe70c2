// The weights of Winograd's F(4, 3) and F(4, 4) along one axis, which simd::Winograd1dRoutines expects.
#pragma once

#include <array>
#include <cmath>
#include <span>

#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::tiled {

struct LineTransform {
  static constexpr simd::Index outputs = 4;  // Of a tile.
  static constexpr std::array<double, 7> points{0, 1, -1, 2, -2, INFINITY, 0.5};
  static constexpr simd::Index at_infinity = 5;

  simd::Index taps;  // 3 or 4.

  simd::Index positions() const { return taps + outputs - 1; }

  simd::Winograd1dRoutines routines_in(const simd::Routines& all) const {
    return taps == 3 ? all.winograd_3_taps : all.winograd_4_taps;
  }

  // A position holds the polynomial of the taps at its point, over this.
  double divisor(simd::Index position) const {
    double product = 1;
    for (simd::Index other = 0; other < positions(); ++other) {
      if (other != position && other != at_infinity) product *= points[position] - points[other];
    }
    return product;
  }

  // What each tap is multiplied by, in the sum that a position holds.
  std::array<double, 4> factors(simd::Index position) const {
    std::array<double, 4> each{};
    for (simd::Index tap = 0; tap < taps; ++tap)
      each[tap] =
          position == at_infinity ? (tap == taps - 1 ? 1 : 0) : std::pow(points[position], tap) / divisor(position);
    return each;
  }
};

}  // namespace tandem::cpu::tiled
