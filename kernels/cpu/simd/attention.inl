// Attention of a few queries on keys and values that are not packed, and a softmax that is taken part by part.

// `Streams` rows of one head, `apart` rows from each other. T is float, or one of Highway's 16-bit reals.
template <class T, int Streams>
struct RowReader {
  using Stored = std::conditional_t<std::is_same_v<T, float>, float, std::uint16_t>;
  static constexpr int streams = Streams;

  HWY_INLINE Vector at(int stream, Index column, Index count) const {
    const Stored* const from = first + stream * stream_stride + column;
    if constexpr (std::is_same_v<T, float>) {
      return load(from, count);
    } else {
      if (count >= lanes) return load_widened<T>(from);
      Stored padded[lanes] = {};
      std::copy_n(from, count, padded);
      return load_widened<T>(padded);
    }
  }

  // Asks for a later row's part, which may lie past the end of the memory.
  HWY_INLINE void fetch_ahead(Index column) const {
    if (column % std::max<Index>(64 / sizeof(Stored), lanes) != 0) return;
    TANDEM_UNROLLED
    for (int stream = 0; stream < Streams; ++stream) {
      const auto here = reinterpret_cast<std::uintptr_t>(first + stream * stream_stride + column);
      __builtin_prefetch(reinterpret_cast<const void*>(here + bytes_ahead));  // NOLINT(performance-no-int-to-ptr)
    }
  }

  const Stored* first;
  Index stream_stride;
  Index bytes_ahead;
  Index row;
  Index apart;
};

