// The transforms of Winograd's F(4, 3) and F(4, 4). The second has the points of the first, and then 1/2.

template <int Taps>
void transform_input_1d(const float* const* pixels, Index channels, float* positions, Index stride,
                        const float* importances, float* energies) {
  Vector squares[4] = {all(0), all(0), all(0), all(0)};
  const float* from[Taps + 3];
  std::copy_n(pixels, Taps + 3, from);
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Line<4> line;
    TANDEM_UNROLLED
    for (int i = 0; i < 6; ++i) line[i] = load(from[i] + channel);
    if (importances != nullptr) {
      const Vector importance = load(importances + channel);
      TANDEM_UNROLLED
      for (int i = 0; i < 4; ++i) squares[i] = hn::MulAdd(hn::Mul(line[i], line[i]), importance, squares[i]);
    }
    if constexpr (Taps == 4) {
      // The further point gives each of the others' polynomials a factor of x - 1/2.
      store(input_line<4>(line)[5], positions + 6 * stride + channel);
      TANDEM_UNROLLED
      for (int i = 0; i < 6; ++i)
        line[i] = hn::NegMulAdd(line[i], all(0.5F), i < 5 ? line[i + 1] : load(from[6] + channel));
    }
    line = input_line<4>(line);
    TANDEM_UNROLLED
    for (int i = 0; i < 6; ++i) store(line[i], positions + i * stride + channel);
  }
  if (importances == nullptr) return;
  TANDEM_UNROLLED
  for (int i = 0; i < 4; ++i) energies[i] = hn::ReduceSum(floats, squares[i]);
}

template <int Taps>
void transform_output_1d(const float* positions, Index stride, Index channels, float* first, Index pixel_stride,
                         Index pixels, const Finish& given) {
  const Finish finish = given;
  const Clamp clamp(finish.activation);
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Line<4> line;
    TANDEM_UNROLLED
    for (int i = 0; i < 6; ++i) line[i] = load(positions + i * stride + channel);
    const std::array<Vector, 4> sums = output_line<4>(line);
    const Vector bias = finish.bias != nullptr ? load(finish.bias + channel) : all(0);
    TANDEM_UNROLLED
    for (int i = 0; i < 4; ++i) {
      if (i == pixels) break;
      Vector sum = sums[i];
      if constexpr (Taps == 4)
        sum = hn::MulAdd(load(positions + 6 * stride + channel), all(1 / static_cast<float>(1 << i)), sum);
      sum = hn::Add(sum, bias);
      if (finish.residual != nullptr) sum = hn::Add(sum, load(finish.residual + i * pixel_stride + channel));
      store(clamp.applies ? clamped(sum, clamp) : sum, first + i * pixel_stride + channel);
    }
  }
  if (clamp.other != nullptr) activate_rows(*clamp.other, first, pixel_stride, pixels, channels);
}

template <int Taps>
constexpr Winograd1dRoutines winograd_1d = {transform_input_1d<Taps>, transform_output_1d<Taps>};
