// Products in which each group of columns has a group of inputs to itself.

static_assert(GroupedProduct::most_depth <= most_block_depth);

// Where a vector holds several groups: for each lane, the one that holds the first input of its group.
// AVX2 is quick only at moving bytes within half a vector, and its narrow groups all lie within one.
struct GroupSpreader {
  static constexpr bool moves_bytes = lanes == 8;
  using Places = hn::RebindToUnsigned<Floats>;

  explicit GroupSpreader(Index depth)
      : firsts(hn::AndNot(hn::Set(Places(), static_cast<std::uint32_t>(depth - 1)), hn::Iota(Places(), 0))) {
    if (moves_bytes)
      firsts = hn::MulAdd(hn::And(firsts, hn::Set(Places(), 3)), hn::Set(Places(), 0x04040404),
                          hn::Set(Places(), 0x03020100));
  }

  // Gives each lane input `k` of its group.
  HWY_INLINE Vector spread(Vector inputs, Index k) const {
    const auto places =
        hn::Add(firsts, hn::Set(Places(), static_cast<std::uint32_t>(k) * (moves_bytes ? 0x04040404 : 1)));
    if constexpr (moves_bytes) {
      return hn::BitCast(floats, hn::TableLookupBytes(hn::BitCast(Places(), inputs), places));
    } else {
      return hn::TableLookupLanes(inputs, hn::IndicesFromVec(floats, places));
    }
  }

  hn::Vec<Places> firsts;
};

// Some vectors of columns that share their inputs, or with `Spreads` one vector of several groups.
template <int Vectors, bool Spreads>
HWY_INLINE void multiply_group(const GroupedProduct& product, const float* a, const float* b, Index b_stride,
                               float* c) {
  const GroupSpreader spreader(product.depth);
  const auto take = [&]<int Rows>() HWY_ATTR {
    Vector sums[Rows * Vectors];
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] = product.adds ? load(c + i / Vectors * product.c_stride + i % Vectors * lanes) : all(0);
    for (Index k = 0; k < product.depth; ++k) {
      TANDEM_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const float* const row = a + r * product.a_stride;
        const Vector x = Spreads ? spreader.spread(load(row), k) : all(row[k]);
        TANDEM_UNROLLED
        for (int v = 0; v < Vectors; ++v)
          sums[r * Vectors + v] = hn::MulAdd(x, load(b + k * b_stride + v * lanes), sums[r * Vectors + v]);
      }
    }
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * Vectors; ++i) store(sums[i], c + i / Vectors * product.c_stride + i % Vectors * lanes);
    a += Rows * product.a_stride;
    c += Rows * product.c_stride;
  };
  Index left = product.rows;
  for (; left >= 6 && left != 8; left -= 6) take.template operator()<6>();
  for (; left >= 4; left -= 4) take.template operator()<4>();
  for (; left >= 1; --left) take.template operator()<1>();
}

HWY_FLATTEN void multiply_groups(const GroupedProduct& given) {
  const GroupedProduct product = given;
  const auto [depth, per_group] = std::pair(product.depth, product.group_columns);
  const float* a = product.a + product.first_column / per_group * depth;
  Index within = product.first_column % per_group;
  for (Index column = product.first_column; column < product.end_column; column += panel) {
    const float* const b = product.b + (column - product.first_column) * depth;
    const Index width = std::min(panel, product.end_column - column);
    for (Index i = 0; i < width * depth && product.next_b != nullptr; i += 16)
      __builtin_prefetch(product.next_b + (b - product.b) + i, 0, 2);
    for (Index j = 0; j < width;) {
      const Index count = std::min(width - j, per_group - within) >= 2 * lanes ? 2 * lanes : lanes;
      if (per_group < lanes) {
        multiply_group<1, true>(product, product.a + column + j, b + j, width, product.c + column + j);
      } else if (count == lanes) {
        multiply_group<1, false>(product, a, b + j, width, product.c + column + j);
      } else {
        multiply_group<2, false>(product, a, b + j, width, product.c + column + j);
      }
      j += count;
      within += count;
      if (within < per_group) continue;
      within = 0;
      a += depth;
    }
  }
}
