// The transforms of Winograd's F(4, 3), at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, "Fast Algorithms
// for Convolutional Neural Networks"). F(2, 3) leaves out 2 and -2, and is scaled so that it can use the same weights.
// Each is applied down and then across.

template <int M>
using Line = std::array<Vector, M + 2>;

// Where the value at each point is stored. Infinity comes fourth.
template <int M>
constexpr std::array<int, 6> stored_at = M == 2 ? std::array{0, 1, 2, 3, 0, 0} : std::array{0, 1, 2, 4, 5, 3};

template <int M>
HWY_INLINE Line<M> weight_line(Vector a, Vector b, Vector c) {
  const Vector ends = hn::Add(a, c);
  const Vector at_0 = hn::Mul(a, all(0.25F));
  const Vector at_1 = hn::Mul(hn::Add(ends, b), all(-1.0F / 6));
  const Vector at_minus_1 = hn::Mul(hn::Sub(ends, b), all(-1.0F / 6));
  if constexpr (M == 2) {
    return {at_0, at_1, at_minus_1, c};
  } else {
    const Vector even = hn::MulAdd(c, all(4), a);
    return {at_0,
            at_1,
            at_minus_1,
            hn::Mul(hn::MulAdd(b, all(2), even), all(1.0F / 24)),
            hn::Mul(hn::NegMulAdd(b, all(2), even), all(1.0F / 24)),
            c};
  }
}

template <int M>
HWY_INLINE Line<M> input_line(const Line<M>& d) {
  if constexpr (M == 2) {
    return {hn::Mul(hn::Sub(d[0], d[2]), all(4)), hn::Mul(hn::Add(d[1], d[2]), all(-3)),
            hn::Mul(hn::Sub(d[1], d[2]), all(3)), hn::Sub(d[3], d[1])};
  } else {
    const Vector even_1 = hn::NegMulAdd(d[2], all(4), d[4]);
    const Vector odd_1 = hn::NegMulAdd(d[1], all(4), d[3]);
    const Vector even_2 = hn::Sub(d[4], d[2]);
    const Vector odd_2 = hn::Sub(d[3], d[1]);
    return {hn::MulAdd(hn::Sub(d[0], d[2]), all(4), even_2),
            hn::Add(even_1, odd_1),
            hn::Sub(even_1, odd_1),
            hn::MulAdd(odd_2, all(2), even_2),
            hn::NegMulAdd(odd_2, all(2), even_2),
            hn::NegMulAdd(odd_2, all(4), hn::Sub(d[5], d[3]))};
  }
}

template <int M>
HWY_INLINE std::array<Vector, M> output_line(const Line<M>& m) {
  const Vector sum_1 = hn::Add(m[1], m[2]);
  const Vector difference_1 = hn::Sub(m[1], m[2]);
  if constexpr (M == 2) {
    return {hn::Add(m[0], sum_1), hn::Add(difference_1, m[3])};
  } else {
    const Vector sum_2 = hn::Add(m[3], m[4]);
    const Vector difference_2 = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], sum_1), sum_2), hn::MulAdd(difference_2, all(2), difference_1),
            hn::MulAdd(sum_2, all(4), sum_1), hn::Add(hn::MulAdd(difference_2, all(8), difference_1), m[5])};
  }
}

template <int M>
void transform_weights_to(float* first, Index count, Index stride) {
  for (float* at = first; at != first + count; at += lanes) {
    const auto tap = [&](int y, int x) HWY_ATTR { return load(at + (3 * y + x) * stride); };
    Line<M> down[3];
    TANDEM_UNROLLED
    for (int x = 0; x < 3; ++x) down[x] = weight_line<M>(tap(0, x), tap(1, x), tap(2, x));
    for (int y = 0; y < M + 2; ++y) {
      const Line<M> across = weight_line<M>(down[0][y], down[1][y], down[2][y]);
      TANDEM_UNROLLED
      for (int x = 0; x < M + 2; ++x) store(across[x], at + (stored_at<M>[y] * (M + 2) + stored_at<M>[x]) * stride);
    }
  }
}

void transform_weights(float* first, Index count, Index stride, Index side) {
  (side == 2 ? transform_weights_to<2> : transform_weights_to<4>)(first, count, stride);
}

