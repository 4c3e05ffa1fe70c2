// Depthwise and grouped convolutions whose windows share their loads, along a row and between two rows.

// How a vector of filters finds one input for each of its lanes.
enum class Grouping {
  depthwise,
  narrow,  // The vector holds several groups, whose inputs are in the same lanes.
  wide,    // It lies within one group.
};

// Gives each lane an input of its narrow group. AVX2 is quick only at moving bytes within half a vector, and its narrow
// groups all lie within one.
struct GroupSpreader {
  static constexpr bool moves_bytes = lanes == 8;
  using Places = hn::RebindToUnsigned<Floats>;

  GroupSpreader(Index depth, Index input) {
    const auto number = [](auto x) HWY_ATTR { return hn::Set(Places(), static_cast<std::uint32_t>(x)); };
    places = hn::Add(hn::AndNot(number(depth - 1), hn::Iota(Places(), 0)), number(input));
    if (moves_bytes) places = hn::MulAdd(hn::And(places, number(3)), number(0x04040404), number(0x03020100));
  }

  HWY_INLINE Vector operator()(Vector inputs) const {
    if constexpr (moves_bytes) {
      return hn::BitCast(floats, hn::TableLookupBytes(hn::BitCast(Places(), inputs), places));
    } else {
      return hn::TableLookupLanes(inputs, hn::IndicesFromVec(floats, places));
    }
  }

  hn::Vec<Places> places;
};

// The sums of one vector of filters for some neighbouring windows.
template <Grouping Groups, int Width, int Stride, int Rows>
struct SlidingTile {
  static constexpr int pixels = SlidingRows::least_pixels;
  static constexpr int span = (pixels - 1) * Stride + Width;

  // Adds some rows of the image to the sums from row `Top` to row `Bottom`.
  template <int Top, int Bottom>
  HWY_INLINE void add(const SlidingRows& rows, Index begin, Index end) {
    const Index depth = Groups == Grouping::depthwise ? 1 : rows.depth;
    for (Index y = begin; y < end; ++y) {
      if (rows.inputs[y] == nullptr) continue;
      for (Index k = 0; k < depth; ++k) {
        Vector taps[Rows][Width];
        TANDEM_UNROLLED
        for (int i = Top * Width; i < (Bottom + 1) * Width; ++i) {
          const float* const own = weights + ((y - i / Width * rows.step_down) * depth + k) * Width * lanes;
          taps[i / Width][i % Width] = load(own + i % Width * lanes);
        }
        const GroupSpreader spread(depth, k);
        const float* const first = rows.inputs[y] + left * rows.channels + channel + (Groups == Grouping::wide ? k : 0);
        for_each_row<span>(first, rows.channels, [&](int x, const float* input) HWY_ATTR {
          const bool outside =
              (x < Width / 2 && left + x < 0) || (x >= span - Width / 2 && left + x >= rows.input_pixels);
          Several<1> value{outside                      ? all(0)
                           : Groups == Grouping::wide   ? all(*input)
                           : Groups == Grouping::narrow ? spread(load(input))
                                                        : load(input)};
          keep_in_order(value);  // Or GCC would load it again for each use.
          TANDEM_UNROLLED
          for (int i = Top * pixels; i < (Bottom + 1) * pixels; ++i) {
            Vector& sum = sums[i / pixels][i % pixels];
            const int tap = x - i % pixels * Stride;
            if (tap >= 0 && tap < Width) sum = hn::MulAdd(value[0], taps[i / pixels][tap], sum);
          }
        });
      }
    }
  }

  Index left;     // The pixel under the first tap.
  Index channel;  // The first that the filters read.
  const float* weights;
  Vector sums[Rows][pixels];
};

template <Grouping Groups, int Width, int Stride, int Rows>
HWY_NOINLINE HWY_FLATTEN void slide_pixels(const SlidingRows& given, Index first, const float* bias, Clamp clamp) {
  const SlidingRows rows = given;
  for (Index next = 0; next < rows.filters; next += lanes) {
    const Index filter = overlapping(next, rows.filters);
    SlidingTile<Groups, Width, Stride, Rows> tile;
    tile.left = first * Stride - rows.pad;
    tile.channel = Groups == Grouping::wide ? filter * rows.channels / rows.filters / rows.depth * rows.depth : filter;
    tile.weights = rows.weights + next * rows.height * rows.depth * Width;
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * tile.pixels; ++i) tile.sums[i / tile.pixels][i % tile.pixels] = all(0);
    tile.template add<0, 0>(rows, 0, Rows == 1 ? rows.height : rows.step_down);
    if constexpr (Rows == 2) {
      tile.template add<0, 1>(rows, rows.step_down, rows.height);
      tile.template add<1, 1>(rows, rows.height, rows.height + rows.step_down);
    }
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r)
      store_pixels(tile.sums[r], bias, clamp, filter, rows.output + r * rows.output_stride + first * rows.filters,
                   rows.filters);
  }
}

constexpr int sliding_rows = HWY_REGISTERS >= 32 ? 2 : 1;

template <Grouping Groups, int Width>
auto slide_for(const SlidingRows& rows) {
  if (rows.stride == 1)
    return rows.rows == 1 ? slide_pixels<Groups, Width, 1, 1> : slide_pixels<Groups, Width, 1, sliding_rows>;
  return rows.rows == 1 ? slide_pixels<Groups, Width, 2, 1> : slide_pixels<Groups, Width, 2, sliding_rows>;
}

void slide_windows(const SlidingRows& rows, const Finish& finish) {
  constexpr int pixels = SlidingRows::least_pixels;
  const auto slide = rows.depth == 1 ? (rows.width == 3   ? slide_for<Grouping::depthwise, 3>(rows)
                                        : rows.width == 5 ? slide_for<Grouping::depthwise, 5>(rows)
                                                          : slide_for<Grouping::depthwise, 7>(rows))
                     : rows.filters * rows.depth < lanes * rows.channels ? slide_for<Grouping::narrow, 3>(rows)
                                                                         : slide_for<Grouping::wide, 3>(rows);
  const Clamp clamp(finish.activation);
  for (Index first = 0; first < rows.pixels; first += pixels)
    slide(rows, std::min(first, rows.pixels - pixels), finish.bias, clamp);
  if (clamp.other != nullptr)
    activate_rows(*clamp.other, rows.output, rows.output_stride, rows.rows, rows.pixels * rows.filters);
}
