#include "kernels/cpu/quantized/sum_epilogue.h"

#include <bit>
#include <utility>

#include "base/narrow_types.h"
#include "base/text.h"
#include "kernels/portable/array.h"

namespace tandem::cpu::quantized {
namespace {

using Output = simd::Requantization::Output;

float number_in(const Operand& constant) {
  return portable::load<float>(constant.dtype(), constant.constant.data(), 0);
}

// The one scale and the one zero point that follow this input of a call.
struct Uniform {
  float scale;
  float zero;

  static std::optional<Uniform> of(const Call& call, std::size_t input = 0) {
    if (call.inputs[input + 1].constant.count() != 1 || call.inputs[input + 2].constant.count() != 1)
      return std::nullopt;
    const Uniform found{number_in(call.inputs[input + 1]), number_in(call.inputs[input + 2])};
    return found.scale > 0x1p-60F && found.scale < 0x1p60F ? std::optional(found) : std::nullopt;
  }

  // Clipping reals before they are quantised is clipping their codes.
  simd::CodeRounding rounding(DType dtype, const std::optional<Activation>& clip) const {
    const float low = static_cast<float>(range_of(dtype).lowest) - zero;
    const float high = static_cast<float>(range_of(dtype).highest) - zero;
    return {clip ? std::clamp(clip->alpha / scale, low, high) : low,
            clip ? std::clamp(clip->beta / scale, low, high) : high, static_cast<std::int32_t>(zero),
            dtype == DType::int8};
  }
};

bool is_clip(const std::optional<Activation>& activation) {
  return activation && activation->kind == Activation::Kind::clip;
}

std::optional<Uniform> quantization_of(const Call& call, const Call& before) {
  const bool suits = call.is("Quantize") && call.inputs[0].value == before.outputs[0].value &&
                     is_8_bit_integer(call.outputs[0].dtype()) && call.outputs[0].shape() == call.inputs[0].shape();
  return suits ? Uniform::of(call) : std::nullopt;
}

}  // namespace

std::optional<Epilogue> match_real_epilogue(std::string_view op, const Operand& weights, const Operand& result,
                                            std::span<const Call> rest, Factor factor) {
  Operand matrix = weights;
  matrix.type = {DType::float32, Shape(2, 1)};
  Group group{{.op = find_operator(op), .inputs = {{}, matrix}, .outputs = {result}}};
  group.insert(group.end(), rest.begin(), rest.end());
  return result.dtype() == DType::float32 ? match_epilogue(group, factor) : std::nullopt;
}

std::optional<SumEpilogue> SumEpilogue::match(const Group& group, bool may_grow) {
  SumEpilogue found;
  if (group.size() == 1) return found;
  const auto quantize = std::ranges::find_if(group, [](const Call& call) { return call.is("Quantize"); });
  if (!group[1].is("Cast") || !found.match_reals(group.front(), {group.begin() + 1, quantize})) return std::nullopt;
  if (quantize == group.end()) return found;
  if (!quantization_of(*quantize, quantize[-1]) || !found.match_codes(*quantize, {quantize + 1, group.end()}, may_grow))
    return std::nullopt;
  return found;
}

bool SumEpilogue::match_reals(const Call& head, std::span<const Call> calls) {
  const Shape& shape = head.outputs[0].shape();
  const std::size_t axes_after = head.is("ConvInteger") ? shape.size() - 2 : 0;
  columns_ = shape[shape.size() - 1 - axes_after];
  if (calls.size() > 1 && calls[1].is("Mul") && calls[1].outputs[0].type == calls[0].outputs[0].type) {
    const Operand& other = calls[1].inputs[calls[1].inputs[0].value == calls[0].outputs[0].value ? 1 : 0];
    const Shape& sizes = other.shape();
    const bool is_by_column =
        other.type.count() == columns_ && sizes.size() > axes_after && sizes[sizes.size() - 1 - axes_after] == columns_;
    if (!other.constant && other.value != calls[0].outputs[0].value && (other.type.count() == 1 || is_by_column)) {
      factor_ = other;
      calls = calls.subspan(1);
    }
  }
  const std::optional<Epilogue> epilogue = match_real_epilogue(head.is("ConvInteger") ? "Conv" : "MatMul",
                                                               head.inputs[1], calls[0].outputs[0], calls.subspan(1));
  if (!epilogue || (epilogue->residual && epilogue->residual.dtype() != DType::float32)) return false;
  reals_ = *epilogue;
  settings_.output = Output::reals;
  return true;
}

bool SumEpilogue::match_codes(const Call& quantize, std::span<const Call> rest, bool may_grow) {
  if (reals_.residual || (reals_.activation && !is_clip(reals_.activation))) return false;
  const Uniform first = Uniform::of(quantize).value();
  settings_.output = Output::codes;
  settings_.rounding = first.rounding(quantize.outputs[0].dtype(), std::exchange(reals_.activation, std::nullopt));
  output_scale_ = first.scale;
  if (rest.empty()) return true;

  const Call& sum = rest.front();
  if (!sum.is("AddDequantized") || sum.inputs[0].value == sum.inputs[3].value) return false;
  const std::size_t own_input = sum.inputs[0].value == quantize.outputs[0].value ? 0 : 3;
  const std::optional<Uniform> own = Uniform::of(sum, own_input);
  const std::optional<Uniform> other = Uniform::of(sum, 3 - own_input);
  const std::optional<Activation> clip = rest.size() > 1 ? match_activation(rest[1]) : std::nullopt;
  const std::size_t before_last = is_clip(clip) ? 2 : 1;
  if (!own || !other || own->zero != first.zero) return false;
  if (rest.size() == before_last) return may_grow;
  const std::optional<Uniform> last =
      rest.size() == before_last + 1 ? quantization_of(rest.back(), rest[before_last - 1]) : std::nullopt;
  if (!last) return false;
  addend_ = sum.inputs[3 - own_input];
  settings_.addend_flip = addend_.dtype() == DType::int8 ? 0x80 : 0;
  settings_.addend_zero = other->zero + static_cast<float>(settings_.addend_flip);
  settings_.addend_factor = other->scale / last->scale;
  settings_.own_factor = own->scale / last->scale;
  settings_.sum_rounding = last->rounding(rest.back().outputs[0].dtype(), clip);
  return true;
}

// Afterwards it holds no operand, since a kernel must not keep a constant alive.
void SumEpilogue::bind(KernelChoice& choice, const Strides& strides, const simd::Routines& routines) {
  routines_ = &routines;
  if (!reals_.affine.sources.empty()) {
    const auto fill = [affine = reals_.affine, divisor = output_scale_](std::span<const Tensor> sources,
                                                                        std::byte* packed) {
      const auto [scales, shifts] = affine.fold(sources);
      const auto divided = [&](double number) { return static_cast<float>(number / divisor); };
      std::ranges::transform(shifts, std::ranges::transform(scales, reinterpret_cast<float*>(packed), divided).out,
                             divided);
    };
    affine_slot_ = static_cast<Slot>(choice.operands.size());
    choice.operands.emplace_back(Packed{
        reals_.affine.sources,
        concat("scales and shifts of ", reals_.affine.form(), " over ", std::bit_cast<std::uint32_t>(output_scale_)),
        2 * columns_ * sizeof(float), fill});
  }
  has_one_factor_ = factor_.type.count() == 1;
  if (factor_) factor_slot_ = tiled::add_read(choice, factor_, row_major(factor_.shape()));
  if (reals_.residual) residual_slot_ = tiled::add_read(choice, reals_.residual, strides, true);
  if (addend_) addend_slot_ = tiled::add_read(choice, addend_, strides, true);
  factor_ = addend_ = reals_.residual = {};
}

void SumEpilogue::apply(Addresses addresses, const simd::Requantization& block, Index column, Index offset) const {
  simd::Requantization work = settings_;
  work.sums = block.sums;
  work.rows = block.rows;
  work.columns = block.columns;
  work.stride = block.stride;
  work.to = reinterpret_cast<std::byte*>(tiled::output_of(addresses)) + offset * (work.output == Output::codes ? 1 : 4);

  // Whole panels of constants are read where they lie.
  float scales[simd::widest_panel];
  float shifts[simd::widest_panel];
  const float* const affine = tiled::floats_at(addresses, affine_slot_);
  const float* const factors = tiled::floats_at(addresses, factor_slot_);
  const Index panel = routines_->quantized->panel;
  const bool lies_ready = affine != nullptr && work.columns == panel;
  work.scales = lies_ready && factors == nullptr ? affine + column : scales;
  work.shifts = lies_ready ? affine + columns_ + column : shifts;
  if (!lies_ready) {
    std::fill_n(scales, panel, 1 / output_scale_);
    std::fill_n(shifts, panel, 0);
    if (affine != nullptr) std::copy_n(affine + columns_ + column, work.columns, shifts);
  }
  if (affine != nullptr && work.scales == scales) std::copy_n(affine + column, work.columns, scales);
  for (Index i = 0; factors != nullptr && i < work.columns; ++i) scales[i] *= factors[has_one_factor_ ? 0 : column + i];

  if (residual_slot_ != tiled::no_slot) work.residual = tiled::floats_at(addresses, residual_slot_) + offset;
  if (addend_slot_ != tiled::no_slot)
    work.addend = reinterpret_cast<const std::uint8_t*>(addresses[addend_slot_]) + offset;
  routines_->quantized->requantize(work);
  if (reals_.activation)
    routines_->activate(*reals_.activation, reinterpret_cast<float*>(work.to), work.stride, work.rows, work.columns);
}

}  // namespace tandem::cpu::quantized
