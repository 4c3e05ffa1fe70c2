// The transforms of Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3), at the points 0, 1, -1 and, for the latter, 2, -2
// (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"). Each is applied down and then across.

template <int M>
using Line = std::array<Vector, M + 2>;

template <int M>
HWY_INLINE Line<M> weight_line(Vector a, Vector b, Vector c) {
  const Vector ends = hn::Add(a, c);
  if constexpr (M == 2) {
    return {a, hn::Mul(hn::Add(ends, b), all(0.5F)), hn::Mul(hn::Sub(ends, b), all(0.5F)), c};
  } else {
    const Vector even = hn::MulAdd(c, all(4), a);
    return {hn::Mul(a, all(0.25F)),
            hn::Mul(hn::Add(ends, b), all(-1.0F / 6)),
            hn::Mul(hn::Sub(ends, b), all(-1.0F / 6)),
            hn::Mul(hn::MulAdd(b, all(2), even), all(1.0F / 24)),
            hn::Mul(hn::NegMulAdd(b, all(2), even), all(1.0F / 24)),
            c};
  }
}

template <int M>
HWY_INLINE Line<M> input_line(const Line<M>& d) {
  if constexpr (M == 2) {
    return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[1], d[3])};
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
    return {hn::Add(m[0], sum_1), hn::Sub(difference_1, m[3])};
  } else {
    const Vector sum_2 = hn::Add(m[3], m[4]);
    const Vector difference_2 = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], sum_1), sum_2), hn::MulAdd(difference_2, all(2), difference_1),
            hn::MulAdd(sum_2, all(4), sum_1), hn::Add(hn::MulAdd(difference_2, all(8), difference_1), m[5])};
  }
}

template <int M>
void transform_weights(const float* taps, Index count, float* positions, Index stride) {
  for (Index i = 0; i < count; i += lanes) {
    const auto tap = [&](int y, int x) HWY_ATTR { return load(taps + (3 * y + x) * count + i); };
    Line<M> down[3];
    TANDEM_UNROLLED
    for (int x = 0; x < 3; ++x) down[x] = weight_line<M>(tap(0, x), tap(1, x), tap(2, x));
    for (int y = 0; y < M + 2; ++y) {
      const Line<M> across = weight_line<M>(down[0][y], down[1][y], down[2][y]);
      TANDEM_UNROLLED
      for (int x = 0; x < M + 2; ++x) store(across[x], positions + (y * (M + 2) + x) * stride + i);
    }
  }
}

template <int M>
float transform_input(const float* const* pixels, Index channels, float* positions, Index stride) {
  constexpr int side = M + 2;
  Vector squares[3] = {all(0), all(0), all(0)};  // Several chains hide each other's latency.
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    Line<M> rows[side];
    TANDEM_UNROLLED
    for (int x = 0; x < side; ++x) {
      Line<M> line;
      TANDEM_UNROLLED
      for (int y = 0; y < side; ++y) {
        line[y] = load(pixels[y * side + x] + channel);
        squares[y % 3] = hn::MulAdd(line[y], line[y], squares[y % 3]);
      }
      line = input_line<M>(line);
      TANDEM_UNROLLED
      for (int y = 0; y < side; ++y) rows[y][x] = line[y];
    }
    float* to = positions + channel;
    for (int y = 0; y < side; ++y) {
      const Line<M> line = input_line<M>(rows[y]);
      TANDEM_UNROLLED
      for (int x = 0; x < side; ++x, to += stride) store(line[x], to);
    }
  }
  return hn::ReduceSum(floats, hn::Add(hn::Add(squares[0], squares[1]), squares[2]));
}

float least_energy(const std::array<const float*, 4>& pixels, Index channels) {
  Vector squares[4] = {all(0), all(0), all(0), all(0)};
  for (Index next = 0; next < channels; next += lanes) {
    TANDEM_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const Vector x = load(pixels[i] + overlapping(next, channels));
      squares[i] = hn::MulAdd(x, x, squares[i]);
    }
  }
  const auto total = [&](int i) HWY_ATTR { return hn::ReduceSum(floats, squares[i]); };
  return std::min({total(0), total(1), total(2), total(3)});
}

HWY_FLATTEN bool are_groups_even(std::span<const float* const> pixels, const std::array<const float*, 16>& blocks,
                                 Index channels, Index depth, float ratio) {
  const auto total = [](Vector squares) HWY_ATTR { return hn::ReduceSum(floats, squares); };
  for (Index first = 0; first < channels; first += depth) {
    // Takes the pixels in fours, and keeps a sum for each place in those.
    const auto squares_of = [&](std::span<const float* const> some) HWY_ATTR {
      auto sums = each_of<4>([](Index) HWY_ATTR { return all(0); });
      for (Index next = 0; next < depth; next += lanes) {
        for (std::size_t four = 0; four < some.size(); four += 4) {
          sums = each_of<4>([&](Index i) HWY_ATTR {
            const Vector x = load(some[four + i] + first + overlapping(next, depth));
            return hn::MulAdd(x, x, sums[i]);
          });
        }
      }
      return sums;
    };
    const auto whole = squares_of(pixels);
    const auto parts = squares_of(blocks);
    const float least = std::min({total(parts[0]), total(parts[1]), total(parts[2]), total(parts[3])});
    if (total(hn::Add(hn::Add(whole[0], whole[1]), hn::Add(whole[2], whole[3]))) > ratio * least) return false;
  }
  return true;
}

template <int M>
void transform_output(const float* positions, Index stride, Index channels, const WinogradRoutines::OutputTile& where,
                      const Finish& finish) {
  constexpr int side = M + 2;
  const WinogradRoutines::OutputTile tile = where;
  const float* const residual = finish.residual;
  const Clamp clamp(finish.activation);
  for (Index next = 0; next < channels; next += lanes) {
    const Index channel = overlapping(next, channels);
    std::array<Vector, M> across[side];
    const float* from = positions + channel;
    for (int y = 0; y < side; ++y) {
      Line<M> line;
      TANDEM_UNROLLED
      for (int x = 0; x < side; ++x, from += stride) line[x] = load(from);
      across[y] = output_line<M>(line);
    }
    const Vector bias = finish.bias != nullptr ? load(finish.bias + channel) : all(0);
    for (int x = 0; x < tile.width; ++x) {
      Line<M> line;
      TANDEM_UNROLLED
      for (int y = 0; y < side; ++y) line[y] = across[y][x];
      const std::array<Vector, M> down = output_line<M>(line);
      TANDEM_UNROLLED
      for (int y = 0; y < M; ++y) {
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

template <int M>
constexpr WinogradRoutines winograd = {transform_weights<M>, transform_input<M>, transform_output<M>};
