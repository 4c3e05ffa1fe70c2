#include "kernels/cpu/quantized/block_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/minifloat.h"
#include "base/narrow_types.h"
#include "base/reals.h"
#include "base/text.h"
#include "graph/ops/axes.h"
#include "graph/ops/quantized/blocks.h"
#include "kernels/portable/array.h"

namespace tandem::cpu::quantized {
namespace {

using simd::BlockFormat;
using Source = BlockWeights::Source;

const float* values_of(DType minifloat) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, static_cast<int>(DType::float8_e8m0fnu) + 1> all{};
    for (int dtype = static_cast<int>(DType::float8_e4m3fn); dtype < std::ssize(all); ++dtype) {
      for (int code = 0; code < 256; ++code) all[dtype][code] = from_minifloat(static_cast<DType>(dtype), code);
    }
    return all;
  }();
  return tables.at(static_cast<int>(minifloat)).data();
}

// Signed codes are stored with this added.
int bias_of(DType codes) { return is_minifloat(codes) ? 0 : -range_of(codes).lowest; }

// The codes, the scales and any zero points are these inputs. `bits` is 0 if each code is an element.
std::optional<BlockWeights> describe(const Call& call, std::array<std::size_t, 3> inputs, BlockWeights weights,
                                     Index block, int bits) {
  for (const std::size_t input : inputs) {
    if (call.has_input(input) && !call.inputs[input].constant) return std::nullopt;
    if (call.has_input(input)) weights.operands.push_back(call.inputs[input].value);
  }
  const DType dtype = call.inputs[inputs[0]].dtype();
  BlockFormat& format = weights.format;
  if (size_of(dtype) > 2 || is_floating(dtype) || weights.depth == 0 || weights.columns == 0) return std::nullopt;
  format.bits = bits > 0 ? bits : bits_of(dtype);
  format.blocks = simd::divide_up(weights.depth, block);
  format.block = simd::round_up(block, format.codes_per_word());
  format.zero = static_cast<float>(bits > 0 ? 1 << (bits - 1) : bias_of(dtype));
  if (is_16_bit_real(call.inputs[inputs[1]].dtype())) format.scales = call.inputs[inputs[1]].dtype();
  if (is_minifloat(dtype)) format.values = values_of(dtype);
  if (call.has_input(inputs[2]))
    format.zeros = size_of(call.inputs[inputs[2]].dtype()) == 1 ? BlockFormat::Zeros::bytes : BlockFormat::Zeros::reals;
  const bool is_regular = format.blocks == 1 || format.block == block;
  return is_regular && (format.values == nullptr || !call.has_input(inputs[2])) ? std::optional(weights) : std::nullopt;
}

class BlockPacker {
 public:
  BlockPacker(const BlockWeights& weights, std::span<const Tensor> sources)
      : weights_(weights),
        format_(weights.format),
        sources_(sources),
        is_packed_(weights.source == Source::packed || weights.source == Source::packed_high_first),
        bias_(is_packed_ ? 0 : bias_of(sources[0].dtype())),
        column_length_(sources[0].count() / weights.columns) {
    std::ranges::transform(sources, is_single_.begin(), [](const Tensor& source) { return source.count() == 1; });
  }

  void pack_column(Index column, Index panel, std::byte* packed) const {
    const Index run = format_.codes_per_word();
    const Index block_words = format_.block / run;
    const Index lane = column % panel;
    const std::byte* whole_words = has_whole_words() ? sources_[0].data() + column * column_length_ : nullptr;
    const std::vector<std::uint16_t> codes = has_whole_words() ? std::vector<std::uint16_t>() : codes_of(column);
    for (Index block = 0; block < format_.blocks; ++block, packed += format_.block_bytes(panel)) {
      portable::store(format_.scales, packed, lane, parameter(1, column, block));
      std::byte* const zeros = packed + panel * format_.scale_bytes();
      if (format_.zeros == BlockFormat::Zeros::bytes) zeros[lane] = static_cast<std::byte>(zero(column, block));
      if (format_.zeros == BlockFormat::Zeros::reals) reinterpret_cast<float*>(zeros)[lane] = zero(column, block);
      auto* const words = reinterpret_cast<std::uint32_t*>(zeros + panel * format_.zero_bytes()) + lane;
      for (Index word = 0; word < block_words; ++word) {
        const Index index = block * block_words + word;
        words[word * panel] =
            whole_words != nullptr ? reordered(whole_words + 4 * index) : word_of(&codes[index * run]);
      }
    }
  }

