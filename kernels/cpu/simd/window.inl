// Windows that keep the channels apart: depthwise convolution and max pooling.

constexpr int most_pixels = 8;

template <int Pixels>
HWY_INLINE void store_pixels(Vector (&sums)[Pixels], const float* bias, const Clamp& clamp, Index channel,
                             float* output, Index step) {
  const Vector shift = bias != nullptr ? load(bias + channel) : all(0);
  TANDEM_UNROLLED
  for (Vector& sum : sums) sum = hn::Add(sum, shift);
  if (clamp.applies) {
    TANDEM_UNROLLED
    for (Vector& sum : sums) sum = clamped(sum, clamp);
  }
  for_each_row<Pixels>(output + channel, step, [&](int p, float* pixel) HWY_ATTR { store(sums[p], pixel); });
}

template <int Pixels>
HWY_INLINE void convolve_pixels(const Taps& taps, Index first, const float* bias, const Clamp& clamp) {
  const Index channels = taps.channels;
  const Index step = taps.input_step;
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Vector sums[Pixels];
    TANDEM_UNROLLED
    for (Vector& sum : sums) sum = all(0);
    for (Index tap = 0; tap < taps.count; ++tap) {
      const Vector weight = load(taps.weights[tap] + channel);
      const float* input = taps.inputs[tap] + first * step + channel;
      TANDEM_UNROLLED
      for (int p = 0; p < Pixels; ++p) sums[p] = hn::MulAdd(load(input + p * step), weight, sums[p]);
    }
    store_pixels(sums, bias, clamp, channel, taps.output + first * taps.output_step, taps.output_step);
  }
}

// Covers the pixels with runs of as many as possible, the last of which steps back to end with them.
template <int Pixels = most_pixels, class Run>
HWY_INLINE void in_runs(Index pixels, const Run& run) {
  if constexpr (Pixels > 1) {
    const Index waste = round_up(pixels, Pixels) - pixels;
    if (pixels < Pixels || (Pixels > 4 && 8 * waste > pixels)) return in_runs<Pixels - 1>(pixels, run);
  }
  for (Index first = 0; first < pixels; first += Pixels) {
    run(std::integral_constant<int, Pixels>(), std::min(first, pixels - Pixels));
  }
}

void depthwise(const Taps& taps, const Finish& finish) {
  const Clamp clamp(finish.activation);
  in_runs(taps.pixels,
          [&](auto pixels, Index first) HWY_ATTR { convolve_pixels<pixels()>(taps, first, finish.bias, clamp); });
  if (clamp.other != nullptr) activate_rows(*clamp.other, taps.output, taps.output_step, taps.pixels, taps.channels);
}

// Each pixel that is loaded serves both rows.
template <int Pixels>
HWY_NOINLINE HWY_FLATTEN void convolve_plane_tile(const PlaneRows& given, Index first) {
  const PlaneRows rows = given;
  Vector sums[2][Pixels];
  TANDEM_UNROLLED
  for (int p = 0; p < Pixels; ++p) sums[0][p] = sums[1][p] = all(0);
  const auto add = [&]<bool Upper, bool Lower>(Index begin, Index end) HWY_ATTR {
    for (Index y = std::max(begin, -rows.top); y < std::min(end, rows.plane_rows - rows.top); ++y) {
      const float* input = rows.plane + (rows.top + y) * rows.row_stride + first * lanes;
      for (Index tap = y * rows.width; tap < (y + 1) * rows.width; ++tap, input += lanes) {
        const Vector upper = Upper ? load(rows.weights + tap * lanes) : all(0);
        const Vector lower = Lower ? load(rows.weights + (tap - rows.width) * lanes) : all(0);
        TANDEM_UNROLLED
        for (int p = 0; p < Pixels; ++p) {
          Several<1> x{load(input + p * lanes)};
          keep_in_order(x);
          if (Upper) sums[0][p] = hn::MulAdd(x[0], upper, sums[0][p]);
          if (Lower) sums[1][p] = hn::MulAdd(x[0], lower, sums[1][p]);
        }
      }
    }
  };
  add.template operator()<true, false>(0, 1);
  add.template operator()<true, true>(1, rows.height);
  add.template operator()<false, true>(rows.height, rows.height + 1);
  TANDEM_UNROLLED
  for (int i = 0; i < 2 * Pixels; ++i)
    store(sums[i / Pixels][i % Pixels], rows.sums + (i / Pixels * rows.pixels + first + i % Pixels) * lanes);
}

void convolve_plane(const PlaneRows& rows) {
  constexpr std::array tiles{convolve_plane_tile<1>, convolve_plane_tile<2>, convolve_plane_tile<3>,
                             convolve_plane_tile<4>, convolve_plane_tile<5>, convolve_plane_tile<6>};
  for (Index first = 0, left = divide_up(rows.pixels, std::ssize(tiles)); left > 0; --left) {
    const Index pixels = (rows.pixels - first) / left;
    tiles[pixels - 1](rows, first);
    first += pixels;
  }
}

// Taps are taken in pairs, since one comparison finds a NaN in either.
template <int Pixels>
HWY_INLINE void pool_pixels(const Taps& taps, Index first) {
  const Index channels = taps.channels;
  const Index step = taps.input_step;
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Vector most[Pixels];
    Vector unordered[Pixels];
    TANDEM_UNROLLED
    for (int p = 0; p < Pixels; ++p) {
      most[p] = load(taps.inputs[0] + (first + p) * step + channel);
      unordered[p] = hn::VecFromMask(floats, hn::IsNaN(most[p]));
    }
    for (Index tap = taps.count % 2; tap < taps.count; tap += 2) {
      const float* one = taps.inputs[tap] + first * step + channel;
      const float* other = taps.inputs[tap + 1] + first * step + channel;
      TANDEM_UNROLLED
      for (int p = 0; p < Pixels; ++p) {
        const Vector a = load(one + p * step);
        const Vector b = load(other + p * step);
        most[p] = hn::Max(most[p], hn::Max(a, b));
        unordered[p] = hn::Or(unordered[p], hn::VecFromMask(floats, hn::IsEitherNaN(a, b)));
      }
    }
    float* output = taps.output + first * taps.output_step + channel;
    TANDEM_UNROLLED
    for (int p = 0; p < Pixels; ++p) store(hn::Or(most[p], unordered[p]), output + p * taps.output_step);
  }
}

void maximum(const Taps& taps) {
  in_runs<4>(taps.pixels, [&](auto pixels, Index first) HWY_ATTR { pool_pixels<pixels()>(taps, first); });
}