// Calls visit<Count>(reader, inputs, outputs) until every input has met every row of its matrix.
// Memory serves several long streams faster than one, so the rows are cut into runs, which take turns.
template <class T, class Visit>
HWY_INLINE void for_each_meeting(const FewRows& work, const Visit& visit) {
  constexpr int streams = 4;
  constexpr Index least_bytes_ahead = 1024;
  using Stored = RowReader<T, 1>::Stored;
  constexpr Index element = sizeof(Stored);
  const HeadMatrices& matrices = work.matrices;
  const Index run = matrices.rows / streams;
  const Index rows_ahead =
      divide_up(least_bytes_ahead, std::max<Index>(1, matrices.heads * matrices.columns * element));
  const auto meet = [&]<int Streams>(Index row) HWY_ATTR {
    RowReader<T, Streams> reader{static_cast<const Stored*>(matrices.first) + row * matrices.row_stride,
                                 run * matrices.row_stride, rows_ahead * matrices.row_stride * element, row, run};
    const float* inputs = work.inputs;
    float* outputs = work.outputs;
    const auto take = [&]<int Count>() HWY_ATTR {
      visit.template operator()<Count>(reader, inputs, outputs);
      inputs += Count * work.input_stride;
      outputs += Count * work.output_stride;
    };
    for (Index head = 0; head < matrices.heads; ++head, reader.first += matrices.head_stride) {
      Index left = work.group;
      for (; left == 3 || left > 4; left -= 3) take.template operator()<3>();
      for (; left >= 2; left -= 2) take.template operator()<2>();
      if (left == 1) take.template operator()<1>();
    }
  };
  for (Index row = 0; row < run; ++row) meet.template operator()<streams>(row);
  for (Index row = streams * run; row < matrices.rows; ++row) meet.template operator()<1>(row);
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void dot_rows_of(const FewRows work) {
  for_each_meeting<T>(work, [&]<int Count, class Reader>(const Reader& matrix, const float* inputs,
                                                         float* outputs) HWY_ATTR {
    Vector sums[Count * Reader::streams];
    TANDEM_UNROLLED
    for (Vector& sum : sums) sum = all(0);
    along_row(work.matrices.columns, [&](Index column, Index count) HWY_ATTR {
      matrix.fetch_ahead(column);
      Vector own[Count];
      TANDEM_UNROLLED
      for (int i = 0; i < Count; ++i) own[i] = load(inputs + i * work.input_stride + column, count);
      TANDEM_UNROLLED
      for (int stream = 0; stream < Reader::streams; ++stream) {
        const Vector keys = matrix.at(stream, column, count);
        TANDEM_UNROLLED
        for (int i = 0; i < Count; ++i) sums[stream * Count + i] = hn::MulAdd(own[i], keys, sums[stream * Count + i]);
      }
    });
    TANDEM_UNROLLED
    for (int i = 0; i < Count * Reader::streams; ++i)
      outputs[i % Count * work.output_stride + matrix.row + i / Count * matrix.apart] = hn::ReduceSum(floats, sums[i]);
  });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void mix_rows_of(const FewRows work) {
  for_each_meeting<T>(
      work, [&]<int Count, class Reader>(const Reader& matrix, const float* inputs, float* outputs) HWY_ATTR {
        Vector shares[Count * Reader::streams];
        TANDEM_UNROLLED
        for (int i = 0; i < Count * Reader::streams; ++i)
          shares[i] = all(inputs[i % Count * work.input_stride + matrix.row + i / Count * matrix.apart]);
        along_row(work.matrices.columns, [&](Index column, Index count) HWY_ATTR {
          matrix.fetch_ahead(column);
          Vector sums[Count];
          TANDEM_UNROLLED
          for (int i = 0; i < Count; ++i) sums[i] = load(outputs + i * work.output_stride + column, count);
          TANDEM_UNROLLED
          for (int stream = 0; stream < Reader::streams; ++stream) {
            const Vector values = matrix.at(stream, column, count);
            TANDEM_UNROLLED
            for (int i = 0; i < Count; ++i) sums[i] = hn::MulAdd(shares[stream * Count + i], values, sums[i]);
          }
          TANDEM_UNROLLED
          for (int i = 0; i < Count; ++i) store(sums[i], outputs + i * work.output_stride + column, count);
        });
      });
}

void dot_rows(const FewRows& work) {
  const DType dtype = work.matrices.dtype;
  (dtype == DType::float32   ? dot_rows_of<float>
   : dtype == DType::float16 ? dot_rows_of<hwy::float16_t>
                             : dot_rows_of<hwy::bfloat16_t>)(work);
}

void mix_rows(const FewRows& work) {
  const DType dtype = work.matrices.dtype;
  (dtype == DType::float32   ? mix_rows_of<float>
   : dtype == DType::float16 ? mix_rows_of<hwy::float16_t>
                             : mix_rows_of<hwy::bfloat16_t>)(work);
}

HWY_FLATTEN void exponentiate(float* scores, Index rows, Index length, float* totals) {
  constexpr Index together = 4;
  const Index stride = round_up(length, lanes);
  const auto is_score = hn::FirstN(floats, length - (stride - lanes));
  for (Index row = 0; row < rows; row += together, scores += together * stride) {
    const auto at = [&](Index i, Index column) { return scores + i * stride + column; };
    auto peaks = each_of<together>([&](Index i) HWY_ATTR {
      const Vector last = hn::IfThenElse(is_score, load(at(i, stride - lanes)), all(-INFINITY));
      store(last, at(i, stride - lanes));
      return last;
    });
    for (Index column = 0; column < stride - lanes; column += lanes)
      peaks = each_of<together>([&](Index i) HWY_ATTR { return hn::Max(peaks[i], load(at(i, column))); });
    peaks = each_of<together>([&](Index i) HWY_ATTR { return hn::MaxOfLanes(floats, peaks[i]); });
    auto sums = each_of<together>([](Index) HWY_ATTR { return all(0); });
    for (Index column = 0; column < stride; column += lanes) {
      const auto below = each_of<together>([&](Index i) HWY_ATTR { return hn::Sub(load(at(i, column)), peaks[i]); });
      const auto powers = bounded_exp(below);
      sums = each_of<together>([&](Index i) HWY_ATTR {
        const Vector power = hn::IfThenZeroElse(hn::Lt(below[i], all(-70)), powers[i]);
        store(power, at(i, column));
        return hn::Add(sums[i], power);
      });
    }
    TANDEM_UNROLLED
    for (Index i = 0; i < together; ++i) totals[row + i] = hn::ReduceSum(floats, sums[i]);
  }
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
