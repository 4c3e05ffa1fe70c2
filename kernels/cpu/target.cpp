#include <array>

#include "base/reals.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/conv1d/conv1d.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/experts/experts.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/portable.h"
#include "kernels/cpu/quantized/quantized.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/portable/passes/plan.h"
#include "kernels/store_reals.h"

namespace tandem::cpu {
namespace {

// In order of preference. The portable kernels take whatever these leave.
constexpr std::array own_families = {quantized::choose_integer,
                                     quantized::choose_blocks,
                                     quantized::choose_dynamic_quantization,
                                     quantized::choose_lookup,
                                     tiled::choose_pipeline,
                                     tiled::choose_winograd,
                                     tiled::choose_winograd_1d,
                                     tiled::choose_transposed_1d,
                                     tiled::choose_product,
                                     tiled::choose_gathered,
                                     tiled::choose_affine,
                                     tiled::choose_interleave,
                                     tiled::choose_attention,
                                     tiled::choose_rowwise,
                                     tiled::choose_group_norm,
                                     tiled::choose_depthwise_1d,
                                     tiled::choose_large_depthwise,
                                     tiled::choose_rotation,
                                     choose_recurrence,
                                     choose_experts};
constexpr std::array families = {choose_convolution, choose_matmul,    choose_pooling,
                                 choose_random,      choose_selection, choose_forest};

// The call as it will be once the planner has retyped it.
Call in_single_precision(Call call) {
  for (std::vector<Operand>* operands : {&call.inputs, &call.outputs}) {
    for (Operand& operand : *operands) {
      if (is_16_bit_real(operand.dtype()) && !operand.constant) operand.type.dtype = DType::float32;
    }
  }
  return call;
}

// A float32 kernel that reads a 16-bit constant plainly gets a float32 copy of it.
KernelChoice with_float32_constants(KernelChoice choice, const Group& group) {
  for (auto& operand : choice.operands) {
    const Read* read = std::get_if<Read>(&operand);
    for (auto call = group.begin(); read != nullptr && call != group.end(); ++call) {
      const auto input = std::ranges::find(call->inputs, read->value, &Operand::value);
      if (input == call->inputs.end() || !input->constant || !is_16_bit_real(input->dtype())) continue;
      operand = converted_constant(*input, DType::float32, read->strides);
      break;
    }
  }
  return choice;
}

class HostTarget final : public Target {
 public:
  explicit HostTarget(const Tuning& tuning) : tuning_(tuning) {}

  DeviceId id() const override { return host_device; }

  bool prefers_float32() const override { return true; }

  bool keeps_whole(const Call& given) const override {
    const Call call = in_single_precision(given);
    return (tuning_.routines != nullptr &&
            (tiled::keeps_attention(call) || tiled::keeps_rotation(call) || tiled::keeps_transposed_1d(call, tuning_) ||
             quantized::keeps_integer(call) || quantized::keeps_blocks(call) || call.is("DynamicQuantizeLinear") ||
             call.is("LookUp"))) ||
           choose_convolution({call}, tuning_.threads);
  }

  bool fuses(const Group& group) const override {
    if (tuning_.routines != nullptr) {
      if (tiled::is_rowwise(group.front())) return false;
      if (quantized::fuses_integer(group) || quantized::fuses_blocks(group)) return true;
      if (tiled::fuses_pipeline(group, tuning_) || tiled::fuses_product(group, tuning_) ||
          tiled::fuses_affine(group, tuning_) || tiled::fuses_winograd(group, tuning_))
        return true;
    }
    return fuses_convolution(group) || fuses_matmul(group) || portable::fuses(group);
  }

  Support choose(const Group& group) const override {
    if (const OwnKernel& own = group.front().op->own_kernel) return own(group.front(), id());
    if (std::optional<KernelChoice> choice = choose_tuned(group)) {
      const bool is_single = group.back().outputs[0].dtype() == DType::float32;
      return is_single ? with_float32_constants(std::move(*choice), group) : std::move(*choice);
    }
    if (std::optional<KernelChoice> choice =
            tuning_.routines != nullptr ? tiled::choose_general(group, tuning_) : std::nullopt) {
      return std::move(*choice);
    }
    return choose_portable(group, tuning_.threads);
  }

 private:
  std::optional<KernelChoice> choose_tuned(const Group& group) const {
    for (const auto family : std::span(own_families).first(tuning_.routines != nullptr ? own_families.size() : 0)) {
      if (std::optional<KernelChoice> choice = family(group, tuning_)) return choice;
    }
    for (const auto family : families) {
      if (std::optional<KernelChoice> choice = family(group, tuning_.threads)) return choice;
    }
    return std::nullopt;
  }

  Tuning tuning_;
};

}  // namespace

std::shared_ptr<const Target> make_target(const Tuning& tuning) { return std::make_shared<HostTarget>(tuning); }

}  // namespace tandem::cpu