 private:
  // Whether each word is 32 bits of the file, whose codes need only be put in order.
  bool has_whole_words() const {
    return weights_.source == Source::packed && format_.bits >= 4 &&
           8 * column_length_ == format_.blocks * format_.block * format_.bits;
  }

  std::uint32_t reordered(const std::byte* bytes) const {
    std::uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    // Trades the bits under the mask for those `distance` above them.
    const auto swap = [&](std::uint32_t mask, int distance) {
      const std::uint32_t changes = (word ^ word >> distance) & mask;
      word ^= changes | changes << distance;
    };
    if (format_.bits == 4) {
      swap(0x0000ff00, 8);
      swap(0x00f000f0, 4);
    }
    return word;
  }

  template <int Bits>
  static std::uint32_t word_of(const std::uint16_t* codes) {
    std::uint32_t word = 0;
    for (int place = 0; place < 32 / Bits; ++place)
      word |= std::uint32_t{codes[place]} << BlockFormat::shift_of(Bits, place);
    return word;
  }

  std::uint32_t word_of(const std::uint16_t* codes) const {
    return format_.bits == 4   ? word_of<4>(codes)
           : format_.bits == 8 ? word_of<8>(codes)
           : format_.bits == 2 ? word_of<2>(codes)
                               : word_of<16>(codes);
  }

  int field(const std::byte* bytes, Index index) const {
    const int shift = static_cast<int>(index * format_.bits % 8);
    return static_cast<int>(bytes[index * format_.bits / 8]) >>
               (weights_.source == Source::packed_high_first ? 4 - shift : shift) &
           ((1 << format_.bits) - 1);
  }

  std::vector<std::uint16_t> codes_of(Index column) const {
    std::vector<std::uint16_t> codes(format_.blocks * format_.block);
    const std::byte* const bytes = sources_[0].data() + column * column_length_;
    if (is_packed_) {
      for (Index k = 0; k < weights_.depth; ++k) codes[k] = field(bytes, k);
    } else {
      with_elements(sources_[0], [&]<class T>(std::span<T> elements) {
        const bool is_by_row = weights_.source == Source::by_row;
        const T* const first = &elements[is_by_row ? column : column * column_length_];
        for (Index k = 0; k < weights_.depth; ++k)
          codes[k] = (portable::convert<int, ValueOf<T>>(first[k * (is_by_row ? weights_.columns : 1)]) + bias_) &
                     ((1 << format_.bits) - 1);
      });
    }
    return codes;
  }

  float parameter(std::size_t source, Index column, Index block) const {
    const Index index =
        weights_.source == Source::by_row ? block * weights_.columns + column : column * format_.blocks + block;
    const Tensor& tensor = sources_[source];
    return portable::load<float>(tensor.dtype(), tensor.data(), is_single_[source] ? 0 : index);
  }

  float zero(Index column, Index block) const {
    if (!is_packed_ || format_.zeros == BlockFormat::Zeros::reals)
      return parameter(2, column, block) + static_cast<float>(bias_);
    return static_cast<float>(
        field(sources_[2].data() + column * simd::divide_up(format_.blocks * format_.bits, 8), block));
  }

  const BlockWeights& weights_;
  const BlockFormat& format_;
  std::span<const Tensor> sources_;
  bool is_packed_;
  int bias_;
  Index column_length_;                 // In elements of the file's tensor.
  std::array<bool, 3> is_single_ = {};  // For each source.
};

}  // namespace

