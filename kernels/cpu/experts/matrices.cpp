#include "kernels/cpu/experts/matrices.h"

#include "base/reals.h"
#include "base/text.h"
#include "graph/ops/nn/experts.h"

namespace tandem::cpu {
namespace {

using simd::Index;

// Each expert's codes lie as those of a MatMulNBits do.
std::optional<quantized::BlockWeights> codes_of_one_expert(const Call& call, Index depth, Index columns) {
  if (!call.attrs.flag("bits")) return std::nullopt;
  Call one{find_operator("com.microsoft.MatMulNBits"), call.attrs, call.inputs};
  one.inputs.erase(one.inputs.begin() + ops::expert::chosen);
  one.attrs.set("K", depth);
  one.attrs.set("N", columns);
  if (!call.attrs.flag("block_size")) one.attrs.set("block_size", depth);
  return quantized::BlockWeights::of(one);
}

// It does not own its elements.
Tensor part_of_expert(const Tensor& all, Index expert) {
  const TensorType type{all.dtype(), {all.shape().begin() + 1, all.shape().end()}};
  return {type, all.data() + expert * static_cast<Index>(type.bytes())};
}

// A byte for each of the codes that are packed into `bytes`.
Tensor codes_apart(const Tensor& bytes, Index count, int bits) {
  Tensor codes({DType::uint8, {count, 1}});
  for (Index i = 0; i < count; ++i)
    codes.data()[i] = bytes.data()[i * bits / 8] >> (i * bits % 8) & std::byte((1 << bits) - 1);
  return codes;
}

}  // namespace

ExpertMatrices::ExpertMatrices(const Call& call, const simd::Routines& routines)
    : routines_(&routines),
      depth_(call.inputs[ops::expert::rows].shape()[2]),
      columns_(call.inputs[ops::expert::weights].shape()[1]),
      stored_(call.inputs[ops::expert::weights].dtype()),
      codes_(codes_of_one_expert(call, depth_, columns_)),
      rounds_rows_(call.attrs.flag("block_size") && call.attrs.integer("accuracy_level") == 4) {}

// Reals are packed tile by tile, and codes panel by panel. Each expert starts on a line of the cache.
Index ExpertMatrices::offset_of(Index expert, Index column) const {
  const auto bytes_of = [&](Index columns) {
    const Index panel = routines_->quantized->panel;
    return codes_ ? simd::divide_up(columns, panel) * codes_->panel_bytes(panel)
                  : routines_->packed_count(depth_, columns) * static_cast<Index>(size_of(stored_));
  };
  return expert * simd::round_up(bytes_of(columns_), 64) + bytes_of(column);
}

Packed ExpertMatrices::packed(const Call& call) const {
  const Index experts = call.inputs[ops::expert::weights].shape()[0];
  Packed result{.form = concat(routines_->instruction_set, " experts of ", call.attrs.integer("bits"), " bits"),
                .bytes = static_cast<std::size_t>(offset_of(experts, 0))};
  for (const Operand& source : std::span(call.inputs).subspan(ops::expert::weights))
    result.sources.push_back(source.value);
  result.fill = [matrices = *this, experts](std::span<const Tensor> sources, std::byte* to) {
    for (Index expert = 0; expert < experts; ++expert) {
      if (matrices.codes_) {
        matrices.pack_codes(sources, expert, to);
      } else {
        matrices.pack_reals(sources[0], expert, to);
      }
    }
  };
  return result;
}

void ExpertMatrices::pack_reals(const Tensor& weights, Index expert, std::byte* packed) const {
  for (Index column = 0; column < columns_; column += tile_columns) {
    const auto pack = [&]<class T>(void (*routine)(const simd::Matrix<T>&, T*)) {
      const T* const first = reinterpret_cast<const T*>(weights.data()) + (expert * columns_ + column) * depth_;
      routine({first, depth_, std::min(tile_columns, columns_ - column), 1, depth_},
              reinterpret_cast<T*>(packed + offset_of(expert, column)));
    };
    if (is_16_bit_real(stored_)) {
      pack(routines_->pack_halves);
    } else {
      pack(routines_->pack);
    }
  }
}

void ExpertMatrices::pack_codes(std::span<const Tensor> sources, Index expert, std::byte* packed) const {
  const quantized::BlockWeights& codes = codes_.value();
  std::vector<Tensor> own;
  for (const Tensor& source : sources) own.push_back(part_of_expert(source, expert));
  // Without blocks, the zero points of neighbouring columns share a byte.
  if (own.size() == 3 && own[2].shape().size() == 1) own[2] = codes_apart(own[2], columns_, codes.format.bits);
  codes.packed(*routines_).fill(own, packed + offset_of(expert, 0));
}

Index ExpertMatrices::row_bytes() const {
  if (!codes_) return 4 * depth_;
  return rounds_rows_ ? routines_->quantized->rounded_row_bytes(codes_->format)
                      : 4 * codes_->format.blocks * codes_->format.block;
}

void ExpertMatrices::set_row(const Band& band, Index index, const float* row) const {
  if (codes_ && rounds_rows_)
    return routines_->quantized->round_row(codes_->format, row, depth_, {band.data, band.count}, index);
  auto* const reals = reinterpret_cast<float*>(band.data + index * row_bytes());
  std::fill(std::copy_n(row, depth_, reals), reals + row_bytes() / 4, 0);
}

Index ExpertMatrices::multiply(const Band& band, const std::byte* packed, Index expert, Index column,
                               float* sums) const {
  constexpr Index most_lone_rows = 2;  // More share the work of dequantising.
  const simd::QuantizedRoutines& quantized = *routines_->quantized;
  const std::byte* const tile = packed + offset_of(expert, column);
  const auto* const rows = reinterpret_cast<const float*>(band.data);
  const Index count = std::min(tile_columns, columns_ - column);
  const Index panels = simd::divide_up(count, quantized.panel);
  const Index stride = panels * quantized.panel;
  if (!codes_) {
    const auto strip = simd::one_strip(rows, depth_, depth_);
    routines_->multiply({.a = strip,
                         .b = tile,
                         .b_type = stored_,
                         .c = sums,
                         .c_stride = stride,
                         .rows = band.count,
                         .columns = count});
  } else if (rounds_rows_) {
    quantized.multiply_by_rounded_rows(codes_->format, tile, panels, {band.data, band.count}, sums);
  } else if (band.count <= most_lone_rows) {
    for (Index row = 0; row < band.count; ++row)
      quantized.multiply_by_real_row(codes_->format, tile, panels, rows + row * row_bytes() / 4, sums + row * stride);
  } else {
    for (Index at = 0; at < count; at += quantized.panel)
      multiply_in_slabs(band, packed + offset_of(expert, column + at), sums + at, stride);
  }
  return stride;
}

// Dequantises one panel into the cache, a slab at a time.
void ExpertMatrices::multiply_in_slabs(const Band& band, const std::byte* panel, float* sums, Index stride) const {
  constexpr Index slab_depth = 256;  // Whole words of codes.
  const Index count = routines_->quantized->panel;
  alignas(64) float slab[slab_depth * simd::widest_panel];
  for (Index first = 0; first < depth_; first += slab_depth) {
    const Index depth = std::min(slab_depth, depth_ - first);
    const auto strip = simd::one_strip(reinterpret_cast<const float*>(band.data) + first, row_bytes() / 4, depth);
    routines_->quantized->dequantize_panel(codes_.value().format, panel, first, depth, count, slab);
    routines_->multiply({.a = strip,
                         .b = slab,
                         .c = sums,
                         .c_stride = stride,
                         .rows = band.count,
                         .columns = count,
                         .finish = {.residual = first > 0 ? sums : nullptr, .residual_stride = stride}});
  }
}

}  // namespace tandem::cpu
