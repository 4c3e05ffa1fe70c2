// Matrix products, cut into blocks for the caches.

// A block of rows of `a` stays in the second-level cache while the panels pass it.
constexpr Index row_block_floats = 56 << 10;
constexpr Index cached_weight_floats = 48 << 10;

// An activation that takes a pass of its own waits for so many columns.
constexpr Index least_finished_columns = 128;

// Rows in tiles of nearly equal heights, since a low one leaves the multipliers waiting.
struct RowTiles {
  RowTiles(Index first_row, Index rows)
      : count(divide_up(rows, tile_rows)),
        height(rows / count),
        first(first_row),
        first_low(first + rows % count * (height + 1)),
        end(first + rows) {}
  Index count;
  Index height;
  Index first;
  Index first_low;  // Tiles before this row have one row more.
  Index end;
};

// The parts of the strips that lie within `depth` columns from `first`.
std::span<const Strip> cut(std::span<const Strip> strips, Index first, Index depth, Strip* parts) {
  Strip* part = parts;
  for (const Strip& strip : strips) {
    const Index begin = std::max<Index>(first, 0);
    const Index end = std::min(first + depth, strip.depth);
    if (begin < end) *part++ = {strip.data + begin, strip.stride, end - begin};
    first -= strip.depth;
  }
  return {parts, part};
}

// Fills `work.b` from 16-bit weights, and returns the first row that is still to do. For a whole panel the first tile
// does so as it goes, which hides the time.
template <class Half>
Index widen_for_tiles(Panel& work, Index depth, const RowTiles& tiles) {
  if (work.columns < panel) {
    widen_panel<Half>(work.halves, depth * round_up(work.columns, lanes), const_cast<float*>(work.b));
    return tiles.first;
  }
  const Index height = tiles.first_low > tiles.first ? tiles.height + 1 : tiles.height;
  tiles_of_width<tile_vectors, true, Half>[height - 1](work, tiles.first, tiles.first + height);
  return tiles.first + height;
}

// The weights that are likely to be needed once the rows before `end_row` are done. A caller that cuts a product by
// columns mostly takes the pieces in order.
const std::byte* weights_after(const Product& product, Index block_depth, Index end_row) {
  const bool goes_on = product.next_b == nullptr && end_row == product.rows && product.end_column < product.columns;
  const auto* const b = static_cast<const std::byte*>(product.next_b != nullptr ? product.next_b : product.b);
  const Index element = product.b_type != DType::float32 ? sizeof(std::uint16_t) : sizeof(float);
  return b + (goes_on ? product.end_column : product.first_column) * block_depth * element;
}

