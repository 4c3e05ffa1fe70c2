// The products of blocks of doubles and of integers.

template <class T>
void multiply_block(const Block<T>& block) {
  constexpr int height = Block<T>::row_unit;
  constexpr int vectors = 3;
  constexpr Index stride = Block<T>::stride;
  const hn::ScalableTag<T> tag;
  constexpr Index width = hn::MaxLanes(hn::ScalableTag<T>());
  static_assert(Block<T>::side % (vectors * width) == 0 && Block<T>::side % height == 0);
  for (Index column = 0; column < block.columns; column += vectors * width) {
    for (Index row = 0; row < block.rows; row += height) {
      const T* a = block.a + row * stride;
      const T* b = block.b + column;
      T* c = block.c + row * stride + column;
      hn::Vec<hn::ScalableTag<T>> sums[height * vectors];
      TANDEM_UNROLLED
      for (int i = 0; i < height * vectors; ++i)
        sums[i] = hn::LoadU(tag, c + i / vectors * stride + i % vectors * width);
      for (const T* const end = a + block.depth; a != end; ++a, b += stride) {
        TANDEM_UNROLLED
        for (int i = 0; i < height * vectors; ++i) {
          sums[i] = hn::MulAdd(hn::Set(tag, a[i / vectors * stride]), hn::LoadU(tag, b + i % vectors * width), sums[i]);
        }
      }
      TANDEM_UNROLLED
      for (int i = 0; i < height * vectors; ++i)
        hn::StoreU(sums[i], tag, c + i / vectors * stride + i % vectors * width);
    }
  }
}
