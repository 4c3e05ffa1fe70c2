// Products of a few rows with a matrix that is not packed.

// Takes two rows of the matrix at a time, so that there are enough sums under way.
template <int Count>
void dot_some_rows(const FewRows& work) {
  for (Index row = 0; row < work.rows; row += 2) {
    const Index other = std::min(row + 1, work.rows - 1);
    Vector sums[Count][2];
    TANDEM_UNROLLED
    for (int i = 0; i < Count; ++i) sums[i][0] = sums[i][1] = all(0);
    for (Index column = 0; column < work.columns; column += lanes) {
      const Index left = work.columns - column;
      const Vector first = load(work.matrix + row * work.stride + column, left);
      const Vector second = load(work.matrix + other * work.stride + column, left);
      TANDEM_UNROLLED
      for (int i = 0; i < Count; ++i) {
        const Vector input = load(work.inputs[i] + column, left);
        sums[i][0] = hn::MulAdd(input, first, sums[i][0]);
        sums[i][1] = hn::MulAdd(input, second, sums[i][1]);
      }
    }
    TANDEM_UNROLLED
    for (int i = 0; i < Count; ++i) {
      work.outputs[i][row] = hn::ReduceSum(floats, sums[i][0]);
      work.outputs[i][other] = hn::ReduceSum(floats, sums[i][1]);
    }
  }
}

// Sums blocks of rows apart, which keeps a long sum accurate and the block in the cache.
template <int Count>
void mix_some_rows(const FewRows& work) {
  constexpr Index block = 128;
  for (Index first = 0; first < work.rows; first += block) {
    const Index end = std::min(work.rows, first + block);
    for (Index column = 0; column < work.columns; column += 2 * lanes) {
      const Index lefts[2] = {work.columns - column, std::max<Index>(work.columns - column - lanes, 0)};
      const Index columns[2] = {column, lefts[1] > 0 ? column + lanes : column};
      Vector sums[Count][2];
      TANDEM_UNROLLED
      for (int i = 0; i < Count; ++i) sums[i][0] = sums[i][1] = all(0);
      for (Index row = first; row < end; ++row) {
        const Vector low = load(work.matrix + row * work.stride + columns[0], lefts[0]);
        const Vector high = load(work.matrix + row * work.stride + columns[1], lefts[1]);
        TANDEM_UNROLLED
        for (int i = 0; i < Count; ++i) {
          const Vector share = all(work.inputs[i][row]);
          sums[i][0] = hn::MulAdd(share, low, sums[i][0]);
          sums[i][1] = hn::MulAdd(share, high, sums[i][1]);
        }
      }
      TANDEM_UNROLLED
      for (int i = 0; i < 2 * Count; ++i) {
        float* const to = work.outputs[i / 2] + columns[i % 2];
        const Vector sum = sums[i / 2][i % 2];
        store(first == 0 ? sum : hn::Add(sum, load(to, lefts[i % 2])), to, lefts[i % 2]);
      }
    }
  }
}

void dot_rows(const FewRows& work) {
  std::array{dot_some_rows<1>, dot_some_rows<2>, dot_some_rows<3>, dot_some_rows<4>}[work.count - 1](work);
}

void mix_rows(const FewRows& work) {
  std::array{mix_some_rows<1>, mix_some_rows<2>, mix_some_rows<3>, mix_some_rows<4>}[work.count - 1](work);
}
