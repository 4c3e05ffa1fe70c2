#include "kernels/cpu/quantized/integer_weights.h"

#include "base/text.h"

namespace tandem::cpu::quantized {
namespace {

// The weights and their zero points as signed codes.
class SignedCodes {
 public:
  explicit SignedCodes(std::span<const Tensor> sources)
      : weights_(sources[0].data()),
        zeros_(sources.size() > 1 ? sources[1].data() : nullptr),
        zero_stride_(sources.back().count() > 1 ? 1 : 0),
        flip_(sources[0].dtype() == DType::uint8 ? std::byte{0x80} : std::byte{}) {}

  std::int8_t weight(Index index) const { return static_cast<std::int8_t>(weights_[index] ^ flip_); }
  std::int8_t zero(Index filter) const {
    return static_cast<std::int8_t>(zeros_ != nullptr ? zeros_[filter * zero_stride_] ^ flip_ : flip_);
  }

 private:
  const std::byte* weights_;
  const std::byte* zeros_;
  Index zero_stride_;
  std::byte flip_;
};

void pack_dense(const SignedCodes codes, const Filters filters, const simd::QuantizedRoutines& routines, Index first,
                Index count, std::byte* packed) {
  const Index length = filters.depth() + 1;
  std::vector<std::int8_t> columns(routines.panel * length);
  for (Index column = 0; column < count; ++column) {
    std::int8_t* const to = &columns[column * length];
    for (Index tap = 0; tap < filters.taps; ++tap) {
      std::int8_t* const of_tap = to + tap * filters.channels;
      const Index from = (first + column) * filters.filter_stride + tap;
      for (Index channel = 0; channel < filters.channels; ++channel)
        of_tap[channel] = codes.weight(from + channel * filters.channel_stride);
    }
    to[length - 1] = codes.zero(first + column);
  }
  routines.pack_panel(columns.data(), filters.depth(), packed);
}

void pack_depthwise(const SignedCodes& codes, const Filters& filters, const simd::QuantizedRoutines& routines,
                    Index first, Index count, std::byte* packed) {
  std::vector<std::int16_t> taps(simd::round_up(filters.taps, 2) * routines.panel);
  for (Index column = 0; column < count; ++column) {
    for (Index tap = 0; tap < filters.taps; ++tap) {
      const int weight = codes.weight((first + column) * filters.taps + tap) - codes.zero(first + column);
      taps[tap * routines.panel + column] = static_cast<std::int16_t>(weight);
    }
  }
  routines.pack_taps(taps.data(), simd::round_up(filters.taps, 2), packed);
}

}  // namespace

Packed pack_filters(const Operand& weights, const Operand& zeros, const Filters& filters,
                    const simd::Routines& routines) {
  const simd::QuantizedRoutines& quantized = *routines.quantized;
  const auto fill = [filters, &quantized](std::span<const Tensor> sources, std::byte* packed) {
    const Index in_group = filters.columns_in_group();
    for (Index first = 0, count = 0; first < filters.count; first += count, packed += filters.panel_bytes(quantized)) {
      count = std::min(quantized.panel, in_group - first % in_group);
      if (filters.is_depthwise()) {
        pack_depthwise(SignedCodes(sources), filters, quantized, first, count, packed);
      } else {
        pack_dense(SignedCodes(sources), filters, quantized, first, count, packed);
      }
    }
  };
  return {.sources = zeros ? std::vector{weights.value, zeros.value} : std::vector{weights.value},
          .form = concat(routines.instruction_set, " integer panels of ",
                         Shape{filters.count, filters.groups, filters.filter_stride}),
          .bytes = static_cast<std::size_t>(filters.panels(quantized.panel) * filters.panel_bytes(quantized)),
          .fill = fill};
}

}  // namespace tandem::cpu::quantized
