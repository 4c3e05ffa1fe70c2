// Attention of a few queries on keys and values that are not packed, and a softmax that is taken part by part.

// Rows whose elements are T: float, or one of Highway's 16-bit reals.
template <class T>
struct RowReader {
  using Stored = std::conditional_t<std::is_same_v<T, float>, float, std::uint16_t>;

  HWY_INLINE Vector at(Index row, Index column, Index count) const {
    const Stored* const from = static_cast<const Stored*>(rows.first) + row * rows.stride + column;
    if constexpr (std::is_same_v<T, float>) {
      return load(from, count);
    } else {
      if (count >= lanes) return load_widened<T>(from);
      Stored padded[lanes] = {};
      std::copy_n(from, count, padded);
      return load_widened<T>(padded);
    }
  }

  StridedRows rows;
};

// Fetches rows into the cache, a line at a time, so that the fetches spread over other work. They may lie past the
// end of their memory.
class RowFetcher {
 public:
  explicit RowFetcher(const StridedRows& rows)
      : first_(reinterpret_cast<std::uintptr_t>(rows.first)),
        element_(rows.dtype == DType::float32 ? 4 : 2),
        stride_(rows.stride * element_),
        bytes_(rows.columns * element_) {}

  HWY_INLINE void next_line() {
    __builtin_prefetch(reinterpret_cast<const void*>(first_ + done_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    done_ += 64;
    if (done_ < bytes_) return;
    done_ = 0;
    first_ += stride_;
  }

 private:
  std::uintptr_t first_;
  Index element_;
  Index stride_;
  Index bytes_;
  Index done_ = 0;
};

// The columns that fill a line of the cache, in whole vectors.
template <class T>
constexpr Index line_columns = std::max<Index>(64 / sizeof(T), lanes);

// Takes two rows of the matrix at a time, so that there are enough sums under way.
template <int Count, class T>
HWY_FLATTEN void dot_some_rows(const FewRows& given) {
  const FewRows work = given;
  const RowReader<T> matrix{work.matrix};
  RowFetcher fetcher(work.next);
  for (Index row = 0; row < work.rows; row += 2) {
    const Index other = std::min(row + 1, work.rows - 1);
    Vector sums[Count][2];
    TANDEM_UNROLLED
    for (int i = 0; i < Count; ++i) sums[i][0] = sums[i][1] = all(0);
    along_row(work.matrix.columns, [&](Index column, Index count) HWY_ATTR {
      if (column % line_columns<T> == 0) {
        fetcher.next_line();
        fetcher.next_line();
      }
      const Vector first = matrix.at(row, column, count);
      const Vector second = matrix.at(other, column, count);
      TANDEM_UNROLLED
      for (int i = 0; i < Count; ++i) {
        const Vector input = load(work.inputs[i] + column, count);
        sums[i][0] = hn::MulAdd(input, first, sums[i][0]);
        sums[i][1] = hn::MulAdd(input, second, sums[i][1]);
      }
    });
    TANDEM_UNROLLED
    for (int i = 0; i < Count; ++i) {
      work.outputs[i][row] = hn::ReduceSum(floats, sums[i][0]);
      work.outputs[i][other] = hn::ReduceSum(floats, sums[i][1]);
    }
  }
}

template <int Count, class T>
HWY_FLATTEN void mix_some_rows(const FewRows& given) {
  const FewRows work = given;
  const RowReader<T> matrix{work.matrix};
  RowFetcher fetcher(work.next);
  const auto mix = [&]<int Vectors>(Index column, Index count) HWY_ATTR {
    const Index lines = divide_up(Vectors * lanes, line_columns<T>) * (column % line_columns<T> == 0 ? 1 : 0);
    Vector sums[Count * Vectors];
    TANDEM_UNROLLED
    for (Vector& sum : sums) sum = all(0);
    for (Index row = 0; row < work.rows; ++row) {
      for (Index line = 0; line < lines; ++line) fetcher.next_line();
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        const Vector values = matrix.at(row, column + v * lanes, count);
        TANDEM_UNROLLED
        for (int i = 0; i < Count; ++i)
          sums[i * Vectors + v] = hn::MulAdd(all(work.inputs[i][row]), values, sums[i * Vectors + v]);
      }
    }
    TANDEM_UNROLLED
    for (int i = 0; i < Count * Vectors; ++i) {
      float* const to = work.outputs[i / Vectors] + column + i % Vectors * lanes;
      store(hn::Add(sums[i], load(to, count)), to, count);
    }
  };
  constexpr int widest = Count < 4 ? 4 : 2;
  Index column = 0;
  for (; column + widest * lanes <= work.matrix.columns; column += widest * lanes)
    mix.template operator()<widest>(column, lanes);
  for (; column < work.matrix.columns; column += lanes)
    mix.template operator()<1>(column, work.matrix.columns - column);
}

template <class T>
constexpr std::array dot_functions{dot_some_rows<1, T>, dot_some_rows<2, T>, dot_some_rows<3, T>, dot_some_rows<4, T>};

template <class T>
constexpr std::array mix_functions{mix_some_rows<1, T>, mix_some_rows<2, T>, mix_some_rows<3, T>, mix_some_rows<4, T>};

void dot_rows(const FewRows& work) {
  const DType dtype = work.matrix.dtype;
  (dtype == DType::float32   ? dot_functions<float>
   : dtype == DType::float16 ? dot_functions<hwy::float16_t>
                             : dot_functions<hwy::bfloat16_t>)[work.count - 1](work);
}

void mix_rows(const FewRows& work) {
  const DType dtype = work.matrix.dtype;
  (dtype == DType::float32   ? mix_functions<float>
   : dtype == DType::float16 ? mix_functions<hwy::float16_t>
                             : mix_functions<hwy::bfloat16_t>)[work.count - 1](work);
}

// For an x that is not positive. It keeps NaN.
HWY_INLINE Vector share_of_peak(Vector x) {
  const auto is_nothing = hn::Lt(x, all(-104));
  const bool is_bounded = hn::AllTrue(floats, hn::Or(is_nothing, hn::Gt(x, all(-87))));
  return hn::IfThenZeroElse(is_nothing, is_bounded ? bounded_exp(x) : with_nan_of(x, hn::Exp(floats, x)));
}

HWY_FLATTEN void extend_softmax(const MoreScores& more, RunningSoftmax& softmax) {
  const Index length = more.count;
  const Vector lowest = all(-INFINITY);
  const auto only_first = [&](Index count, Vector x) HWY_ATTR {
    return count == lanes ? x : hn::IfThenElse(hn::FirstN(floats, count), x, lowest);
  };
  const auto score_at = [&](Index i, Index count) HWY_ATTR {
    const Vector scaled = hn::Mul(load(more.scores + i, count), all(more.scale));
    return only_first(count, more.mask != nullptr ? hn::Add(scaled, load(more.mask + i, count)) : scaled);
  };
  Vector peak = all(softmax.peak);
  along_row(length, [&](Index i, Index count) HWY_ATTR { peak = hn::Max(score_at(i, count), peak); });
  peak = hn::MaxOfLanes(floats, peak);
  // While every key is masked, each gets nothing.
  const Vector origin = hn::IfThenZeroElse(hn::Eq(peak, lowest), peak);
  Vector added = all(0);
  along_row(length, [&](Index i, Index count) HWY_ATTR {
    const Vector power = share_of_peak(hn::Sub(score_at(i, count), origin));
    added = hn::Add(added, power);
    store(power, more.scores + i, count);
  });
  const float kept = softmax.total * hn::GetLane(share_of_peak(hn::Sub(all(softmax.peak), origin)));
  softmax = {hn::GetLane(peak), kept + hn::ReduceSum(floats, added)};
  if (softmax.total == 0) return;
  const float inverse = 1 / softmax.total;
  map_rows(more.scores, 0, 1, length, [&](Vector x) HWY_ATTR { return hn::Mul(x, all(inverse)); });
  map_rows(more.mean, 0, 1, more.width, [&](Vector x) HWY_ATTR { return hn::Mul(x, all(kept * inverse)); });
}
