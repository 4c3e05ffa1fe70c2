// Activations, and the normalisations of rows. Each gives NaN and infinity where its operator's definition does.

// To a relative error of 5e-7 for |x| up to 87, in half the steps of Highway's, which serves every argument.
HWY_INLINE Vector bounded_exp(Vector x) {
  const Vector shifter = all(0x1.8p23F);  // Adding it leaves a rounded number in the lowest bits.
  const Vector shifted = hn::MulAdd(x, all(1.44269504F), shifter);
  const Vector rest = hn::NegMulAdd(hn::Sub(shifted, shifter), all(0.69314718F), x);
  Vector power = all(0.00829022953F);
  TANDEM_UNROLLED
  for (const float term : {0.0418983919F, 0.166676401F, 0.499991461F, 0.999999705F, 1.0F})
    power = hn::MulAdd(power, rest, all(term));
  const hn::RebindToUnsigned<Floats> bits;
  return hn::BitCast(floats, hn::Add(hn::BitCast(bits, power), hn::ShiftLeft<23>(hn::BitCast(bits, shifted))));
}

// factor * sigmoid(x), for an x that is not NaN.
HWY_INLINE Vector times_sigmoid(Vector factor, Vector x) {
  const Vector divisor = hn::Add(all(1), bounded_exp(hn::Max(hn::Neg(x), all(-80))));
  return hn::Div(factor, hn::IfThenElse(hn::Lt(x, all(-80)), all(INFINITY), divisor));
}

// With erfc(z) as a polynomial to the power -16, to within 3e-7 (Abramowitz and Stegun, 7.1.28).
HWY_INLINE Vector gelu(Vector x) {
  const Vector magnitude = hn::Min(hn::Abs(x), all(9));
  const Vector z = hn::Mul(magnitude, all(0.70710678F));
  Vector power = all(0.0000430638F);
  TANDEM_UNROLLED
  for (const float term : {0.0002765672F, 0.0001520143F, 0.0092705272F, 0.0422820123F, 0.0705230784F, 1.0F}) {
    power = hn::MulAdd(power, z, all(term));
  }
  TANDEM_UNROLLED
  for (int squaring = 0; squaring < 4; ++squaring) power = hn::Mul(power, power);
  const Vector rectified = hn::Mul(x, hn::IfThenZeroElse(hn::Lt(x, all(0)), all(1)));
  return hn::NegMulAdd(all(0.5F), hn::Div(magnitude, power), rectified);
}

template <class Function>
HWY_INLINE void map_rows(float* row, Index stride, Index rows, Index length, const Function& function) {
  for (; rows > 0; --rows, row += stride) {
    Index i = 0;
    for (; i + lanes <= length; i += lanes) store(function(load(row + i)), row + i);
    if (i < length) store(function(load(row + i, length - i)), row + i, length - i);
  }
}

HWY_NOINLINE HWY_FLATTEN void activate_rows(const Activation& activation, float* first, Index stride, Index rows,
                                            Index length) {
  const Vector alpha = all(activation.alpha);
  const Vector beta = all(activation.beta);
  const Vector one = all(1);
  const auto map = [&](const auto& function) HWY_ATTR { map_rows(first, stride, rows, length, function); };
  const auto gate = [&](Vector x) HWY_ATTR { return at_most(at_least(hn::MulAdd(x, alpha, beta), 0), 1); };
  switch (activation.kind) {
    case Activation::Kind::leaky_relu:
      return map([&](Vector x) HWY_ATTR { return hn::IfNegativeThenElse(x, hn::Mul(x, alpha), x); });
    case Activation::Kind::clip:
      return map([low = activation.alpha, high = activation.beta](Vector x)
                     HWY_ATTR { return at_most(at_least(x, low), high); });
    case Activation::Kind::sigmoid:
      return map([&](Vector x) HWY_ATTR { return times_sigmoid(with_nan_of(x, one), x); });
    case Activation::Kind::tanh:
      return map([&](Vector x) HWY_ATTR { return with_nan_of(x, hn::Tanh(floats, x)); });
    case Activation::Kind::hard_sigmoid:
      return map(gate);
    case Activation::Kind::hard_swish:
      return map([&](Vector x) HWY_ATTR { return hn::Mul(x, gate(x)); });
    case Activation::Kind::swish:
      return map([&](Vector x) HWY_ATTR { return times_sigmoid(x, x); });
    case Activation::Kind::gelu:
      return map([&](Vector x) HWY_ATTR { return gelu(x); });
  }
}

// An activation that only clamps is applied in registers. Any other is left for a pass over what was just written.
struct Clamp {
  bool applies = false;
  float low = 0;
  float high = INFINITY;
  const Activation* other = nullptr;

  explicit Clamp(const Activation* activation) {
    if (activation == nullptr) return;
    applies = activation->kind == Activation::Kind::clip;
    if (!applies) other = activation;
    if (!applies) return;
    low = activation->alpha;
    high = activation->beta;
  }
};

HWY_INLINE Vector clamped(Vector x, const Clamp& clamp) { return at_most(at_least(x, clamp.low), clamp.high); }

// Calls work(i, count) for each vector of a row. The count is a constant for whole vectors, which spares them a test.
template <class Work>
HWY_INLINE void along_row(Index length, const Work& work) {
  Index i = 0;
  for (; i + lanes <= length; i += lanes) work(i, lanes);
  if (i < length) work(i, length - i);
}

HWY_INLINE void scale_row(float* row, const float* factors, Index length) {
  along_row(length, [&](Index i, Index count)
                        HWY_ATTR { store(hn::Mul(load(row + i, count), load(factors + i, count)), row + i, count); });
}