template <int Height, int Width>
void transform_input(const float* const* pixels, Index channels, const WinogradRoutines::Positions& given,
                     float* squares) {
  const auto [first, stride, row_length] = given;
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Vector sums[3] = {all(0), all(0), all(0)};  // Several chains hide each other's latency.
    Line<Width> rows[Height + 2];
    TANDEM_UNROLLED
    for (int x = 0; x < Width + 2; ++x) {
      Line<Height> line;
      TANDEM_UNROLLED
      for (int y = 0; y < Height + 2; ++y) {
        line[y] = load(pixels[y * (Width + 2) + x] + channel);
        sums[y % 3] = hn::MulAdd(line[y], line[y], sums[y % 3]);
      }
      line = input_line<Height>(line);
      TANDEM_UNROLLED
      for (int y = 0; y < Height + 2; ++y) rows[stored_at<Height>[y]][x] = line[y];
    }
    store(hn::Add(hn::Add(sums[0], sums[1]), sums[2]), squares + channel);
    for_each_row<Height + 2>(first + channel, row_length * stride, [&](int y, float* to) HWY_ATTR {
      const Line<Width> line = input_line<Width>(rows[y]);
      TANDEM_UNROLLED
      for (int x = 0; x < Width + 2; ++x) store(line[x], to + stored_at<Width>[x] * stride);
    });
  }
}

HWY_FLATTEN float energy_margin(const TileEnergy& tile) {
  float margin = INFINITY;
  for (Index first = 0; first < tile.channels; first += tile.depth) {
    const auto for_each_vector = [&](const auto& visit) HWY_ATTR {
      for (Index next = 0; next < tile.depth; next += lanes) {
        const Index channel = first + overlapping(next, tile.depth);
        visit(channel, load(tile.importances + channel));
      }
    };
    Vector whole = all(0);
    for_each_vector([&](Index channel, Vector importance)
                        HWY_ATTR { whole = hn::MulAdd(load(tile.squares + channel), importance, whole); });
    const float due = hn::ReduceSum(floats, whole) / tile.most_ratio;
    if (!std::isfinite(due)) return -INFINITY;
    float totals[36];
    float* end = totals;
    float weakest = INFINITY;
    for (const float* const* four = tile.samples.data(); four != std::to_address(tile.samples.end());) {
      auto energies = each_of<4>([](Index) HWY_ATTR { return all(0); });
      for (Index left = tile.pooled; left > 0; --left, four += 4) {
        for_each_vector([&](Index channel, Vector importance) HWY_ATTR {
          energies = each_of<4>([&](Index i) HWY_ATTR {
            const Vector x = load(four[i] + channel);
            return hn::MulAdd(hn::Mul(x, importance), x, energies[i]);
          });
        });
      }
      TANDEM_UNROLLED
      for (const Vector energy : energies) weakest = std::min(weakest, *end++ = hn::ReduceSum(floats, energy));
    }
    if (weakest < due && tile.spared > 0) {
      std::nth_element(totals, totals + tile.spared, end);
      weakest = totals[tile.spared];
    }
    margin = std::min(margin, weakest - due);
  }
  return margin;
}

template <int Height, int Width>
void transform_output(const WinogradRoutines::Positions& given, Index channels,
                      const WinogradRoutines::OutputTile& where, const Finish& finish) {
  const auto [first, stride, row_length] = given;
  const WinogradRoutines::OutputTile tile = where;
  const float* const residual = finish.residual;
  const Clamp clamp(finish.activation);
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    std::array<Vector, Width> across[Height + 2];
    for_each_row<Height + 2>(first + channel, row_length * stride, [&](int y, const float* from) HWY_ATTR {
      across[y] = output_line<Width>(
          each_of<Width + 2>([&](Index x) HWY_ATTR { return load(from + stored_at<Width>[x] * stride); }));
    });
    const Vector bias = finish.bias != nullptr ? load(finish.bias + channel) : all(0);
    TANDEM_UNROLLED
    for (int x = 0; x < Width; ++x) {
      if (x == tile.width) break;
      const std::array<Vector, Height> down =
          output_line<Height>(each_of<Height + 2>([&](Index y) HWY_ATTR { return across[stored_at<Height>[y]][x]; }));
      TANDEM_UNROLLED
      for (int y = 0; y < Height; ++y) {
        if (y == tile.height) break;
        const Index at = y * tile.row_stride + x * tile.pixel_stride + channel;
        Vector sum = hn::Add(down[y], bias);
        if (residual != nullptr) sum = hn::Add(sum, load(residual + at));
        store(clamp.applies ? clamped(sum, clamp) : sum, tile.first + at);
      }
    }
  }
  if (clamp.other == nullptr) return;
  for (float* row = tile.first; row != tile.first + tile.height * tile.row_stride; row += tile.row_stride) {
    activate_rows(*clamp.other, row, tile.pixel_stride, tile.width, channels);
  }
}

template <int Height, int Width>
constexpr WinogradRoutines winograd = {transform_input<Height, Width>, transform_output<Height, Width>};
