#include "kernels/epilogue.h"

#include <cmath>
#include <limits>

#include "base/reals.h"
#include "base/text.h"

namespace tandem {
namespace {

using Kind = ChannelAffine::Step::Kind;

constexpr int no_axis = -1;
constexpr float infinity = std::numeric_limits<float>::infinity();

// Weights times a larger scale might overflow where the product times it would not.
constexpr double largest_folded_scale = 0x1p32;

bool has_type(const Call& call, DType dtype) {
  const auto fits = [&](const Operand& in) {
    return !in || in.dtype() == dtype || (in.constant && (in.dtype() == DType::float32 || is_16_bit_real(in.dtype())));
  };
  return std::ranges::all_of(call.inputs, fits);
}

std::optional<Activation> match_clip(const Call& call) {
  Activation clip{Activation::Kind::clip, -infinity, infinity};
  for (const std::size_t slot : {1, 2}) {
    if (!call.has_input(slot)) continue;
    const Tensor& bound = call.inputs[slot].constant;
    if (bound.count() != 1) return std::nullopt;
    (slot == 1 ? clip.alpha : clip.beta) = convert_reals(bound, DType::float32).values<const float>()[0];
  }
  return clip.alpha <= clip.beta ? std::optional(clip) : std::nullopt;
}

bool is_convolution(const Call& call) { return call.is("Conv") || call.is("ConvTranspose"); }

bool adds_constant(const Call& call) { return call.is("Add") && (call.inputs[0].constant || call.inputs[1].constant); }

class Matcher {
 public:
  Matcher(const Call& head, Factor factor) : head_(head), factor_(factor), output_(head.outputs[0].type) {
    if (is_convolution(head)) {
      axis_ = 1;
    } else if (head.inputs[1].rank() > 1) {
      axis_ = output_.rank() - 1;
    }
    if (axis_ != no_axis) epilogue_.affine.channels = output_.shape[axis_];
  }

  std::optional<Epilogue> match(const Group& group) {
    if (!take_head()) return std::nullopt;
    for (std::size_t i = 1; i < group.size(); ++i) {
      // Adding a large constant and taking it away again is a way to round, which one bias would undo.
      if (adds_constant(group[i]) && adds_constant(group[i - 1])) return std::nullopt;
      if (!take(group[i], group[i - 1].outputs[0].value)) return std::nullopt;
    }
    const auto moderate = [](double scale) { return std::abs(scale) <= largest_folded_scale; };
    if (epilogue_.affine.scales() && !std::ranges::all_of(epilogue_.affine.fold(tensors_).scale, moderate)) {
      return std::nullopt;
    }
    return epilogue_;
  }

 private:
  bool take_head() {
    const bool gemm = head_.is("Gemm");
    const float beta = gemm ? head_.attrs.real("beta") : 1;
    if (gemm) epilogue_.affine.alpha = head_.attrs.real("alpha");
    if (!head_.has_input(2)) return true;
    const Operand& bias = head_.inputs[2];
    if (beta == 0) return true;  // Then not even a NaN in it counts.
    if (gemm && !per_channel(bias)) return take_residual(bias, beta);
    if (bias.constant) return fold({Kind::shift, beta}, {&bias, 1});
    epilogue_.bias = bias;
    return beta == 1 && bias.type.count() == epilogue_.affine.channels;
  }

  bool take(const Call& call, ValueId previous) {
    if (epilogue_.factor || call.outputs[0].type != output_ || call.has_output(1) || call.has_output(2) ||
        std::ranges::count(call.inputs, previous, &Operand::value) != 1) {
      return false;
    }
    const bool first = call.inputs[0].value == previous;
    if (call.is("Mul") && take_factor(call.inputs[first ? 1 : 0])) return true;
    if (epilogue_.activation) return false;
    if (call.is("Add") || call.is("Mul")) {
      const Operand& other = call.inputs[first ? 1 : 0];
      if (per_channel(other) && fold({call.is("Add") ? Kind::shift : Kind::scale}, {&other, 1})) return true;
      return call.is("Add") && take_residual(other, 1);
    }
    if (!first) return false;
    if (call.is("BatchNormalization")) {
      return axis_ == 1 && fold({Kind::normalize, call.attrs.real("epsilon")}, std::span(call.inputs).subspan(1));
    }
    epilogue_.activation = match_activation(call);
    return epilogue_.activation.has_value();
  }

  bool fold(ChannelAffine::Step step, std::span<const Operand> sources) {
    if (epilogue_.bias || epilogue_.residual || (step.kind != Kind::shift && !head_.inputs[1].constant) ||
        !std::ranges::all_of(sources, [](const Operand& source) { return static_cast<bool>(source.constant); })) {
      return false;
    }
    epilogue_.affine.steps.push_back(step);
    for (const Operand& source : sources) {
      epilogue_.affine.sources.push_back(source.value);
      tensors_.push_back(source.constant);
    }
    return true;
  }

  bool take_residual(const Operand& residual, float scale) {
    if (epilogue_.residual || residual.shape() != output_.shape) return false;
    epilogue_.residual = residual;
    epilogue_.residual_scale = scale;
    return true;
  }

  bool take_factor(const Operand& factor) {
    if (factor_ == Factor::refused || factor.constant || factor.type != output_) return false;
    epilogue_.factor = factor;
    return true;
  }