HWY_FLATTEN void finish_rows(const Finish& given, const float* sums, Index sums_stride, float* result, Index stride,
                             Index rows, Index length) {
  const Finish finish = given;
  for (Index row = 0; row < rows; ++row, sums += sums_stride, result += stride) {
    along_row(length, [&](Index i, Index count) HWY_ATTR {
      Vector sum = load(sums + i, count);
      if (finish.bias != nullptr) sum = hn::Add(sum, load(finish.bias + i, count));
      if (finish.residual != nullptr)
        sum = hn::Add(sum, load(finish.residual + row * finish.residual_stride + i, count));
      store(sum, result + i, count);
    });
    if (finish.activation != nullptr) activate_rows(*finish.activation, result, 0, 1, length);
    if (finish.factor != nullptr) scale_row(result, finish.factor + row * stride, length);
  }
}

// A row with NaN or infinity, or with nothing but minus infinity, becomes NaN throughout. Each step goes through a few
// rows, so that none waits for the one before it.
template <bool Flushes, bool Logarithm = false>
HWY_FLATTEN void softmax(const float* from, float* to, Index rows, Index length) {
  constexpr Index together = 8;
  const Vector lowest = all(-INFINITY);
  for (; rows > 0; rows -= together, from += together * length, to += together * length) {
    const auto at = [&](Index i, Index count) HWY_ATTR {
      return count == lanes ? load(from + i) : hn::LoadNOr(lowest, floats, from + i, count);
    };
    const Index few = std::min(rows, together);
    Vector peaks[together];
    Vector shares[together];
    for (Index row = 0; row < few; ++row) {
      Vector peak = lowest;
      along_row(length, [&](Index i, Index count) HWY_ATTR { peak = hn::Max(peak, at(row * length + i, count)); });
      peaks[row] = hn::MaxOfLanes(floats, peak);
    }
    for (Index row = 0; row < few; ++row) {
      Vector total = all(0);
      along_row(length, [&](Index i, Index count) HWY_ATTR {
        const Vector below = hn::Sub(at(row * length + i, count), peaks[row]);
        const auto negligible = hn::Lt(below, all(Flushes ? -70 : -104));
        const Vector power = hn::IfThenZeroElse(negligible, Flushes ? bounded_exp(below) : hn::Exp(floats, below));
        total = hn::Add(total, with_nan_of(below, power));
        store(Logarithm ? below : power, to + row * length + i, count);
      });
      shares[row] =
          Logarithm ? all(std::log(hn::ReduceSum(floats, total))) : hn::Div(all(1), hn::SumOfLanes(floats, total));
    }
    for (Index row = 0; row < few; ++row) {
      map_rows(to + row * length, 0, 1, length,
               [share = shares[row]](Vector x) HWY_ATTR { return Logarithm ? hn::Sub(x, share) : hn::Mul(x, share); });
    }
  }
}

// The sum of term(x) over a row, in two chains that hide each other's latency.
template <class Term>
HWY_INLINE float sum_of(const float* row, Index length, const Term& term) {
  Vector even = all(0);
  Vector odd = all(0);
  Index i = 0;
  for (; i + 2 * lanes <= length; i += 2 * lanes) {
    even = hn::Add(even, term(load(row + i)));
    odd = hn::Add(odd, term(load(row + i + lanes)));
  }
  for (; i < length; i += lanes) {
    even = hn::Add(even, hn::IfThenElseZero(hn::FirstN(floats, length - i), term(load(row + i, length - i))));
  }
  return hn::ReduceSum(floats, hn::Add(even, odd));
}

// For a row whose sums overflow a float.
void normalize_in_double(const float* from, float* to, Index length, bool centres, const float* scale,
                         const float* bias, float epsilon) {
  const auto count = static_cast<double>(length);
  const double mean = centres ? std::accumulate(from, from + length, 0.0) / count : 0;
  double squares = 0;
  for (Index i = 0; i < length; ++i) squares += (from[i] - mean) * (from[i] - mean);
  const double factor = 1 / std::sqrt(squares / count + epsilon);
  for (Index i = 0; i < length; ++i)
    to[i] = static_cast<float>((from[i] - mean) * factor * scale[i] + (bias != nullptr ? bias[i] : 0));
}

// Sums are taken about the first element, so that a large mean costs no precision.
template <bool Centres>
void normalize(const float* from, float* to, Index rows, Index length, const float* scale, const float* bias,
               float epsilon) {
  const auto count = static_cast<float>(length);
  for (Index row = 0; row < rows; ++row, from += length, to += length) {
    const Vector origin = all(from[0]);
    const Vector mean =
        all(Centres ? sum_of(from, length, [&](Vector x) HWY_ATTR { return hn::Sub(x, origin); }) / count : 0);
    const auto centred = [&](Vector x) HWY_ATTR { return Centres ? hn::Sub(hn::Sub(x, origin), mean) : x; };
    const float squares = sum_of(from, length, [&](Vector x) HWY_ATTR { return hn::Mul(centred(x), centred(x)); });
    if (!std::isfinite(squares)) {
      normalize_in_double(from, to, length, Centres, scale, bias, epsilon);
      continue;
    }
    const Vector factor = all(1 / std::sqrt(squares / count + epsilon));
    for (Index i = 0; i < length; i += lanes) {
      const Index left = length - i;
      const Vector normal = hn::Mul(centred(load(from + i, left)), factor);
      store(hn::MulAdd(normal, load(scale + i, left), bias != nullptr ? load(bias + i, left) : all(0)), to + i, left);
    }
  }
}
