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

// With two rows, each pixel that is loaded serves both.
template <int Width, int Stride, int Rows>
HWY_NOINLINE HWY_FLATTEN void slide_pixels(const SlidingRows& given, Index first, const float* bias, Clamp clamp) {
  constexpr int pixels = SlidingRows::least_pixels;
  constexpr int span = (pixels - 1) * Stride + Width;
  const SlidingRows rows = given;
  const Index left = first * Stride - rows.pad;
  const Index right = rows.input_pixels - left;
  for (Index next = 0; next < rows.channels; next += lanes) {
    const Index channel = overlapping(next, rows.channels);
    Vector sums[Rows][pixels];
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * pixels; ++i) sums[i / pixels][i % pixels] = all(0);
    // Adds some rows of the image to the sums from row `Top` to row `Bottom`.
    const auto add = [&]<int Top, int Bottom>(Index begin, Index end) HWY_ATTR {
      for (Index y = begin; y < end; ++y) {
        if (rows.inputs[y] == nullptr) continue;
        Vector weights[Rows][Width];
        TANDEM_UNROLLED
        for (int r = Top; r <= Bottom; ++r) {
          for_each_row<Width>(rows.weights + (y - r * rows.step_down) * Width * rows.channels + channel, rows.channels,
                              [&](int x, const float* weight) HWY_ATTR { weights[r][x] = load(weight); });
        }
        for_each_row<span>(
            rows.inputs[y] + left * rows.channels + channel, rows.channels, [&](int x, const float* input) HWY_ATTR {
              const bool outside = (x < Width / 2 && left + x < 0) || (x >= span - Width / 2 && x >= right);
              Several<1> value{outside ? all(0) : load(input)};
              keep_in_order(value);
              TANDEM_UNROLLED
              for (int i = Top * pixels; i < (Bottom + 1) * pixels; ++i) {
                Vector& sum = sums[i / pixels][i % pixels];
                const int tap = x - i % pixels * Stride;
                if (tap >= 0 && tap < Width) sum = hn::MulAdd(value[0], weights[i / pixels][tap], sum);
              }
            });
      }
    };
    add.template operator()<0, 0>(0, Rows == 1 ? rows.height : rows.step_down);
    if constexpr (Rows == 2) {
      add.template operator()<0, 1>(rows.step_down, rows.height);
      add.template operator()<1, 1>(rows.height, rows.height + rows.step_down);
    }
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r)
      store_pixels(sums[r], bias, clamp, channel, rows.output + r * rows.output_stride + first * rows.channels,
                   rows.channels);
  }
}

constexpr int sliding_rows = HWY_REGISTERS >= 32 ? 2 : 1;

template <int Rows>
constexpr std::array slides{std::array{slide_pixels<3, 1, Rows>, slide_pixels<3, 2, Rows>},
                            std::array{slide_pixels<5, 1, Rows>, slide_pixels<5, 2, Rows>},
                            std::array{slide_pixels<7, 1, Rows>, slide_pixels<7, 2, Rows>}};

void sliding_depthwise(const SlidingRows& rows, const Finish& finish) {
  constexpr int pixels = SlidingRows::least_pixels;
  const auto slide = (rows.rows == 1 ? slides<1> : slides<sliding_rows>)[rows.width / 2 - 1][rows.stride - 1];
  const Clamp clamp(finish.activation);
  for (Index first = 0; first < rows.pixels; first += pixels) {
    slide(rows, std::min(first, rows.pixels - pixels), finish.bias, clamp);
  }
  if (clamp.other != nullptr)
    activate_rows(*clamp.other, rows.output, rows.output_stride, rows.rows, rows.pixels * rows.channels);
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
