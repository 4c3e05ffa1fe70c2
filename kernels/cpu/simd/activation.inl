// Activations, and the normalisations of rows.

// factor * sigmoid(x). Highway's exponential needs its argument bounded.
HWY_INLINE Vector times_sigmoid(Vector factor, Vector x) {
  const Vector divisor = hn::Add(all(1), hn::Exp(floats, hn::Clamp(hn::Neg(x), all(-80), all(80))));
  return hn::IfThenZeroElse(hn::Lt(x, all(-80)), hn::Div(factor, divisor));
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
  return hn::NegMulAdd(all(0.5F), hn::Div(magnitude, power), hn::ZeroIfNegative(x));
}

template <class Function>
HWY_INLINE void map_rows(const float* from, float* to, Index stride, Index rows, Index length,
                         const Function& function) {
  for (Index row = 0; row < rows; ++row, from += stride, to += stride) {
    for (Index i = 0; i < length; i += lanes) {
      const Vector x = load(from + i, length - i);
      store(hn::IfThenElse(hn::IsNaN(x), x, function(x)), to + i, length - i);
    }
  }
}

void activate_rows(const Activation& activation, const float* from, float* to, Index stride, Index rows, Index length) {
  const Vector alpha = all(activation.alpha);
  const Vector beta = all(activation.beta);
  const Vector one = all(1);
  const auto map = [&](const auto& function) HWY_ATTR { map_rows(from, to, stride, rows, length, function); };
  const auto gate = [&](Vector x) HWY_ATTR { return hn::Clamp(hn::MulAdd(x, alpha, beta), all(0), one); };
  switch (activation.kind) {
    case Activation::Kind::relu:
      if (activation.alpha == 0) return map([&](Vector x) HWY_ATTR { return hn::ZeroIfNegative(x); });
      return map([&](Vector x) HWY_ATTR { return hn::IfNegativeThenElse(x, hn::Mul(x, alpha), x); });
    case Activation::Kind::clip:
      return map([&](Vector x) HWY_ATTR { return hn::Clamp(x, alpha, beta); });
    case Activation::Kind::sigmoid:
      return map([&](Vector x) HWY_ATTR { return times_sigmoid(one, x); });
    case Activation::Kind::tanh:
      return map([&](Vector x) HWY_ATTR { return hn::Tanh(floats, x); });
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

void activate(const Activation& activation, const float* from, float* to, Index count) {
  activate_rows(activation, from, to, 0, 1, count);
}

// An activation that only clamps is applied in registers. Any other is left for a pass over what was just written.
struct Clamp {
  bool applies = false;
  float low = 0;
  float high = INFINITY;
  const Activation* other = nullptr;

  explicit Clamp(const Activation* activation) {
    if (activation == nullptr) return;
    const bool clips = activation->kind == Activation::Kind::clip;
    applies = clips || (activation->kind == Activation::Kind::relu && activation->alpha == 0);
    if (!applies) other = activation;
    if (!clips) return;
    low = activation->alpha;
    high = activation->beta;
  }
};

HWY_INLINE Vector clamped(Vector x, const Clamp& clamp) { return hn::Min(all(clamp.high), hn::Max(all(clamp.low), x)); }

// A row with NaN or infinity, or with nothing but minus infinity, becomes NaN throughout.
void softmax(const float* from, float* to, Index rows, Index length) {
  const Vector lowest = all(-INFINITY);
  for (Index row = 0; row < rows; ++row, from += length, to += length) {
    const auto at = [&](Index i) HWY_ATTR {
      return length - i >= lanes ? load(from + i) : hn::LoadNOr(lowest, floats, from + i, length - i);
    };
    Vector peak = lowest;
    for (Index i = 0; i < length; i += lanes) peak = hn::Max(peak, at(i));
    peak = hn::MaxOfLanes(floats, peak);
    Vector total = all(0);
    for (Index i = 0; i < length; i += lanes) {
      const Vector below = hn::Sub(at(i), peak);
      // Smaller powers would be subnormal, which makes later products slow.
      const auto negligible = hn::Lt(below, all(-60));
      const Vector power = hn::IfThenZeroElse(negligible, hn::Exp(floats, hn::IfThenZeroElse(negligible, below)));
      total = hn::Add(total, hn::IfThenElse(hn::IsNaN(below), below, power));
      store(power, to + i, length - i);
    }
    const Vector share = hn::Div(all(1), hn::SumOfLanes(floats, total));
    for (Index i = 0; i < length; i += lanes) store(hn::Mul(load(to + i, length - i), share), to + i, length - i);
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

// Sums are taken about the first element, so that a large mean costs no precision.
void normalize(const float* from, float* to, Index rows, Index length, const float* scale, const float* bias,
               float epsilon) {
  const auto count = static_cast<float>(length);
  for (Index row = 0; row < rows; ++row, from += length, to += length) {
    const Vector origin = all(from[0]);
    const Vector mean = all(sum_of(from, length, [&](Vector x) HWY_ATTR { return hn::Sub(x, origin); }) / count);
    const auto centred = [&](Vector x) HWY_ATTR { return hn::Sub(hn::Sub(x, origin), mean); };
    const float squares = sum_of(from, length, [&](Vector x) HWY_ATTR { return hn::Mul(centred(x), centred(x)); });
    const Vector factor = all(1 / std::sqrt(squares / count + epsilon));
    for (Index i = 0; i < length; i += lanes) {
      const Index left = length - i;
      const Vector normal = hn::Mul(centred(load(from + i, left)), factor);
      store(hn::MulAdd(normal, load(scale + i, left), bias != nullptr ? load(bias + i, left) : all(0)), to + i, left);
    }
  }
}