std::optional<BlockWeights> BlockWeights::of(const Call& call) {
  const auto number = [&](std::string_view name) { return call.attrs.integer(name); };
  const auto matrix = [&](Source source) {
    return BlockWeights{.depth = number("K"), .columns = number("N"), .source = source};
  };
  if (call.is("com.microsoft.MatMulNBits"))
    return describe(call, {1, 2, 3}, matrix(Source::packed), number("block_size"), static_cast<int>(number("bits")));
  if (call.is("DequantizedMatMul"))
    return describe(call, {1, 2, 3}, matrix(number("transB") != 0 ? Source::by_column : Source::by_row),
                    number("block_size"), 0);
  if (call.is("com.microsoft.MatMulBnb4") && number("transB") != 0 && number("K") % number("block_size") == 0) {
    BlockWeights weights = matrix(Source::packed_high_first);
    weights.format.values = ops::bnb4_values(number("quant_type")).data();
    return describe(call, {1, 2, 3}, weights, number("block_size"), 4);
  }
  if (!call.is("com.microsoft.GatherBlockQuantized") || call.inputs[0].rank() != 2 ||
      normalize_axis(number("gather_axis"), 2) != 0)
    return std::nullopt;
  const Shape& shape = call.inputs[0].shape();
  const int bits = call.inputs[0].dtype() == DType::uint8 ? static_cast<int>(number("bits")) : 0;
  return describe(call, {0, 2, 3},
                  {.depth = bits > 0 ? shape[1] * 8 / bits : shape[1],
                   .columns = shape[0],
                   .source = bits > 0 ? Source::packed : Source::by_column},
                  number("block_size"), bits);
}

Packed BlockWeights::packed(const simd::Routines& routines) const {
  const Index panel = routines.quantized->panel;
  const auto bytes = static_cast<std::size_t>(simd::divide_up(columns, panel) * panel_bytes(panel));
  const auto fill = [weights = *this, panel, bytes](std::span<const Tensor> sources, std::byte* to) {
    std::memset(to, 0, bytes);
    const BlockPacker packer(weights, sources);
    for (Index column = 0; column < weights.columns; ++column)
      packer.pack_column(column, panel, to + column / panel * weights.panel_bytes(panel));
  };
  return {.sources = operands,
          .form = concat("panels of ", panel, " in blocks of ",
                         Shape{depth, columns, format.block, format.bits, static_cast<int>(source)}),
          .bytes = bytes,
          .fill = fill,
          .ignores_shapes = true};
}

void BlockWeights::dequantize_column(const std::byte* packed, Index panel, Index column, float* to) const {
  const Index lane = column % panel;
  const Index run = format.codes_per_word();
  packed += column / panel * panel_bytes(panel);
  for (Index first = 0; first < depth; first += format.block, packed += format.block_bytes(panel)) {
    const auto scale = portable::load<float>(format.scales, packed, lane);
    const std::byte* const zeros = packed + panel * format.scale_bytes();
    const float zero = format.zeros == BlockFormat::Zeros::uniform ? format.zero
                       : format.zeros == BlockFormat::Zeros::bytes ? static_cast<float>(zeros[lane])
                                                                   : reinterpret_cast<const float*>(zeros)[lane];
    const auto* word = reinterpret_cast<const std::uint32_t*>(zeros + panel * format.zero_bytes()) + lane;
    for (Index k = first, end = std::min(depth, first + format.block); k < end; word += panel) {
      for (int place = 0; place < run && k < end; ++place) {
        const std::uint32_t code = *word >> BlockFormat::shift_of(format.bits, place) & ((1U << format.bits) - 1);
        to[k++] = (static_cast<float>(code) - zero) * scale;
      }
    }
  }
}

}  // namespace tandem::cpu::quantized