  // Whether it varies along no axis of the output but the channels'.
  bool per_channel(const Operand& operand) const {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (operand.shape()[axis] != 1 && axis + output_.rank() - operand.rank() != axis_) return false;
    }
    return true;
  }

  const Call& head_;
  Factor factor_;
  const TensorType& output_;
  int axis_ = no_axis;
  Epilogue epilogue_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::optional<Activation> match_activation(const Call& call) {
  using enum Activation::Kind;
  if (call.is("Relu")) return Activation{clip, 0, infinity};
  if (call.is("LeakyRelu")) return Activation{leaky_relu, call.attrs.real("alpha")};
  if (call.is("Clip")) return match_clip(call);
  if (call.is("Sigmoid")) return Activation{sigmoid};
  if (call.is("Swish") && call.attrs.real("alpha") == 1) return Activation{swish, 1};
  if (call.is("Gelu") && call.attrs.text("approximate") == "none") return Activation{gelu};
  if (call.is("Tanh")) return Activation{tanh};
  if (call.is("HardSigmoid")) return Activation{hard_sigmoid, call.attrs.real("alpha"), call.attrs.real("beta")};
  if (call.is("HardSwish")) return Activation{hard_swish, 1.0F / 6, 0.5F};
  return std::nullopt;
}

bool ChannelAffine::scales() const {
  return alpha != 1 || std::ranges::any_of(steps, [](const Step& step) { return step.kind != Kind::shift; });
}

bool ChannelAffine::shifts() const {
  return std::ranges::any_of(steps, [](const Step& step) { return step.kind != Kind::scale; });
}

std::string ChannelAffine::form() const {
  std::string text = concat(channels, " channels times ", alpha);
  for (const Step& step : steps) {
    const char* name = step.kind == Kind::scale ? "scale" : step.kind == Kind::shift ? "shift" : "normalize";
    text += concat(", ", name, ' ', step.parameter);
  }
  return text;
}

ChannelAffine::Result ChannelAffine::fold(std::span<const Tensor> tensors) const {
  Result result{std::vector<double>(channels, alpha), std::vector<double>(channels, 0)};
  std::vector<Tensor> wide;
  std::vector<std::span<const float>> values;
  for (const Tensor& tensor : tensors) {
    values.push_back(wide.emplace_back(convert_reals(tensor, DType::float32)).values<const float>());
  }
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    auto source = values.begin();
    const auto next = [&]() -> double {
      const std::span<const float> elements = *source++;
      return elements[elements.size() == 1 ? 0 : channel];
    };
    double& scale = result.scale[channel];
    double& shift = result.shift[channel];
    for (const Step& step : steps) {
      double factor = step.kind == Kind::shift ? 1 : next();
      double offset = step.kind == Kind::scale ? 0 : next();
      if (step.kind == Kind::shift) offset *= step.parameter;
      if (step.kind == Kind::normalize) {
        shift -= next();
        factor /= std::sqrt(next() + step.parameter);
      }
      scale *= factor;
      shift = shift * factor + offset;
    }
  }
  return result;
}

Packed ChannelAffine::bias(DType dtype) const {
  return {.sources = sources,
          .form = concat(dtype, " bias of ", form()),
          .bytes = static_cast<std::size_t>(channels) * size_of(dtype),
          .fill = [affine = *this, dtype](std::span<const Tensor> tensors, std::byte* packed) {
            const std::vector<double> shift = affine.fold(tensors).shift;
            const Tensor bias =
                convert_reals(Tensor::of({affine.channels}, std::vector<float>(shift.begin(), shift.end())), dtype);
            std::copy_n(bias.data(), bias.bytes(), packed);
          }};
}

std::vector<ValueId> ChannelAffine::weight_sources(ValueId weights) const {
  std::vector<ValueId> all = scales() ? sources : std::vector<ValueId>();
  all.insert(all.begin(), weights);
  return all;
}

Tensor ChannelAffine::scaled_weights(std::span<const Tensor> tensors, int channel_axis) const {
  Tensor weights = convert_reals(tensors[0], DType::float32);
  if (!scales()) return weights;
  const std::vector<double> scale = fold(tensors.subspan(1)).scale;
  const std::int64_t run = channels == 1 ? weights.count() : row_major(weights.shape())[channel_axis];
  const std::span<const float> from = weights.values<const float>();
  Tensor scaled(weights.type());
  float* to = scaled.values<float>().data();
  for (const float* weight = from.data(); weight != from.data() + from.size();) {
    for (const double factor : scale) {
      for (std::int64_t i = 0; i < run; ++i) *to++ = static_cast<float>(*weight++ * factor);
    }
  }
  return scaled;
}

std::optional<Epilogue> match_epilogue(const Group& group, Factor factor) {
  const Call& head = group.front();
  if (!is_convolution(head) && !head.is("Gemm") && !head.is("MatMul")) return std::nullopt;
  const DType dtype = head.outputs[0].dtype();
  if (!is_floating(dtype) || dtype == DType::float64) return std::nullopt;
  if (!std::ranges::all_of(group, [&](const Call& call) { return has_type(call, dtype); })) return std::nullopt;
  return Matcher(head, factor).match(group);
}

}  // namespace tandem
