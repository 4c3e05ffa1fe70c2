// Windows that keep the channels apart: depthwise convolution and max pooling.

constexpr int most_pixels = 8;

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
    if (bias != nullptr) {
      TANDEM_UNROLLED
      for (Vector& sum : sums) sum = hn::Add(sum, load(bias + channel));
    }
    if (clamp.applies) {
      TANDEM_UNROLLED
      for (Vector& sum : sums) sum = clamped(sum, clamp);
    }
    float* output = taps.output + first * channels + channel;
    TANDEM_UNROLLED
    for (int p = 0; p < Pixels; ++p) store(sums[p], output + p * channels);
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
  if (clamp.other != nullptr) activate_rows(*clamp.other, taps.output, 0, 1, taps.pixels * taps.channels);
}

void maximum(const Taps& taps) {
  for (Index pixel = 0; pixel < taps.pixels; ++pixel) {
    for (Index next = 0; next < taps.channels; next += lanes) {
      const Index channel = overlapping(next, taps.channels);
      Vector most = all(-INFINITY);
      auto unordered = hn::MaskFalse(floats);
      for (Index tap = 0; tap < taps.count; ++tap) {
        const Vector x = load(taps.inputs[tap] + pixel * taps.input_step + channel);
        most = hn::Max(most, x);
        unordered = hn::Or(unordered, hn::IsNaN(x));
      }
      store(hn::IfThenElse(unordered, hn::NaN(floats), most), taps.output + pixel * taps.channels + channel);
    }
  }
}
