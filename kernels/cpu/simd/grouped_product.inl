// Products in which each group of columns has a group of inputs to itself.

static_assert(GroupedProduct::most_depth <= most_block_depth);

// Some vectors of columns that share their inputs.
template <int Vectors>
HWY_INLINE void multiply_group(const GroupedProduct& product, const float* a, const float* b, Index b_stride,
                               float* c) {
  const auto take = [&]<int Rows>() HWY_ATTR {
    Vector sums[Rows * Vectors];
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] = product.adds ? load(c + i / Vectors * product.c_stride + i % Vectors * lanes) : all(0);
    for (Index k = 0; k < product.depth; ++k) {
      TANDEM_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const Vector x = all(a[r * product.a_stride + k]);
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
  // One vector needs more rows to have enough sums under way.
  if constexpr (Vectors == 1) {
    for (; left >= 8; left -= 8) take.template operator()<8>();
  }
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
      if (count == lanes) {
        multiply_group<1>(product, a, b + j, width, product.c + column + j);
      } else {
        multiply_group<2>(product, a, b + j, width, product.c + column + j);
      }
      j += count;
      within += count;
      if (within < per_group) continue;
      within = 0;
      a += depth;
    }
  }
}