void multiply_rows(const Product& product, Index whole_depth, Index block, const RowTiles& tiles) {
  const Finish& finish = product.finish;
  const Clamp clamp(finish.activation);
  const bool widens = product.b_type != DType::float32;
  const auto widen =
      product.b_type == DType::float16 ? widen_for_tiles<hwy::float16_t> : widen_for_tiles<hwy::bfloat16_t>;
  const auto multiply_lone_row = !widens                            ? multiply_row<float>
                                 : product.b_type == DType::float16 ? multiply_row<hwy::float16_t>
                                                                    : multiply_row<hwy::bfloat16_t>;
  const auto multiply_without_zeros = !widens                            ? multiply_sparse<float>
                                      : product.b_type == DType::float16 ? multiply_sparse<hwy::float16_t>
                                                                         : multiply_sparse<hwy::bfloat16_t>;
  alignas(64) float widened[most_block_depth * panel];
  const Index element = widens ? sizeof(std::uint16_t) : sizeof(float);
  const auto* const b = static_cast<const std::byte*>(product.b);
  const Index padded = round_up(product.columns, lanes);
  const Index ahead_step = divide_up(panel * element, tiles.count);
  for (Index k = 0; k < whole_depth; k += block) {
    const Index depth = std::min(block, whole_depth - k);
    const bool last = k + depth == whole_depth;
    const std::byte* const next_block =
        last ? weights_after(product, block, tiles.end)
             : b + ((k + depth) * padded + product.first_column * std::min(depth, whole_depth - k - depth)) * element;
    Strip parts[most_strips];
    Panel work{.a = depth == whole_depth ? product.a : cut(product.a, k, depth, parts),
               .c_stride = product.c_stride,
               .addend_stride = k == 0 ? finish.residual_stride : product.c_stride,
               .low = last && clamp.applies ? clamp.low : -INFINITY,
               .high = last ? clamp.high : INFINITY,
               .ahead_step = ahead_step};
    const bool is_sparse =
        product.may_be_sparse && gains_from_zeros(work.a, depth, tiles.first, tiles.end - tiles.first,
                                                  product.end_column - product.first_column);
    const float* addend = k == 0 ? finish.residual : product.c;
    Index finished = product.first_column;
    for (Index column = product.first_column; column < product.end_column; column += work.columns) {
      const std::byte* weights = b + (k * padded + column * depth) * element;
      work.c = product.c + column;
      work.columns = std::min(panel, product.end_column - column);
      work.halves = reinterpret_cast<const std::uint16_t*>(weights);
      work.b = widens ? widened : reinterpret_cast<const float*>(weights);
      work.bias = last && finish.bias != nullptr ? finish.bias + column : nullptr;
      work.addend = addend != nullptr ? addend + column : nullptr;
      work.ahead = reinterpret_cast<std::uintptr_t>(
          column + panel < product.end_column ? weights + panel * depth * element : next_block);
      if (is_sparse) {
        work.columns = product.end_column - column;
        work.ahead = reinterpret_cast<std::uintptr_t>(next_block);
        multiply_without_zeros(work, weights, product.b_is_finite, depth, tiles.first, tiles.end - tiles.first);
      } else if (tiles.end - tiles.first == 1 && column + row_panels * panel <= product.end_column) {
        multiply_lone_row(work, tiles.first, depth);
        work.columns = row_panels * panel;
      } else {
        const auto& functions = tiles_for(work.columns);
        const Index row = widens ? widen(work, depth, tiles) : tiles.first;
        if (tiles.first_low > row) functions[tiles.height](work, row, tiles.first_low);
        functions[tiles.height - 1](work, std::max(row, tiles.first_low), tiles.end);
      }
      const Index end = column + work.columns;
      if (!last || (end - finished < least_finished_columns && end < product.end_column)) continue;
      const Index offset = tiles.first * product.c_stride + finished;
      if (clamp.other != nullptr)
        activate_rows(*clamp.other, product.c + offset, product.c_stride, tiles.end - tiles.first, end - finished);
      for (Index row = 0; finish.factor != nullptr && row < tiles.end - tiles.first; ++row)
        scale_row(product.c + offset + row * product.c_stride, finish.factor + offset + row * product.c_stride,
                  end - finished);
      finished = end;
    }
  }
}

// Weights that stay in the cache are passed by a few rows at a time, so that the result is written in order.
void multiply(const Product& product) {
  Index depth = 0;
  for (const Strip& strip : product.a) depth += strip.depth;
  const Index block_depth = block_depth_of(depth);
  const bool cached =
      product.b_type == DType::float32 && depth * (product.end_column - product.first_column) <= cached_weight_floats;
  const Index few_rows = product.may_be_sparse ? most_sparse_rows / tile_rows * tile_rows : 10 * tile_rows;
  const Index most_rows = cached ? few_rows : row_block_floats / block_depth;
  const Index block = round_up(divide_up(product.rows, divide_up(product.rows, most_rows)), tile_rows);
  for (Index row = 0; row < product.rows; row += block) {
    multiply_rows(product, depth, block_depth, RowTiles(row, std::min(block, product.rows - row)));
  }
}
